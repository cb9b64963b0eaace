"""`relight profile`: says where the time of a call goes."""

from __future__ import annotations

import argparse

from relight.cli.calls import add_call_arguments, load_call
from relight.cli.command import Report

DESCRIPTION = """\
Repeats a call of a TorchScript archive's method, in eval mode and once it is compiled.
Prints the time of its steps and source lines, and what did not run natively and why."""
EXAMPLES = """\
  relight profile silero_vad.jit chunk.npy 16000
  relight profile policy.pt "[[0.1, 0.2, 0.3]]" --engine python"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)


def run(options: argparse.Namespace) -> Report:
    method, args = load_call(options)
    profile = method.profile(*args)
    return Report(profile, lambda _: [str(profile)])
