"""Each module imports by itself, so no circle of imports depends on where it is entered."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import relight

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

SLOW_LIBRARIES = ("numpy", "torch", "torch._dynamo.source", "llvmlite.binding", "rich.console")


def outcomes(*arguments, **variables):
    command = [sys.executable, Path(__file__).with_name("import_each.py"), *arguments]
    lines = subprocess.check_output(command, env=os.environ | variables, text=True).splitlines()
    return dict(line.split(" ", 1) for line in lines)


def test_each_module_can_be_imported_first(tmp_path):
    pytest.importorskip("torch")
    found = outcomes("relight", tmp_path, *SLOW_LIBRARIES)
    assert {name: outcome for name, outcome in found.items() if outcome != "ok"} == {}
    source = Path(relight.__file__).parent
    paths = (path.relative_to(source.parent).with_suffix("") for path in source.rglob("*.py"))
    modules = {".".join(path.parts).removesuffix(".__init__") for path in paths}
    assert found.keys() == modules - {"relight.__main__"}


def test_a_circle_that_works_from_one_side_is_found(tmp_path):
    inner = tmp_path / "outer" / "inner"
    inner.mkdir(parents=True)
    (inner.parent / "__init__.py").write_text("import outer.inner")
    (inner / "__init__.py").touch()
    (inner / "a.py").write_text("A = 1\nfrom outer.inner.b import B")
    (inner / "b.py").write_text("from outer.inner.a import A\nB = 2")
    found = outcomes("outer", tmp_path / "cache", PYTHONPATH=str(tmp_path))
    assert [name for name, outcome in found.items() if outcome != "ok"] == ["outer.inner.b"]
