from __future__ import annotations

import argparse
import importlib.metadata
import platform
import tempfile
import time
from pathlib import Path

from benchmarks import loading, startup, steady, worker
from benchmarks.workloads import WORKLOADS


def main() -> None:
    known = [*WORKLOADS, "startup", "loading"]
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Times relight beside torch.jit, ONNX Runtime and Numba.",
    )
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"unknown benchmark: {', '.join(unknown)}")
    packages = ("relight", "torch", "onnxruntime", "numba", "numpy", "llvmlite")
    versions = (f"{package} {importlib.metadata.version(package)}" for package in packages)
    print(f"Python {platform.python_version()} on {platform.machine()}; {', '.join(versions)}")
    with tempfile.TemporaryDirectory() as name_of_folder:
        folder = Path(name_of_folder)
        for name in options.names or known:
            if name == "loading":
                with steady.SPAWN.Pool(1) as pool:
                    pool.apply(loading.report, (min(options.rounds, 7), time.perf_counter))
                continue
            workload = "silero" if name == "startup" else name
            # Apart, since a child's peak memory starts from its parent's.
            with steady.SPAWN.Pool(1) as pool:
                pool.apply(worker.prepare, (folder, workload))
            if name == "startup":
                startup.report(worker.paths(folder, workload)[0], min(options.rounds, 7))
            else:
                steady.report(folder, name, options.threads, options.rounds)


if __name__ == "__main__":
    main()
