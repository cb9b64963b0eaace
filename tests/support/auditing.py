"""Watches for what reaches outside the process."""

import contextlib
import sys

_OUTWARD = ("import", "open", "os", "pickle", "shutil", "socket", "subprocess", "tempfile")
_WATCHERS = []


def _note(event, args):
    if _WATCHERS and event.partition(".")[0] in _OUTWARD:
        _WATCHERS[0].append((event, args[0]))


sys.addaudithook(_note)


@contextlib.contextmanager
def outward_events():
    """Collects the name and the first argument of each."""
    _WATCHERS.append(events := [])
    try:
        yield events
    finally:
        _WATCHERS.clear()
