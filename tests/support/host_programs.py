"""Forces programs through the host compiler, whatever the dispatcher would choose."""

import contextlib
from unittest import mock

from relight.native.dispatch import splitting
from relight.native.host import emitter, program
from relight.native.runtime.context import Context


def _collecting_first(method):
    def wrapped(self, *args):
        emitter.write(self.context, Context, "threshold", self.function.word(-1))
        return method(self, *args)

    return wrapped


def collecting_always():
    """Host code that is drafted inside collects wherever it may, so that a missing root shows."""
    eager = {
        name: _collecting_first(getattr(emitter.Emitter, name))
        for name in ("_call_site", "collecting")
    }
    return mock.patch.multiple(emitter.Emitter, **eager)


@contextlib.contextmanager
def all_in_host_code():
    """Gives the drafts, whose code is `collecting_always`."""
    drafts, draft = [], program.draft

    def forced(function, samples, needs_no_site=False, stands_alone=False):
        drafts.append(draft(function, samples))
        drafts[-1].has_loop = True
        return drafts[-1]

    with (
        mock.patch.object(splitting, "_may_loop", lambda _: True),
        mock.patch.object(program, "draft", forced),
        collecting_always(),
    ):
        yield drafts
