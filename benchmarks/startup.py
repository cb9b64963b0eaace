"""A new process that loads Silero VAD and answers one chunk: its time and its peak memory."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import workloads
from benchmarks.goals import Verdict

_RELIGHT = """
import sys, numpy, relight
chunk = numpy.sin(numpy.arange(512, dtype="float32"))
print(relight.load(sys.argv[1], engine=sys.argv[2])(chunk, 16000).item())
"""
_TORCH = """
import sys, numpy, torch
chunk = torch.from_numpy(numpy.sin(numpy.arange(512, dtype="float32")))
with torch.no_grad():
    print(torch.jit.load(sys.argv[1])(chunk, 16000).item())
"""
_PROGRAMS = {
    "torch.jit": (_TORCH, ""),
    "relight": (_RELIGHT, "auto"),
    "relight, engine='native'": (_RELIGHT, "native"),
}
_MOST_ROUNDS = 5
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def _run(program: str, archive: Path, engine: str) -> tuple[float, float, float]:
    """The answer, the seconds and the megabytes."""
    start = time.perf_counter()
    command = [sys.executable, "-W", "ignore", "-c", program, str(archive), engine]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        answer = float(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
    return answer, time.perf_counter() - start, usage.ru_maxrss * BYTES_PER_RSS_UNIT / 1e6


def report(folder: Path, rounds: int, threads: int | None) -> list[Verdict]:
    archive, rounds = workloads.prepare(folder, "silero"), min(rounds, _MOST_ROUNDS)
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in _PROGRAMS}
    # The first round fills the file cache and the code cache, and is not counted.
    for _ in range(rounds + 1):
        for name, (program, engine) in _PROGRAMS.items():
            runs[name].append(_run(program, archive, engine))
    medians = {name: [*map(statistics.median, zip(*each[1:]))] for name, each in runs.items()}
    expected, torch_seconds, torch_megabytes = medians["torch.jit"]
    print(f"\nA new process loads Silero VAD and answers one chunk; medians of {rounds} rounds")
    for name, (answer, seconds, megabytes) in medians.items():
        if abs(answer - expected) > 1e-5:
            raise AssertionError(f"{name} answers {answer}, and torch.jit {expected}")
        duration = f"{seconds:5.2f} s ({seconds / torch_seconds:4.0%})"
        print(f"  {name:26}{duration}  {megabytes:4.0f} MB ({megabytes / torch_megabytes:4.0%})")
    return []
