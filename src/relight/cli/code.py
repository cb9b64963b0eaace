"""`relight code`: prints a method's source."""

from __future__ import annotations

import argparse

from relight.api.objects.serialization import code_of
from relight.cli.command import Report
from relight.cli.methods import add_viewing_arguments, viewed_method

DESCRIPTION = """\
Prints a method's TorchScript source as the archive holds it, or as the passes leave it.
For a .pt2 file, it is the source that `relight.save` would write."""
EXAMPLES = """\
  relight code silero_vad.jit
  relight code silero_vad.jit --method _model.decoder
  relight code policy.pt --passes"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_viewing_arguments(parser)


def run(options: argparse.Namespace) -> Report:
    function = viewed_method(options)
    code = code_of(function.name.rpartition(".")[2], function)
    return Report({"method": function.display_name, "code": code}, lambda _: [code.rstrip("\n")])
