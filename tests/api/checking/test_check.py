"""`relight check`. In these files, `# error: TEXT` and `# note: TEXT` mark what is expected."""

import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from relight.api.checking import check_file
from relight.cli import main

ROOT = Path(__file__).parents[3]

FILES = {
    "independent errors in one function": """
        def f(x: int, s: str) -> int:
            a = x + s  # error: `+` cannot take
            b = a * 2
            if b > 0:
                c = b.anything
            d = s.nonesuch()  # error: no attribute `nonesuch`
            for i in range(x):
                print(missing)  # error: `missing` is not defined
            return s  # error: must be `int`
    """,
    "an error is given once and does not hide its callers'": """
        from typing import Optional
        def first(x: int) -> int:
            return shared(x) + "a"  # error: `+` cannot take an `int` and a `str`
        def second(x: int) -> float:
            return shared(x) + maybe(x)
        def shared(x: int) -> int:
            return x.size  # error: no attribute `size`
        def maybe(x: int) -> Optional[int]:
            return x[0]  # error: cannot be indexed
    """,
    "what a failed statement would have settled": """
        from typing import Optional
        def narrowed(x: Optional[int]) -> int:
            if x is None or oops:  # error: `oops` is not defined
                return 0
            return x + 1
        def carried(n: int) -> int:
            for i in range(n):
                if i:
                    print(last)
                last = i.real.nonesuch  # error: no attribute
            return n
        def chosen(n: int) -> int:
            if n < 0:
                return "low"  # error: must be `int`
            elif n.nonesuch:  # error: no attribute
                return 1
            else:
                return 2
        def unfinished(n: int) -> int:
            print(n)  # error: may end without returning
    """,
    "a class whose constructor fails": """
        class Stats:
            def __init__(self, n: int) -> None:
                self.total = n + "a"  # error: `+` cannot take
                self.count = n
            def mean(self) -> float:
                return self.total / self.count
            def wrong(self) -> int:
                return self.cuont  # error: no attribute `cuont`
        def use() -> float:
            return Stats(1).mean()
    """,
    "annotations": """
        def f(x: Nonesuch,  # error: `Nonesuch` is not defined
              y: int) -> bytes:  # error: not a type
            x.anything()
            return y.nonesuch  # error: no attribute
        def g() -> None:
            f(1, 2)
    """,
    "only what is marked": """
        import argparse
        import numpy as np
        import relight as jit
        from torch.jit import script as compiled
        def plain(path):
            return open(path).read()
        def reached(x):
            return x + "a"  # error: `+` cannot take an `int`
        @jit.ignore
        def left(x: int) -> int:
            return eval("1")
        @jit.script(engine="python")
        def decorated(x: int):
            if not jit.is_scripting():
                plain(x)
            return left(x), reached(x)
        def called(x):
            return np.sum(x)  # error: does not support calling
        fast = compiled(called)
        def main():
            size = int(argparse.ArgumentParser().parse_args().size)
            @jit.script
            def inner(x: int):
                print(size)  # note: `size`
                return len(x)  # error: has no length
            jit.script(globals()["plain"])  # note: globals()
        if __name__ == "__main__":
            called = main()
    """,
    "what only running would tell": """
        import math
        from typing import Callable
        import torch
        import nonesuch_package as other
        from .config import Config, LIMIT
        SCALE = 2 * math.pi
        NAMES = ["a"] * 2
        TABLE = other.load()
        FILLED = [0]
        FILLED[0] = "a"
        LATE = None
        def setup():
            global LATE
            LATE = other.load()  # note: `other`
        def f(x: int, config: Config):  # note: imported from `.config`
            y = TABLE[x]  # note: `TABLE`
            z = y.anything + config.anything
            print(LIMIT)  # note: `LIMIT`
            print(FILLED[0].upper())  # note: `FILLED`
            print(LATE.anything)  # note: `LATE`
            torch.ops.mine.op(x)  # note: mine::op
            return SCALE + NAMES[0]  # error: a `float` and a `str`
        def apply(function: Callable[[int], int], n: int):  # note: `function`
            print(n[0])  # error: cannot be indexed
            return function(n)
        @other.wrap  # note: decorator
        def wrapped(x):
            return x.anything
    """,
    "modules": """
        import torch
        from torch import nn
        def helper(x, n: int):  # note: `x`
            scale = n.nonesuch  # error: no attribute
            return x * scale
        class Block(nn.Module):
            def forward(self, pair):  # note: `pair`
                return pair.first
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.block = Block(**vars(self))
            def forward(self, x, mask=None):  # note: `self`
                x.nonesuch()  # error: `Tensor.nonesuch`
                y = self.block(x)
                return helper(self.finish(y), sizes)  # error: `sizes` is not defined
            def finish(self, y: int):
                return y[0]  # error: cannot be indexed
            def describe(self):
                return open("about.txt")
        model = Net().eval()
        torch.jit.script(model)
    """,
    "a missing import": """
        import torch
        def f(x: float):
            return math.sqrt(x)  # error: `math` is not defined
    """,
    "an import of everything": """
        from math import *
        from nonesuch_package import *
        def f(x: float):
            print(theirs)  # note: `theirs`
            return sqrt(x)[0]  # error: a `float` cannot be indexed
    """,
    "a metaclass": """
        class Meta(type):  # error: the class `type`
            pass
    """,
    "syntax": """
        def f(x):
            return x +  # error: invalid syntax
    """,
}


