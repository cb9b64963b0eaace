"""`relight verify`: compares a call's result with PyTorch's."""

from __future__ import annotations

import argparse
import contextlib
import io
import math
from collections.abc import Iterator
from typing import Any

from relight.cli.calls import add_call_arguments, method_in, one_call
from relight.cli.command import Line, Report, number
from relight.cli.comparison import TOLERANCES, outcome_gaps, outcome_of
from relight.cli.pytorch import require_torch
from relight.native.dispatch.engine import Mode, Precision

DESCRIPTION = """\
Makes a call three times over, in PyTorch and on each of relight's engines, and compares the
results. Fails if they differ. PyTorch runs the archive with no limits, so it has to be trusted.
`--precision bfloat16` adds a run of the native engine with that option, to show what it costs."""
EXAMPLES = """\
  relight verify silero_vad.jit chunk.npy 16000
  relight verify policy.pt randn:64x48 --tolerance 1e-5 --json
  relight verify encoder.pt randn:1x768 --precision bfloat16"""

# Later calls show the state that earlier ones leave, and replay their plans.
_CALLS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser, engine_default="both python and native")
    parser.add_argument(
        "--tolerance",
        metavar="T",
        type=number(float, may_be_zero=True),
        help=f"as a share of a tensor's largest magnitude (default: {TOLERANCES['exact'].share:g}, "
        "and more for half types and --precision bfloat16)",
    )


def run(options: argparse.Namespace) -> Report:
    engines: list[Mode] = [options.engine] if options.engine else ["python", "native"]
    settings: list[tuple[Mode, Precision]] = [(engine, "exact") for engine in engines]
    if options.precision != "exact":
        # Only this engine is sure to answer so few calls with compiled code.
        settings.append(("native", options.precision))
    methods = [method_in(options.archive, options.method, *s, options.threads) for s in settings]
    call = one_call(options.args, methods[0])
    require_torch("verify")
    from relight.bridge.reference import VERSION, Reference

    with contextlib.redirect_stdout(io.StringIO()):
        outcomes = [[outcome_of(method, call) for _ in range(_CALLS)] for method in methods]
        reference = Reference(options.archive, options.method)
        expected = [reference.answer(*call) for _ in range(_CALLS)]
    rows = []
    for (engine, precision), method, own in zip(settings, methods, outcomes):
        tolerance = TOLERANCES[precision]
        if options.tolerance is not None:
            tolerance = tolerance._replace(share=options.tolerance, by_dtype=())
        found = [list(outcome_gaps(method, *pair, tolerance)) for pair in zip(own, expected)]
        faults = [
            f"call {n}: {g.fault}" for n, each in enumerate(found, 1) for g in each if g.fault
        ]
        error = max((gap.error for each in found for gap in each), default=0.0)
        rows.append(
            {
                "engine": engine,
                "precision": precision,
                "largest_error": error,
                "differences": faults,
            }
        )
    agrees = not any(row["differences"] for row in rows)
    data = {"agrees": agrees, "torch": VERSION, "is_random": reference.has_drawn, "engines": rows}
    return Report(data, _lines, has_failed=not agrees)


def _lines(data: Any) -> Iterator[Line]:
    for row in data["engines"]:
        verdict = ("differs from", "bold red") if row["differences"] else ("agrees with", "green")
        error = row["largest_error"]
        size = f" (largest relative error {error:.1e})" if math.isfinite(error) else ""
        option = "" if row["precision"] == "exact" else f" with {row['precision']}"
        yield [f"The {row['engine']} engine{option} ", verdict, f" PyTorch {data['torch']}{size}."]
        yield from (f"  {fault}" for fault in row["differences"])
    if data["is_random"] and not data["agrees"]:
        yield "The call draws random numbers, and relight's are not PyTorch's."
