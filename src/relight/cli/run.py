"""`relight run`: calls one method of an archive."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from relight.cli.calls import call_parser, load_call
from relight.cli.outputs import check_target, save_result, show_result

_DESCRIPTION = "Calls a method of a TorchScript archive, in eval mode, and prints the result."
_EXAMPLES = """\
examples:
  relight run silero_vad.jit chunk.npy 16000
  relight run policy.pt "[[0.1, 0.2, 0.3]]" --output action.npy
  relight run lstm.pt x.npy "('h.npy', 'c.npy')" --method step --output results.npz
"""


def main(argv: Sequence[str]) -> None:
    parser = call_parser("run", _DESCRIPTION, _EXAMPLES)
    parser.add_argument(
        "--output",
        metavar="FILE",
        type=Path,
        help="save the result: .npy for one array, .npz for several",
    )
    options = parser.parse_intermixed_args(argv)
    if options.output:
        check_target(options.output)
    method, args = load_call(options)
    result = method(*args)
    if options.output:
        save_result(result, options.output)
    else:
        print(show_result(result))