def written(folder, text):
    path = folder / "program.py"
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return str(path)


@pytest.mark.parametrize("name", FILES)
def test_findings(name, tmp_path):
    found = check_file(written(tmp_path, FILES[name]))
    given = {
        "error": [(each.at.span.line, each.message) for each in found.errors],
        "note": [(each.span.line, each.text) for each in found.unchecked],
    }
    for kind, actual in given.items():
        marks = (re.search(f"# {kind}: (.*)", line) for line in FILES[name].split("\n"))
        expected = [(number, mark[1]) for number, mark in enumerate(marks, 1) if mark]
        assert [line for line, _ in actual] == [line for line, _ in expected], actual
        assert all(part in text for (_, part), (_, text) in zip(expected, actual)), actual


@pytest.mark.parametrize(
    "path",
    [*ROOT.glob("tests/support/language_programs/*.py"), *ROOT.glob("examples/*.py")],
    ids=lambda path: path.name,
)
def test_working_programs_have_no_errors(path):
    assert [str(error) for error in check_file(path).errors] == []


def test_nothing_is_run_and_torch_is_not_imported(tmp_path):
    (tmp_path / "neighbour.py").write_text("print('ran')")
    text = """
        import enum
        import neighbour
        import torch
        def noisy() -> int:
            print("ran")
            return 1
        class Kind(enum.Enum):
            A = 1
            @property
            def loud(self) -> int:
                return noisy()
        class Made(enum.Enum):
            A = 1
            def __init__(self, value: int) -> None:
                noisy()
        ONE, TWO = noisy(), print("ran")
        THREE = Kind.A.loud + 1
        def g(data: torch.utils.data.Dataset[int]):
            pass
        def f(x: torch.Tensor, n: int = noisy()):
            import neighbour
            return torch.nn.functional.interpolate(x, 2)
    """
    code = "import sys, relight.cli as c; s = c.main(); sys.exit(s or 'torch' in sys.modules)"
    command = [sys.executable, "-c", code, "check", written(tmp_path, text)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "ran" not in result.stdout.split()
    assert "not checked: `torch.nn.functional.interpolate` without torch" in result.stdout


def test_text(tmp_path, capsys):
    path = written(tmp_path, "def f(count: int):\n    return cuont\n")
    assert main(["check", path]) == 1
    assert capsys.readouterr().out == (
        f"{path}:2:12: error: `cuont` is not defined\n"
        "  2 |     return cuont\n"
        "    |            ^^^^^\n"
        "help: did you mean `count`?\n"
        "1 error; checked 1 function in 1 file\n"
    )


@pytest.mark.parametrize(
    ("start", "ending", "encoding"),
    [("#", "\n", "utf-8"), ("#", "\r\n", "utf-8-sig"), ("# coding: latin-1", "\n", "latin-1")],
)
def test_json(start, ending, encoding, tmp_path, capsys):
    lines = [start, "def f(x):", "    return 'é' + x", "def g():", "    return f(1)", ""]
    path = tmp_path / "program.py"
    path.write_bytes(ending.join(lines).encode(encoding))

    def place(line, column, end):
        return {
            "file": str(path),
            "line": line,
            "column": column,
            "end_line": line,
            "end_column": end,
        }

    assert main(["check", str(path), "--json"]) == 1
    note = place(5, 12, 16) | {"message": "compiled for this call in `g`"}
    error = place(3, 12, 19) | {
        "message": "`+` cannot take a `str` and an `int`",
        "help": "convert one of them, as with `str(...)`",
        "notes": [note],
    }
    assert json.loads(capsys.readouterr().out) == {
        "errors": [error],
        "not_checked": [],
        "functions": 2,
    }


def test_files_that_cannot_be_read_do_not_stop_the_others(tmp_path, capsys):
    (binary := tmp_path / "binary.py").write_bytes(b"\xff\xfe\x00")
    good = written(tmp_path, "def f(x: int): return x")
    assert main(["check", str(tmp_path / "absent.py"), str(binary), good]) == 1
    absent, undecodable, summary = capsys.readouterr().out.splitlines()
    assert absent.endswith(
        "absent.py:1:1: error: the file cannot be read: No such file or directory"
    )
    assert "binary.py:1:1: error: the file is not Python source" in undecodable
    assert summary == "2 errors; checked 1 function in 3 files"


def test_a_notebook_does_not_pass_for_an_empty_file(tmp_path):
    (path := tmp_path / "model.ipynb").write_text('{"cells": []}')
    assert [error.message for error in check_file(path).errors] == ["the file is a notebook"]
