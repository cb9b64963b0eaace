"""Builds and runs the C, C++ and Fortran programs that call libraries."""

import contextlib
import platform
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
COMPILERS = {
    ".c": ["gcc", "-std=c99"],
    ".cpp": ["g++", "-std=c++17"],
    ".f90": ["gfortran", "-std=f2018"],
}
# Valgrind has no AVX-512.
VALGRIND_TARGET = "linux-x86-64-v3" if platform.machine() == "x86_64" else None
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--show-leak-kinds=all"]

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="builds programs as Linux does")


def run(*words, folder, status=0):
    """Gives what it prints. Unless it is meant to fail, it must not complain."""
    if not shutil.which(words[0]) and "/" not in str(words[0]):
        pytest.skip(f"needs {words[0]}")
    done = subprocess.run([*map(str, words)], cwd=folder, capture_output=True, timeout=600)
    output, errors = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
    assert done.returncode == status and (status or not errors), (done.returncode, output, errors)
    return errors if status else output


def build(source, *inputs, folder, before=()):
    """The program finds headers and libraries in `folder`, and is put there."""
    program = folder / f"{source.stem}_{source.suffix[1:]}"
    options = [*WARNINGS, "-I.", f"-Wl,-rpath,{folder}", "-o", program]
    run(*COMPILERS[source.suffix], *options, *before, source, *inputs, "-ldl", folder=folder)
    return program


def make_example_library(language, *args, folder):
    """Gives the globals of the example's script."""
    script = str(EXAMPLES / language / "make_library.py")
    with contextlib.chdir(folder), mock.patch.object(sys, "argv", [script, *map(str, args)]):
        return runpy.run_path(script, run_name="__main__")
