"""Finds how relight fails, other than with its own errors, under a cap on time and memory."""

import contextlib
import resource
import signal
import traceback

import relight

CPU_SECONDS = 10
SPARE_MEMORY = 2 << 30


class Hang(BaseException):
    pass


def cap_process():
    """For a process of its own. Time is the CPU's, so a busy machine does not look like a hang."""

    def interrupt(*_):
        raise Hang

    signal.signal(signal.SIGVTALRM, interrupt)
    with contextlib.suppress(FileNotFoundError), open("/proc/self/statm") as sizes:
        most = int(sizes.read().split()[0]) * resource.getpagesize() + SPARE_MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (most, most))


def outcome_of(action, *args):
    """Gives "ok", "refused", or the type and the place of a fault."""
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        try:
            action(*args)
        except relight.Error as error:
            # Showing an error reads more of the archive.
            assert str(error)
            return "refused"
    except (Exception, Hang) as fault:
        frames = traceback.extract_tb(fault.__traceback__)
        ours = [frame for frame in frames if "relight" in frame.filename] or frames
        return f"{type(fault).__name__} at {ours[-1].filename}:{ours[-1].lineno}"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return "ok"
