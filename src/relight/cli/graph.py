"""`relight graph`: prints a method's graph, or draws it."""

from __future__ import annotations

import argparse
from pathlib import Path

from relight.archive.allowance import allowing
from relight.archive.bounds import VIEWING_SECONDS
from relight.cli.command import Report
from relight.cli.drawing import svg_of
from relight.cli.files import check_target, write_whole
from relight.cli.methods import add_viewing_arguments, viewed_method
from relight.ir.printer import print_graph

DESCRIPTION = """\
Prints the typed SSA graph of a method, as it is compiled or as the passes leave it.
Drawing it needs Graphviz's `dot`."""
EXAMPLES = """\
  relight graph silero_vad.jit --method reset_states
  relight graph policy.pt --passes --svg policy.svg"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_viewing_arguments(parser)
    parser.add_argument(
        "--svg", metavar="FILE", nargs="?", const="-", help="draw it, to FILE or else to stdout"
    )


def run(options: argparse.Namespace) -> Report:
    target = None if options.svg in (None, "-") else Path(options.svg)
    if target:
        check_target(target, (".svg",), "--svg")
    function = viewed_method(options)
    with allowing(VIEWING_SECONDS):
        graph = function.graph
    if options.svg is None:
        kind, text = "graph", print_graph(graph)
    else:
        kind, text = "svg", svg_of(graph, function.display_name)
    if target:
        write_whole(target, lambda file: file.write(text.encode()))
        return Report({"written": str(target)}, lambda _: [])
    return Report({"method": function.display_name, kind: text}, lambda _: [text.rstrip("\n")])
