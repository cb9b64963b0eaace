"""Calls libraries from the C, C++ and Fortran programs in this folder, with no Python in them."""

import runpy
import shlex
from pathlib import Path

import pytest
import torch
from support.hosts import VALGRIND, VALGRIND_TARGET, WARNINGS, build, needs_linux, run

pytestmark = needs_linux
HERE = Path(__file__).parent
NOISE = torch.rand(2, generator=torch.Generator().manual_seed(7)).tolist()
DEFINES = [f"-DNOISE_{n}={each!r}" for n, each in enumerate(NOISE)]
RAMP_PROGRAM = """
#include <stdio.h>
#include "libramp.h"

int main(void) {
    relight_instance *ramp;
    relight_tensor out;
    if (ramp_create(&ramp) || ramp_forward(ramp, &(int64_t){3}, 4, &out)) return 1;
    printf("%d", (int)((int64_t *)out.data)[3]);
    ramp_destroy(ramp);
}
"""
CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.13)
project(host C)
find_package(ramp REQUIRED)
add_executable(host host.c)
target_link_libraries(host ramp::ramp)
"""


@pytest.fixture(scope="module")
def models():
    return runpy.run_path(str(HERE / "probe.py"), run_name="probe")


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    """It has libprobe.so, libramp.a, and a shared library that is not relight's."""
    made = tmp_path_factory.mktemp("hosts")
    run("gcc", "-shared", "-xc", "/dev/null", "-o", "libother.so", folder=made)
    models["make_probe"](made, VALGRIND_TARGET)
    models["make_ramp"](made / "libramp.a", VALGRIND_TARGET)
    return made


def test_valgrind_finds_no_error_or_leak_in_good_and_bad_calls(folder):
    program = build(HERE / "calls.c", "-g", *DEFINES, "./libprobe.so", folder=folder)
    assert run(program, folder=folder) == "picking 0\n"
    assert run(*VALGRIND, program, folder=folder) == "picking 0\n"


def test_calls_after_the_first_allocate_nothing_and_ask_nothing_of_the_system(folder):
    inputs = *DEFINES, "./libprobe.so", "libramp.a", "-lm", "-pthread"
    lines = run(build(HERE / "real_time.c", *inputs, folder=folder), folder=folder).splitlines()
    control, *outcomes = (line.partition(": ")[2] for line in lines)
    if control == "no allocation":
        assert outcomes == ["no allocation"] * 4, lines
        pytest.skip("needs seccomp to see system calls")
    assert (control, outcomes) == ("system call", ["steady"] * 4), lines


def test_the_cpp_wrapper(folder):
    program = build(HERE / "wrapper.cpp", *DEFINES, "libramp.a", "-pthread", folder=folder)
    assert run(program, folder=folder) == ""


def test_the_fortran_module(folder):
    before = "-fcheck=all,no-array-temps", "relight.f90"
    program = build(HERE / "module.f90", "libramp.a", "-pthread", before=before, folder=folder)
    noise = run(program, folder=folder).replace("picking 2", "").split()
    assert [*map(float, noise)] == pytest.approx(NOISE, abs=1e-7)
    assert "relight: the library has no method" in run(program, "stop", folder=folder, status=1)


@pytest.mark.parametrize("name", ["libramp.so", "libramp.a"])
def test_cmake_and_pkg_config_find_a_library_that_has_been_moved(
    models, name, tmp_path, monkeypatch
):
    (tmp_path / "made").mkdir()
    models["make_ramp"](tmp_path / "made" / name, VALGRIND_TARGET)
    place = (tmp_path / "made").rename(tmp_path / "moved here")
    (tmp_path / "host.c").write_text(RAMP_PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT)

    monkeypatch.setenv("PKG_CONFIG_PATH", str(place))
    found = run("pkg-config", "--cflags", "--libs", "ramp", folder=tmp_path)
    run("gcc", *WARNINGS, "host.c", *shlex.split(found), f"-Wl,-rpath,{place}", folder=tmp_path)
    assert run("./a.out", folder=tmp_path) == "9"

    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={place}", folder=tmp_path)
    run("cmake", "--build", "build", folder=tmp_path)
    assert run("build/host", folder=tmp_path) == "9"
