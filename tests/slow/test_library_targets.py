"""Every target links, the same input gives the same bytes, and weights are not copied about."""

import os
import re
import struct
import subprocess
import sys

import numpy as np
import pytest
from support.corpus import CORPUS, needs_corpus
from support.many_operators import many_operators
from support.two_libraries import WAYS, link_with_gcc, output_of, write_two_libraries

import relight
from relight.native.library.targets import NAMES, platform_named

on_linux = pytest.mark.skipif(
    not platform_named("linux-x86-64").is_this_machine, reason="needs x86-64 Linux"
)


@pytest.mark.filterwarnings("ignore::relight.LibraryWarning")
@pytest.mark.parametrize("target", NAMES)
def test_many_operators_link(target, tmp_path, monkeypatch):
    """The linker refuses a function that the system lacks."""
    module, calls, _ = many_operators()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for suffix in platform_named(target).system.value:
        report = relight.compile(module, tmp_path / f"libmodel{suffix}", calls, target)
        data = report.files[0].read_bytes()
        assert np.asarray(module.wide.bias).tobytes() in data
        assert tmp_path.name.encode() not in data


@on_linux
@pytest.mark.parametrize("way", WAYS)
def test_two_levels_live_in_one_process(way, tmp_path):
    write_two_libraries(tmp_path, (".so", ".a"), ["linux-x86-64", None])
    output_of(tmp_path, link_with_gcc(tmp_path, way))


def load_commands(data):
    found, start = {}, 32
    for _ in range(struct.unpack_from("<I", data, 16)[0]):
        kind, size = struct.unpack_from("<II", data, start)
        found.setdefault(kind, []).append(data[start + 8 : start + size])
        start += size
    return found


def test_a_dylib_is_signed_and_needs_libsystem_alone(tmp_path):
    write_two_libraries(tmp_path, [".dylib"], ["macos-arm64"] * 2)
    data = (tmp_path / "libfirst.dylib").read_bytes()
    commands = load_commands(data)
    symbol_table, dependency, own_name, signature, build_version = 0x2, 0xC, 0xD, 0x1D, 0x32
    paths = [each[16:].rstrip(b"\0") for each in commands[own_name] + commands[dependency]]
    assert paths == [b"@rpath/libfirst.dylib", b"/usr/lib/libSystem.B.dylib"]
    assert signature in commands
    assert struct.unpack_from("<II", commands[build_version][0]) == (1, 11 << 16)
    start, count, names, _ = struct.unpack("<4I", commands[symbol_table][0])
    symbols = struct.iter_unpack("<IB11x", data[start : start + 16 * count])
    exported = {data[names + n :].partition(b"\0")[0] for n, kind in symbols if kind == 0xF}
    # Zig's linker adds the last two to every dylib.
    assert exported == {
        b"_first_model",
        b"_relight_get_model",
        b"___dso_handle",
        b"__mh_dylib_header",
    }


COMPILE_CASES = """
import pathlib, sys, warnings
sys.path.insert(0, sys.argv[1])
import cases, relight
from relight.native.library.targets import platform_named
warnings.simplefilter("ignore")
for job in sys.argv[2:]:
    name, target = job.split()
    case = cases.read(pathlib.Path(sys.argv[1], name))
    calls = [(call.method, call.args) for call in case.calls]
    for suffix in platform_named(target).system.value:
        relight.compile(relight.load(case.archive).eval(), case.name + suffix, calls, target)
"""
JOBS = [
    *(f"dynamic/{name} linux-x86-64-v3" for name in ("segmenter", "detector", "newton-solver")),
    "public/tch-dict-input linux-x86-64-v3",
    "dynamic/text-classifier linux-aarch64",
    "dynamic/greedy-decoding windows-x86-64",
    "public/unitree-g1-lstm-policy macos-arm64",
]


@needs_corpus
def test_the_same_input_gives_the_same_bytes(tmp_path):
    """The second process has a warm cache, and has compiled other things before each library."""
    made = []
    for seed, jobs in enumerate([JOBS, JOBS[::-1]], 1):
        (folder := tmp_path / ("folder" * seed)).mkdir()
        variables = {"PYTHONHASHSEED": str(seed), "RELIGHT_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", COMPILE_CASES, CORPUS, *jobs]
        subprocess.run(command, cwd=folder, env=os.environ | variables, check=True)
        made.append({path.name: path.read_bytes() for path in folder.iterdir()})
    first, second = made
    assert len(first) == 3 * len(JOBS) + 1
    assert [name for name in first if first[name] != second[name]] == []


COMPILE_LARGE = """
import sys, numpy, relight
module = relight.load(sys.argv[1])
print(open("/proc/self/status").read())
relight.compile(module, sys.argv[2], [("forward", (numpy.ones((4, 2560), "f"),))])
print(open("/proc/self/status").read())
"""


@on_linux
def test_compiling_holds_one_more_copy_of_the_weights(tmp_path):
    """That is the one in the order in which kernels read them."""
    import torch

    layers = torch.nn.Sequential(*(torch.nn.Linear(2560, 2560) for _ in range(12)))
    torch.jit.script(layers).save(archive := tmp_path / "large.pt")
    printed = output_of(tmp_path, sys.executable, "-c", COMPILE_LARGE, archive, "liblarge.so")
    before, after = (1024 * int(each) for each in re.findall(r"VmHWM:\s*(\d+)", printed))
    assert after - before < 1.9 * archive.stat().st_size
