"""What `compile` does to files when it fails, and what `load` and `load_library` refuse."""

import io
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

import relight
from relight.api.libraries import compiling

pytest.importorskip("ziglang")

EXAMPLES = [("f", (1,))]


def adding(number):
    return relight.CompilationUnit(f"def f(n: int):\n  return n + {number}")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "libf.so"
    relight.compile(adding(1), path, EXAMPLES)
    return path


@pytest.fixture
def path(original, tmp_path):
    shutil.copytree(original.parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / original.name


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def test_a_new_library_at_the_same_path_has_the_new_code(path):
    older = relight.load_library(path)
    relight.compile(adding(2), path, EXAMPLES)
    assert (older.f(10), relight.load_library(path).f(10)) == (11, 12)


def test_the_example_alone_settles_the_types_of_a_script(path):
    def twice(a):
        return a + a

    script = relight.script(twice)
    assert (script("a"), script(1.5)) == ("aa", 3.0)
    assert relight.compile(script, path, [("f", ("b",))]).signatures == ["f(a: str) -> str"]
    with pytest.raises(relight.CompileError, match="annotate its parameters"):
        relight.compile(script, path, [("f", ("b",)), ("f", (1,))])


def test_a_fault_in_relight_is_not_the_error_of_the_model(path, monkeypatch):
    monkeypatch.setattr(compiling, "build", lambda *args: {}["plan"])
    before = contents(path.parent)
    with pytest.raises(relight.CompileError, match="a fault in relight itself") as caught:
        relight.compile(adding(2), path, EXAMPLES)
    assert type(caught.value.__cause__) is KeyError and contents(path.parent) == before


def test_without_a_linker(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(relight.CompileError, match="`compile` extra"):
        relight.compile(adding(2), path, EXAMPLES)


def test_limits_hold_for_the_whole_compile(path, monkeypatch):
    archive = io.BytesIO(adding(2).f.save_to_buffer())
    module = relight.load(archive, limits=relight.Limits(seconds=600))
    relight.compile(module, path, [("forward", (1,))])
    before, clock, try_examples = contents(path.parent), time.monotonic, compiling._try_examples

    def slowly(*args):
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 601)
        try_examples(*args)

    monkeypatch.setattr(compiling, "_try_examples", slowly)
    with pytest.raises(relight.LimitError, match="600 seconds"):
        relight.compile({"g": adding(3).f, "h": module}, path, [("g", (1,)), ("h", (1,))])
    assert contents(path.parent) == before


def test_the_limit_on_memory_holds_for_the_examples(path):
    script = relight.CompilationUnit("def f(n: int):\n  return torch.ones(n).sum()").f
    module = relight.load(io.BytesIO(script.save_to_buffer()), limits=relight.Limits(memory=10**7))
    with pytest.raises(relight.LimitError, match="10,000,000 bytes"):
        relight.compile(module, path, [("forward", (10**8,))])


def test_loading_needs_neither_llvm_nor_torch(original):
    program = (
        "import sys, relight; print(relight.load_library(sys.argv[1]).f(1),"
        "{'llvmlite', 'torch', 'ziglang'} & {*sys.modules})"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, original], text=True)
    assert printed == "2 set()\n"


@pytest.mark.parametrize("command", ["inspect", "run", "code", "export-python"])
def test_a_command_refuses_a_library(cli, original, command):
    error = cli.error(command, original, *["out"] * (command == "export-python"))
    assert "for Linux (ELF)" in error and "`relight.load_library`" in error


def test_load_refuses_a_library_that_ends_in_an_archive(original):
    data = original.read_bytes() + adding(1).f.save_to_buffer()
    with pytest.raises(relight.ArchiveError, match=r"\(ELF\).*load_library"):
        relight.load(io.BytesIO(data))


@pytest.mark.parametrize(
    ("start", "kind"),
    [
        (b"!<arch>\n", "a static library"),
        (b"MZ" + bytes(58) + b"\x80\0\0\0", r"for Windows \(PE\)"),
        (b"\xcf\xfa\xed\xfe\x0c\0\0\x01", r"for macOS \(Mach-O\)"),
        (b"\xca\xfe\xba\xbe\0\0\0\2", r"for macOS \(Mach-O\)"),
    ],
)
def test_a_static_or_foreign_library_is_named(path, start, kind):
    path.write_bytes(start + bytes(200))
    with pytest.raises(relight.ArchiveError, match=f"{kind}.*load_library"):
        relight.load(path)
    with pytest.raises(relight.ArchiveError, match=kind):
        relight.load_library(path)


def assert_refused(path, cause):
    with pytest.raises(relight.ArchiveError, match=f"{re.escape(path.name)}.*{cause}"):
        relight.load_library(path)


def test_what_is_no_library_of_ours_is_named(path):
    whole = path.read_bytes()
    machine = {62: 183, 183: 62}[whole[18]]
    for data, cause in (
        (b"", "empty"),
        (b"text", "not a shared library"),
        (adding(1).f.save_to_buffer(), r"relight\.load`"),
        (whole[:18] + bytes([machine]) + whole[19:], "and this machine is"),
        (whole.replace(b"relight_get_model", b"another_functions"), "not one that relight"),
        *((whole[:size], "truncated") for size in (4, 63, 64, 500, len(whole) // 2, -1)),
    ):
        path.write_bytes(data)
        assert_refused(path, cause)
    assert_refused(path.with_name("missing.so"), "No such file")
    assert_refused(path.parent, "not a regular file")
    assert_refused(type(path)(np._core._multiarray_umath.__file__), "not one that relight")
    with pytest.raises(TypeError, match="takes a path"):
        relight.load_library(whole)
