"""`relight profile`: says where the time of a call goes."""

from __future__ import annotations

from collections.abc import Sequence

from relight.cli.calls import call_parser, load_call

_DESCRIPTION = """\
Repeats a call of a TorchScript archive's method, in eval mode and once it is compiled.
Prints the time of its steps and source lines, and what did not run natively and why."""
_EXAMPLES = """\
examples:
  relight profile silero_vad.jit chunk.npy 16000
  relight profile policy.pt "[[0.1, 0.2, 0.3]]" --engine python
"""


def main(argv: Sequence[str]) -> None:
    options = call_parser("profile", _DESCRIPTION, _EXAMPLES).parse_intermixed_args(argv)
    method, args = load_call(options)
    print(method.profile(*args))
