"""`relight run`: calls one method of an archive."""

from __future__ import annotations

import argparse
from pathlib import Path

from relight.cli.calls import add_call_arguments, load_call
from relight.cli.command import Report
from relight.cli.outputs import check_target, save_result, show_result

DESCRIPTION = "Calls a method of a TorchScript archive, in eval mode, and prints the result."
EXAMPLES = """\
  relight run silero_vad.jit chunk.npy 16000
  relight run policy.pt "[[0.1, 0.2, 0.3]]" --output action.npy
  relight run lstm.pt x.npy "('h.npy', 'c.npy')" --method step --output results.npz"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument(
        "--output",
        metavar="FILE",
        type=Path,
        help="save the result: .npy for one array, .npz for several",
    )


def run(options: argparse.Namespace) -> Report:
    if options.output:
        check_target(options.output)
    method, args = load_call(options)
    result = method(*args)
    if options.output:
        save_result(result, options.output)
        return Report({}, lambda _: [])
    return Report(result, lambda _: [show_result(result)])
