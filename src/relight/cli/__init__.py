"""The `relight` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import relight
from relight.cli import export_python, profile, run

_COMMANDS = {"run": run.main, "profile": profile.main, "export-python": export_python.main}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="relight", description="Runs TorchScript archives without PyTorch."
    )
    parser.add_argument("--version", action="version", version=f"relight {relight.__version__}")
    parser.add_argument(
        "command",
        choices=list(_COMMANDS),
        help="run: call a method of an archive; profile: time its parts; "
        "export-python: write it as source for PyTorch",
    )
    words = sys.argv[1:] if argv is None else argv
    command = _COMMANDS[parser.parse_args(words[:1]).command]
    try:
        command(words[1:])
    except relight.Error as error:
        print(f"relight: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
