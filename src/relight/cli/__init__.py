"""The `relight` command.

Each subcommand is the module of its name; `_COMMANDS` below lists them. Start with `command.py`,
which has what they share, and then `run.py`. The other files read inputs (`arguments.py`,
`inputs.py`, `files.py`, `free_sizes.py`), show results (`results.py`, `json_form.py`,
`terminal.py`), or map a method over a folder (`folders.py`, `attempts.py`, `scheduler.py`).
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import cast

import relight
from relight.cli.command import Command, parser_of
from relight.cli.json_form import to_json
from relight.cli.terminal import error_line, relaying, write_lines
from relight.errors import with_suggestion

# Each is the module of that name, imported only when it is chosen.
_COMMANDS = {
    "inspect": "say what an archive is, what it takes, and whether it will run",
    "run": "call a method, on one input or on a folder of them",
    "compile": "write an archive as a C library that needs no Python",
    "code": "print a method's source",
    "graph": "print or draw a method's graph",
    "check": "report the compile errors in Python files",
    "verify": "compare a call's result with PyTorch's",
    "bench": "time a call, beside PyTorch if it is installed",
    "profile": "say where the time of a call goes",
    "export-python": "write an archive as source for PyTorch",
}
_SUMMARY = "Runs TorchScript archives and torch.export files (.pt2) without PyTorch."
_EXAMPLES = """\
examples:
  relight inspect silero_vad.jit
  relight run silero_vad.jit chunk.npy 16000
  relight run --help"""
_FAILED, _INTERRUPTED, _PIPE_CLOSED = 1, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        return _main(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (relight.Error, OSError) as error:
        message = str(error)
    except MemoryError:
        message = "there is not enough memory"
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        message = (
            f"a fault in relight itself, {error!r}; `python -X dev -m relight ...` shows where"
        )
    write_lines([error_line(message)], sys.stderr)
    return _FAILED


def _main(words: Sequence[str]) -> int:
    name = _command_name(words[:1])
    command = cast(Command, importlib.import_module(f"relight.cli.{name.replace('-', '_')}"))
    options = parser_of(name, command).parse_intermixed_args(words[1:])
    with relaying(sys.stderr if options.json else sys.stdout):
        report = command.run(options)
    write_lines([to_json(report.data)] if options.json else report.lines(report.data), sys.stdout)
    sys.stdout.flush()
    return _FAILED if report.has_failed else 0


def _command_name(words: Sequence[str]) -> str:
    listing = "\n".join(f"  {name:15}{summary}" for name, summary in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="relight",
        usage="relight [-h] [--version] COMMAND ...",
        description=f"{_SUMMARY}\n\ncommands:\n{listing}",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"relight {relight.__version__}")
    parser.add_argument("command", nargs="?", help=argparse.SUPPRESS)
    name: str | None = parser.parse_args(words).command
    if name is None:
        parser.exit(2, parser.format_help())
    if name not in _COMMANDS:
        parser.error(with_suggestion(f"there is no command {name!r}", name, _COMMANDS))
    return name
