"""`relight run`: calls one method of an archive."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import relight
from relight.api.method import ScriptMethod
from relight.api.module import ScriptObject
from relight.cli.inputs import parse_argument
from relight.cli.outputs import check_target, save_result, show_result
from relight.native.dispatch import Mode
from relight.types.structural import ANY

_EXAMPLES = """\
examples:
  relight run silero_vad.jit chunk.npy 16000
  relight run policy.pt "[[0.1, 0.2, 0.3]]" --output action.npy
  relight run lstm.pt x.npy "('h.npy', 'c.npy')" --method step --output results.npz
"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="relight run",
        description="Calls a method of a TorchScript archive, in eval mode, and prints the result.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("archive", metavar="ARCHIVE")
    parser.add_argument(
        "args",
        metavar="ARG",
        nargs="*",
        default=[],
        help="a .npy file, or a Python or JSON literal",
    )
    parser.add_argument(
        "--method", help="the method to call, such as `encoder.forward` (default: forward)"
    )
    parser.add_argument(
        "--output",
        metavar="FILE",
        type=Path,
        help="save the result: .npy for one array, .npz for several",
    )
    parser.add_argument(
        "--engine", choices=get_args(Mode), help="default: $RELIGHT_ENGINE, else auto"
    )
    return parser


def main(argv: Sequence[str]) -> None:
    parser = _parser()
    # Otherwise argparse takes `-1e-3` and `-inf` for options.
    parser._negative_number_matcher = re.compile(r"-\.?\d|-inf$")
    options = parser.parse_intermixed_args(argv)
    if options.output:
        check_target(options.output)
    module = relight.load(options.archive, engine=options.engine).eval()
    method = _find_method(module, options.method)
    formals = method._function.schema.arguments[1:]
    args = [
        parse_argument(text, formals[position].type if position < len(formals) else ANY)
        for position, text in enumerate(options.args)
    ]
    result = method(*args)
    if options.output:
        save_result(result, options.output)
    else:
        print(show_result(result))


def _find_method(module: relight.ScriptModule, path: str | None) -> ScriptMethod:
    found: object = module
    for name in path.split(".") if path else ():
        if not isinstance(found, ScriptObject):
            break
        found = found.__getattr__(name)
    else:
        if isinstance(found, relight.ScriptModule):
            return found._relight_forward()
        if isinstance(found, ScriptMethod):
            return found
    raise relight.Error(f"`{path}` is not a method")
