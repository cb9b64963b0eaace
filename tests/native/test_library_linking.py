"""What a library for this machine exports and needs, and two of them in one process."""

import re
import shutil
import sys

import pytest
from support.two_libraries import WAYS, link_with_gcc, output_of, write_two_libraries

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc and binutils on Linux"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_two_libraries(found := tmp_path_factory.mktemp("libraries"), (".so", ".a"))
    return found


@pytest.mark.parametrize("way", WAYS)
def test_two_libraries_answer_in_one_process(folder, way):
    output_of(folder, link_with_gcc(folder, way))


def test_a_shared_library_exports_its_two_entries_and_needs_the_c_library(folder):
    exported = output_of(folder, "nm", "-D", "--defined-only", "libfirst.so").split()[2::3]
    assert exported == ["first_model", "relight_get_model"]
    dynamic = output_of(folder, "readelf", "-d", "libfirst.so")
    assert {*re.findall(r"NEEDED.*\[(.*)\]", dynamic)} <= {
        "libc.so.6",
        "libm.so.6",
        "libpthread.so.0",
    }
    assert "[libfirst.so]" in dynamic and "TEXTREL" not in dynamic


def test_a_static_library_adds_one_export_to_the_library_that_holds_it(folder):
    whole = "-Wl,--whole-archive", "libfirst.a", "-Wl,--no-whole-archive"
    output_of(folder, "gcc", "-shared", "-Wl,-z,text", "-o", "plugin.so", *whole)
    exported = output_of(folder, "nm", "-D", "--defined-only", "plugin.so").split()[2::3]
    assert [name for name in exported if not name.startswith("_")] == ["first_model"]
