"""Machine code is linked wherever the address space has room, and once for equal programs."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from support.against_cpython import define
from support.engines import no_fallback

import relight
from relight.native.llvm import linker

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads the layout of Linux's mappings")

RECORDS = """
class Point(NamedTuple):
    x: int
    y: int
def f(n: int):
    points = [Point(0, 0)]
    for i in range(n):
        points.append(Point(i, points[-1].y + i))
    return points[-2:]
"""
PROGRAMS = {
    "plan": ("def f(x):\n  return x.sort()[0] * 2", np.array([2.0, 1.0]), [2, 4]),
    "scalar code": ("def f(n: int):\n  return [i * i for i in range(n)]", 3, [0, 1, 4]),
    "classes of its own": (RECORDS, 4, [(2, 3), (3, 6)]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_equal_programs_share_their_code(name):
    source, argument, expected = PROGRAMS[name]

    def run():
        names = define(source)
        f = relight.script(names["f"], engine="native")
        with no_fallback():
            result = f(argument)
        assert list(result) == expected
        assert "Point" not in names or type(result[0]) is names["Point"]
        return f

    first = run()
    with mock.patch.object(linker, "link", side_effect=linker.link) as link:
        for _ in range(3):
            run()
    assert not link.called and list(first(argument)) == expected


@linux
def test_code_links_beside_a_large_mapping():
    """With a few pages left above it, separate sections would land on both sides of it."""
    program = """if True:
        import mmap, os, numpy, relight
        def address(memory):
            return numpy.frombuffer(memory, "u1").ctypes.data
        source = "def warm(x): return x + x\\ndef plan(x): return x.exp().sum()\\n"
        source += "def scalar(n: int): return sum(i * 0.37 for i in range(n))\\n"
        unit = relight.CompilationUnit(source, engine="native")
        unit.warm(numpy.ones(3))
        large = mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE, mmap.PROT_READ)
        for spare in range(4):
            if not (child := os.fork()):
                pages = [mmap.mmap(-1, 1)]
                while address(pages[-1]) > address(large):
                    pages.append(mmap.mmap(-1, 1))
                del pages[-1 - spare :]
                results = unit.plan(numpy.zeros(40)).item(), unit.scalar(2)
                native = unit.plan.explain(numpy.zeros(40)).is_native, unit.scalar.explain(2).is_native
                os._exit(results != (40, 0.37) or not all(native))
            assert os.waitpid(child, 0)[1] == 0
    """
    subprocess.run([sys.executable, "-c", program], check=True)
