"""Starts Python and other programs in the environments that tools/platforms.mk makes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HOME = Path(os.environ.get("PLATFORMS_DIR", ROOT / ".platforms")).resolve()
QEMU = HOME / "qemu/usr/bin"
AARCH64_ROOT = HOME / "aarch64/python/aarch64-conda-linux-gnu/sysroot"


def chosen(*names):
    """`names` as parameters of a test, skipped unless the variable PLATFORMS lists them."""
    listed = os.environ.get("PLATFORMS", " ".join(names)).split()
    unlisted = pytest.mark.skip(reason="not in PLATFORMS")
    return [pytest.param(name, marks=() if name in listed else unlisted) for name in names]


def _aarch64():
    python, site = HOME / "aarch64/python", HOME / "aarch64/site"
    qemu = [QEMU / "qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", AARCH64_ROOT]
    variables = {"PYTHONPATH": f"{ROOT / 'src'}:{site}", "LD_LIBRARY_PATH": f"{python / 'lib'}"}
    return [*qemu, python / "bin/python3.13"], variables


def _nehalem():
    qemu = [QEMU / "qemu-x86_64-static", "-cpu", "Nehalem"]
    return [*qemu, sys.executable], {"PYTHONPATH": f"{ROOT / 'src'}"}


def _windows():
    wine, windows = HOME / "wine/usr/lib/wine", HOME / "windows"
    return [wine / "wine64", windows / "python/python.exe"], {
        "WINEPREFIX": f"{windows / 'prefix'}",
        "WINEDEBUG": "-all",
        "WINESERVER": f"{wine / 'wineserver64'}",
        # Microsoft's own C library, which comes with this Python, in place of Wine's.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d;ucrtbase=n,b",
        "WINEPATH": f"Z:{windows / 'python'};Z:{windows / 'python/Library/bin'}",
        "PYTHONPATH": f"Z:{ROOT / 'src'};Z:{windows / 'site'}",
    }


_EMULATED = {"aarch64": _aarch64, "nehalem": _nehalem, "windows": _windows}


def status_of(name, program, *options):
    """Runs a program of that machine's in its own folder. `options` are qemu's."""
    (*emulator, _), variables = _EMULATED[name]()
    command = [*emulator, *options, program]
    return subprocess.run(
        command, cwd=program.parent, env=os.environ | variables, input=b"", capture_output=True
    ).returncode


def run_tests(name, *args):
    python(name, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *args)


def python(name, *args):
    """Runs that environment's Python in the project's root, and fails unless it succeeds."""
    command = [HOME / name / "bin/python"]
    variables = {"PYTHONPATH": f"{ROOT / 'src'}:{HOME / name / 'site'}"}
    if name in _EMULATED:
        command, variables = _EMULATED[name]()
    variables |= {
        "PLATFORM": name,
        "OPENBLAS_NUM_THREADS": "1",
        # Emulated, compiling NumPy's source would take longer than most tests.
        "PYTHONPYCACHEPREFIX": f"{HOME / name / 'bytecode'}",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    # These would hold BLAS to kernels of the real processor.
    inherited = {key: value for key, value in os.environ.items() if "OPENBLAS" not in key}
    # Wine needs all three streams to be pipes.
    done = subprocess.run(
        [*command, *args],
        cwd=ROOT,
        env=inherited | variables,
        input="",
        capture_output=True,
        text=True,
        errors="replace",
    )
    print(done.stdout, done.stderr, sep="")
    if done.returncode:
        pytest.fail(f"Python on {name} ended with status {done.returncode}", pytrace=False)
