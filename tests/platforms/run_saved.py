"""Runs the archives in a folder on this Python's torch. It needs NumPy, and not relight.

Usage: run_saved.py CORPUS FOLDER. Each folder in FOLDER is a case in the corpus's own format.
"""

import contextlib
import io
import sys
import warnings
from pathlib import Path

import torch

sys.path.insert(0, sys.argv[1])
import cases
import record

# PyTorch profiles the first runs of a graph, and optimises the later ones.
RUNS = 3


def fault_of(case, archive):
    try:
        module = torch.jit.load(str(archive), map_location="cpu")
        calls = case.calls * (RUNS if case.info["is_stateless"] else 1)
        with torch.set_grad_enabled(case.info["grad"]), contextlib.redirect_stdout(io.StringIO()):
            results = [
                record.to_numpy(record.method(module, call.method)(*record.to_torch(call.args)))
                for call in calls
            ]
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"
    return case.difference(results, [call.expected for call in calls])


def main():
    warnings.simplefilter("ignore")
    passed = failed = 0
    for folder in sorted(Path(sys.argv[2]).iterdir()):
        case = cases.read(folder)
        if not all(hasattr(torch.ops.aten, name) for name in case.info.get("needs", [])):
            print(f"{case.name}: this torch lacks one of {case.info['needs']}")
            continue
        fault, original = fault_of(case, case.archive), case.info.get("original")
        if fault and original and fault_of(case, original):
            print(f"{case.name}: this torch cannot run the original either")
        elif fault:
            print(f"{case.name} FAILED: {fault}")
            failed += 1
        else:
            passed += 1
    print(f"torch {torch.__version__}: {passed} passed, {failed} failed")
    return bool(failed or not passed)


sys.exit(main())
