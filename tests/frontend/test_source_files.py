"""Finding a function's source: in files as people save them, in notebooks, and nowhere."""

import importlib.util
import linecache

import pytest

import relight

TEXT = 'def f(n: int) -> str:\n\tif n:\n\t\treturn "é" * n\n\treturn ""\n'


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        ("# coding: latin-1\n" + TEXT).encode("latin-1"),
        ("\f\nx = 1  # type: ignore\nprint  # type: a note\n" + TEXT.rstrip()).encode(),
        (
            "if True:\n\t" + TEXT.replace("\n\t", "\n\t\t").replace("\t\tif", "# margin\n\t\tif")
        ).encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, data):
    path = tmp_path / "saved.py"
    path.write_bytes(data)
    assert relight.script(imported(path).f)(2) == "éé"


def run_cell(monkeypatch, names, number, text):
    """As IPython does it."""
    name = f"<ipython-input-{number}-abc>"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    exec(compile(text, name, "exec"), names)


def test_notebook_cells(monkeypatch):
    names = {"__name__": "__main__"}
    run_cell(
        monkeypatch,
        names,
        1,
        "import math, relight\nclass Box:\n    def __init__(self, n: int):\n        self.n = n\n",
    )
    cell = "@relight.script\ndef f(n: int) -> int:\n    return f(n - 1) + {} if n else math.isqrt(Box(4).n)\n"
    run_cell(monkeypatch, names, 2, cell.format(1))
    run_cell(monkeypatch, names, 3, cell.format(10))
    assert names["f"](3) == 32
    with pytest.raises(relight.CompileError, match=r"<ipython-input-4-abc>:3:\d+: error: `nope`"):
        run_cell(monkeypatch, names, 4, cell.format("nope"))


def test_a_function_without_source():
    names = {}
    exec("def f(): return 1", names)
    with pytest.raises(
        relight.CompileError, match=r"source of `f` is not available(.|\n)*CompilationUnit"
    ):
        relight.script(names["f"])
    hidden = names["f"]
    with pytest.raises(
        relight.CompileError, match=r"test_source_files.py:\d+:\d+: error: the source of `f`"
    ):
        relight.script(lambda: hidden())


def test_a_file_that_has_changed_is_never_taken_for_the_function(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(n: int) -> int:\n    return n + 1\n")
    old = imported(path).f
    path.write_text("def f(n: int) -> int:\n    return n - 100\n")
    with pytest.raises(relight.CompileError, match="has changed since it was imported"):
        relight.script(old)
    path.write_text("def f(n: int) -> int:\n    return n * 20000\n")
    assert relight.script(imported(path).f)(1) == 20000


def test_lambdas_on_one_line():
    functions = [lambda: 1, lambda: 2, (lambda: lambda: 3)(), lambda n=4: (lambda: n)()]
    assert [relight.script(each)() for each in functions] == [1, 2, 3, 4]


def test_quoted_annotations_find_local_classes():
    class Local:
        def __init__(self, n: "int") -> None:
            self.n = n

    def read(item: "Local | None") -> "list[int]":
        return [item.n] if item else []

    assert relight.script(read)(Local(2)) == [2]
