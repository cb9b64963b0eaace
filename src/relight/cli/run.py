"""`relight run`: calls one method of an archive, once or for each file of a folder."""

from __future__ import annotations

import argparse
from pathlib import Path

import relight
from relight.cli.arguments import find_folder, read_call, split_words
from relight.cli.calls import (
    add_call_arguments,
    add_limit_arguments,
    advising,
    limits_of,
    load_method,
)
from relight.cli.command import Report
from relight.cli.files import SUFFIXES, Sources, check_target, write_result
from relight.cli.results import result_lines, settled

DESCRIPTION = """\
Calls a method of an archive or a .pt2 file, in eval mode, and prints or saves the result.
If one ARG is a folder, the method is called for each .npy, .npz and .json file in it."""
EXAMPLES = """\
  relight run silero_vad.jit chunk.npy 16000
  relight run policy.pt zeros:1x48 --output action.npy
  relight run lstm.pt x.npy "('h.npy', 'c.npy')" --method step --json
  relight run silero_vad.jit chunks/ sr=16000 --output speech/
  relight run policy.pt observations/ --output actions/ --scheduler tcp://127.0.0.1:8786"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument(
        "--output",
        metavar="PATH",
        type=Path,
        help="save the result as a .npy, .npz or .json file; for a folder, a folder of results",
    )
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="spread a folder over the workers of a Dask cluster"
    )
    add_limit_arguments(parser, "loading and of each call")


def run(options: argparse.Namespace) -> Report:
    method = load_method(options, limits_of(options))
    words = split_words(options.args, method._formals)
    if (position := find_folder(words, method._formals)) is not None:
        from relight.cli.folders import map_folder

        return map_folder(options, method, words, position)
    if options.scheduler:
        raise relight.Error("--scheduler spreads a folder of inputs, and no argument is a folder")
    if options.output:
        check_target(options.output, SUFFIXES, "--output")
    call = read_call(words, method._formals, Sources())
    with advising(call):
        result = settled(method(*call.args, **call.keywords))
    if options.output:
        write_result(result, options.output)
        return Report({"written": str(options.output)}, lambda _: [])
    return Report(result, result_lines)
