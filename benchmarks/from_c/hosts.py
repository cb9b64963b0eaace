"""Builds and starts the two programs that call models with no Python in their process."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from benchmarks.worker import Call

_HERE = Path(__file__).parent
# The kinds of `harness.h`.
_AN_INT, _TENSOR_KINDS = 0, {"float32": 1, "int64": 2}


def _package(name: str) -> Path:
    """Importing torch would take seconds."""
    return Path(importlib.util.find_spec(name).origin).parent


def build_library_host(folder: Path) -> Path:
    program, header = folder / "with_library", _package("relight") / "native/library/bindings"
    command = ["gcc", "-O2", f"-I{header}", _HERE / "with_library.c", "-ldl", "-o", program]
    subprocess.run(command, check=True)
    return program


def build_libtorch_host() -> Path:
    """It is kept in the user's cache, since libtorch's headers are slow to compile."""
    torch, source = _package("torch"), _HERE / "with_libtorch.cpp"
    command = ["g++", "-O2", "-std=c++20", f"-I{torch}/include", source, f"-L{torch}/lib"]
    command += [f"-Wl,-rpath,{torch}/lib", "-ltorch_cpu", "-lc10"]
    recipe = (
        torch,
        importlib.metadata.version("torch"),
        source.read_text(),
        (_HERE / "harness.h").read_text(),
    )
    key = hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]
    program = platformdirs.user_cache_path("relight", False) / "benchmarks" / f"with_libtorch-{key}"
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([*command, "-o", partial := program.with_suffix(".partial")], check=True)
        partial.replace(program)
    return program


def write_calls(calls: Sequence[Call], path: Path) -> None:
    with path.open("wb") as file:
        file.write(np.int64(len(calls)))
        for call in calls:
            file.write(np.int64(len(call.args)))
            for arg in call.args:
                array = np.asarray(arg)
                kind = _AN_INT if isinstance(arg, int) else _TENSOR_KINDS[array.dtype.name]
                file.write(np.array([kind, array.ndim, *array.shape, array.nbytes], np.int64))
                file.write(array.tobytes())


class HostError(Exception):
    pass


class Host(NamedTuple):
    """A process that has made its first calls. `seconds` is the time from its start until then."""

    process: subprocess.Popen[str]
    answers: np.ndarray
    seconds: float
    peak_bytes: int

    def take_turn(self, seconds: float) -> float:
        print(seconds, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


@contextlib.contextmanager
def started(program: Path, model: Path, variant: str, calls: Path, passes: int) -> Iterator[Host]:
    answers, errors = calls.with_suffix(".answers"), calls.with_suffix(".errors")
    command, pipe = [program, model, variant, calls, answers, str(passes)], subprocess.PIPE
    with errors.open("w") as log:
        start = time.perf_counter()
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True) as process:
            line, seconds = process.stdout.readline(), time.perf_counter() - start
            if not line:
                raise HostError(f"{program.name} failed on {model}: {errors.read_text()}")
            yield Host(process, np.fromfile(answers, np.float32), seconds, int(line))
