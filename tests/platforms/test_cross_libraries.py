"""Libraries that are compiled here run on other processors and on Windows."""

import pickle
import re

import pytest
from machines import AARCH64_ROOT, HOME, chosen, python, status_of
from support.comparing import assert_same
from support.corpus import corpus_case
from support.many_operators import many_operators
from support.two_libraries import link_with_gcc, output_of, write_two_libraries

import relight
from relight.native.library import linking
from relight.native.library.protocol import Result
from relight.native.library.targets import platform_named

pytestmark = pytest.mark.filterwarnings("ignore::relight.LibraryWarning")

MACHINES = chosen("aarch64", "nehalem", "windows")
TARGETS = {"aarch64": "linux-aarch64", "nehalem": "linux-x86-64", "windows": "windows-x86-64"}
# With state, with a loop on values, with sizes from data, and with gradients.
ARCHIVES = [
    ("unitree-g1-lstm-policy", "public"),
    ("greedy-decoding", "dynamic"),
    ("detector", "dynamic"),
    ("pair-potential", "dynamic"),
]
WINE_LIBRARIES = HOME / "wine/usr/lib/x86_64-linux-gnu/wine/x86_64-windows"
# Wine has its own copy of the first, and this one is Microsoft's.
DLLS = (
    HOME / "windows/python/ucrtbase.dll",
    WINE_LIBRARIES / "kernel32.dll",
    WINE_LIBRARIES / "ntdll.dll",
)


def results_on(machine, target, folder, module, calls):
    """Those of one thread, and those of three."""
    name = f"libmodel{platform_named(target).system.value[0]}"
    relight.compile(module, folder / name, calls, target)
    (folder / "calls.pickle").write_bytes(pickle.dumps(calls))
    python(machine, "tests/platforms/run_library.py", folder, name)
    return pickle.loads((folder / "results.pickle").read_bytes())


def check_many_operators(machine, target, folder):
    module, calls, expected = many_operators()
    for results in results_on(machine, target, folder, module, calls):
        assert_same(results, expected)


@pytest.mark.parametrize("machine", MACHINES)
def test_many_operators_give_pytorchs_answers(machine, tmp_path):
    check_many_operators(machine, TARGETS[machine], tmp_path)


@pytest.mark.parametrize("machine", chosen("nehalem", "windows"))
def test_a_higher_level_gives_them_too(machine, tmp_path):
    level = {"nehalem": "-v2", "windows": "-v3"}[machine]
    check_many_operators(machine, TARGETS[machine] + level, tmp_path)


@pytest.mark.parametrize(("name", "group"), ARCHIVES)
@pytest.mark.parametrize("machine", MACHINES)
def test_an_archive_gives_its_recorded_answers(machine, name, group, tmp_path):
    _, case = corpus_case(name, group)
    module, calls = relight.load(case.archive).eval(), [(c.method, c.args) for c in case.calls]
    for results in results_on(machine, TARGETS[machine], tmp_path, module, calls):
        assert case.difference(results, [call.expected for call in case.calls]) is None


@pytest.mark.parametrize(
    ("level", "processor", "status"),
    [
        ("", "qemu64", Result.OK),
        ("-v2", "qemu64", Result.WRONG_PROCESSOR),
        ("-v2", "Nehalem", Result.OK),
        ("-v3", "Nehalem", Result.WRONG_PROCESSOR),
        ("-v3", "SandyBridge", Result.WRONG_PROCESSOR),
        ("-v3", "Haswell,-bmi1", Result.WRONG_PROCESSOR),
        # The processor has the instructions, and the system does not save their registers.
        ("-v3", "Haswell,-xsave", Result.WRONG_PROCESSOR),
        ("-v3", "Haswell", Result.OK),
        ("-v4", "Haswell", Result.WRONG_PROCESSOR),
    ],
)
@pytest.mark.parametrize("machine", chosen("nehalem"))
def test_a_processor_runs_a_library_or_is_refused(machine, level, processor, status, tmp_path):
    write_two_libraries(tmp_path, (".so", ".a"), ["linux-x86-64" + level] * 2)
    for way in ("shared", "static"):
        assert status_of(machine, link_with_gcc(tmp_path, way), "-cpu", processor) == status


def zig(folder, *words):
    output_of(folder, linking.find_zig(), *words)


@pytest.mark.parametrize("suffix", [".so", ".a"])
@pytest.mark.parametrize("machine", chosen("aarch64"))
def test_a_c_program_links_two_on_aarch64(machine, suffix, tmp_path):
    write_two_libraries(tmp_path, [suffix], [TARGETS[machine]] * 2)
    root = f"--sysroot={AARCH64_ROOT}"
    headers = linking.find_zig().parent / "lib/include"
    zig(tmp_path, "clang", "--target=aarch64-linux-gnu", root, "-isystem", headers, "-c", "main.c")
    libraries = AARCH64_ROOT / "usr/lib64"
    zig(
        tmp_path,
        *("ld.lld", root, "-o", "main", "--dynamic-linker=/lib64/ld-linux-aarch64.so.1"),
        *(libraries / f"crt{each}.o" for each in "1in"),
        *("main.o", f"libfirst{suffix}", f"libsecond{suffix}", "-rpath=$ORIGIN"),
        *(f"-L{libraries}", "-lm", "-lpthread", "-lc"),
    )
    assert status_of(machine, tmp_path / "main") == 0
    assert status_of(machine, tmp_path / "main", "-cpu", "cortex-a53") == 0


@pytest.mark.parametrize(("suffix", "linked"), [(".dll", ".dll.lib"), (".lib", ".lib")])
@pytest.mark.parametrize("machine", chosen("windows"))
def test_a_c_program_links_two_on_windows(machine, suffix, linked, tmp_path):
    """The program has no start-up code, so it defines what Microsoft's would."""
    write_two_libraries(tmp_path, [suffix], [TARGETS[machine], TARGETS[machine] + "-v2"])
    (tmp_path / "start.c").write_text(
        '#include <stdlib.h>\n#define main check\n#include "main.c"\n'
        "int _fltused;\nvoid start(void) { exit(check()); }\n"
    )
    headers = linking.find_zig().parent / "lib"
    zig(
        tmp_path,
        *("clang", "--target=x86_64-windows-gnu", "-nostdinc", "-c", "start.c"),
        *("-isystem", headers / "include", "-isystem", headers / "libc/include/any-windows-any"),
    )
    zig(
        tmp_path,
        *("lld-link", "-lldmingw", "-entry:start", "-subsystem:console", "-out:main.exe"),
        *("start.o", f"libfirst{linked}", f"libsecond{linked}", *DLLS),
    )
    assert status_of(machine, tmp_path / "main.exe") == 0


@pytest.mark.parametrize("machine", MACHINES)
def test_the_system_has_every_function_of_its_stubs(machine, tmp_path):
    if machine == "windows":
        for path in DLLS:
            exported = re.findall(r"\] (\w+)$", output_of(tmp_path, "objdump", "-p", path), re.M)
            assert {*linking._WINDOWS[path.name]} <= {*exported}
        return
    folder = AARCH64_ROOT / "lib64" if machine == "aarch64" else "/lib/x86_64-linux-gnu"
    listed = output_of(folder, "nm", "-D", "--defined-only", *linking._LINUX)
    needed = {name for names in linking._LINUX.values() for name in names}
    assert needed <= {*re.findall(r" (\w+)@", listed)}
