"""`relight profile`: says where the time of a call goes."""

from __future__ import annotations

import argparse

from relight.cli.calls import add_call_arguments, advising, load_method, one_call
from relight.cli.command import Report

DESCRIPTION = """\
Repeats a call of a method of an archive or a .pt2 file, in eval mode and once it is compiled.
Prints the time of its steps and source lines, and what did not run natively and why."""
EXAMPLES = """\
  relight profile silero_vad.jit chunk.npy 16000
  relight profile policy.pt randn:1x48 --engine python"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)


def run(options: argparse.Namespace) -> Report:
    method = load_method(options)
    call = one_call(options.args, method)
    with advising(call):
        profile = method.profile(*call.args, **call.keywords)
    data = {
        "seconds": profile.seconds,
        "steps": [timing._asdict() for timing in profile.steps],
        "lines": [timing._asdict() for timing in profile.lines],
        "fallbacks": profile.fallbacks,
    }
    return Report(data, lambda _: [str(profile)])
