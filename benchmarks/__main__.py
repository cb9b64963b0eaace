"""Runs the chosen benchmarks, and lists the goals that they meet and miss."""

from __future__ import annotations

import argparse
import compileall
import functools
import importlib.metadata
import importlib.util
import os
import platform
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from benchmarks import changing, corpus, loading, memory, scaling, startup, steady, streams, worker
from benchmarks.dynamic import inputs, timing
from benchmarks.from_c import timing as from_c
from benchmarks.goals import Verdict
from benchmarks.precision import timing as precision
from benchmarks.workloads import WORKLOADS

# Each takes the folder of prepared files, the rounds, and any thread count that was asked for.
_REPORTS: dict[str, Callable[[Path, int, int | None], list[Verdict]]] = {
    **{name: functools.partial(steady.report, name) for name in WORKLOADS},
    "precision": functools.partial(precision.report, precision.ROWS),
    "lengths": changing.report_lengths,
    "force-fields": changing.report_force_fields,
    "corpus": corpus.report,
    "dynamic": timing.report_corpus,
    "programs": timing.report_own,
    "libraries": timing.report_published,
    "streams": streams.report_streams,
    "first-calls": streams.report_first_calls,
    "memory": memory.report,
    "scaling": scaling.report,
    "startup": startup.report,
    "loading": loading.report,
    "from-c": from_c.report,
}
# Single rows of those reports, which run only when they are named.
_ROWS = {
    **{name: functools.partial(precision.report, [name]) for name in precision.ROWS},
    **{name: functools.partial(timing.report_one, name) for name in inputs.PROGRAMS},
}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Times relight beside torch.jit, ONNX Runtime, OpenVINO, Numba and CPython.",
    )
    names = f"any of {', '.join(_REPORTS)} (default: all), or one row: {', '.join(_ROWS)}"
    parser.add_argument("names", nargs="*", help=names)
    parser.add_argument(
        "--threads", type=int, help="for steady calls (default: 1, and 2 for the large networks)"
    )
    parser.add_argument("--rounds", type=int, default=15, help="long benchmarks make fewer")
    parser.add_argument(
        "--folder", type=Path, help="keeps the archives and ONNX files, for a quicker next run"
    )
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(_REPORTS | _ROWS):
        parser.error(f"unknown benchmark: {', '.join(unknown)}")
    if options.rounds < 1 or (options.threads is not None and options.threads < 1):
        parser.error("--rounds and --threads are at least 1")
    return options


def main() -> None:
    options, start = _options(), time.perf_counter()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # PyTorch warns from C++ that quantized tensors are deprecated, in each process that loads one.
    os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"
    packages = ("relight", "torch", "onnxruntime", "openvino", "numba", "numpy", "llvmlite")
    present = filter(importlib.util.find_spec, packages)
    versions = ", ".join(f"{each} {importlib.metadata.version(each)}" for each in present)
    print(f"Python {platform.python_version()} on {platform.machine()}; {versions}", flush=True)
    # An installed package has its bytecode, and an editable one may not.
    compileall.compile_dir(Path(importlib.util.find_spec("relight").origin).parent, quiet=2)
    verdicts, failures = [], []
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["RELIGHT_CACHE_DIR"] = temporary
        folder = options.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for name in options.names or _REPORTS:
            args = folder, options.rounds, options.threads
            try:
                # Apart, since a child's peak memory starts from its parent's.
                verdicts += worker.in_new_process((_REPORTS | _ROWS)[name], *args)
            except Exception:
                traceback.print_exc()
                failures.append(name)
    met, minutes = sum(each.is_met for each in verdicts), (time.perf_counter() - start) / 60
    unmeasured = sum(bool(each.lacking) for each in verdicts)
    summary = f"{met} of {len(verdicts) - unmeasured} goals are met"
    summary += f", and {unmeasured} more cannot be measured here" if unmeasured else ""
    print(f"\n{summary}; this took {minutes:.1f} minutes")
    for verdict in verdicts:
        print(f"  {verdict.subject}: {verdict}")
    if failures:
        raise SystemExit(f"These failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
