"""The `relight` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import relight
from relight.cli import run


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="relight", description="Runs TorchScript archives without PyTorch."
    )
    parser.add_argument("--version", action="version", version=f"relight {relight.__version__}")
    parser.add_argument("command", choices=["run"], help="run: call a method of an archive")
    words = sys.argv[1:] if argv is None else argv
    parser.parse_args(words[:1])
    try:
        run.main(words[1:])
    except relight.Error as error:
        print(f"relight: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
