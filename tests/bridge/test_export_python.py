"""`relight export-python`, and archives whose names and strings try to be code."""

import ast
import copy
import io
import json
import zipfile
from pathlib import Path
from unittest import mock

import pytest
import torch
from support.archives.old_formats import Instance, assembled, pickled
from support.engines import load, saved
from support.exported_python import export, imported
from support.tied_module import Tied
from torch import nn
from torch.testing import assert_close

import relight


def test_the_source_and_the_state_dict_stand_alone(tmp_path):
    eager, x = Tied().eval(), torch.randn(2, 3)
    assert export(saved(eager), tmp_path / "out") == 0
    assert_close(torch.load(tmp_path / "out/state_dict.pt", weights_only=True), eager.state_dict())
    module = imported(tmp_path / "out")
    assert module.second.weight is module.first.weight
    assert module.shift(1.0) == "1."
    eager.shift(1.0)
    assert_close(module(x), eager(x))
    tree = ast.parse((tmp_path / "out/model.py").read_text())
    imports = [each for each in ast.walk(tree) if isinstance(each, (ast.Import, ast.ImportFrom))]
    assert "relight" not in "".join(map(ast.unparse, imports))


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(2, 2)

    def forward(self, x, steps: int):
        for _ in range(steps):
            x = torch.tanh(self.inner(x)) * 2 + x[:, :1]
        if x.dim() == 2 and steps > 1:
            x = x.to(torch.float64).sum(1, keepdim=True)
        return x


def test_the_source_reads_as_a_person_would_write_it(tmp_path):
    export(saved(Gate()), tmp_path / "out")
    assert """
    def forward(self, x: torch.Tensor, steps: int) -> torch.Tensor:
        for _ in range(steps):
            x = torch.tanh(self.inner(x)) * 2 + x[:, :1]
        if x.dim() == 2 and steps > 1:
            x = x.to(torch.float64).sum([1], keepdim=True)
        return x
""" in (tmp_path / "out/model.py").read_text()


def contents(folder):
    return {path.name: path.is_dir() or path.read_bytes() for path in folder.iterdir()}


def test_a_failed_export_loses_nothing(tmp_path, capsys):
    folder, replace = tmp_path / "out", Path.replace
    export(saved(Gate()), folder)
    (folder / "notes.txt").write_text("mine")
    before = contents(folder)
    quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(2, 2)))
    assert export(saved(quantized), folder) == export(b"no archive", folder) == 1
    assert "packed weights" in capsys.readouterr().err

    def failing_last(path, target):
        if path.name == "other_tensors.pt":
            raise OSError("the disk is full")
        return replace(path, target)

    with mock.patch.object(Path, "replace", failing_last):
        assert export(saved(Tied()), folder) == 1
    assert "the disk is full" in capsys.readouterr().err
    assert contents(folder) == before
    (folder / "other_tensors.pt").mkdir()
    assert export(saved(Tied()), folder) == 1
    assert contents(folder) == before | {"other_tensors.pt": True}


def archive_of(code, state):
    storages, result = [], io.BytesIO()
    records = {"version": "4\n", "code/__torch__.py": code, "constants.pkl": b"\x80\x02)."}
    records["data.pkl"] = b"\x80\x02" + pickled(Instance("Model", state), storages) + b"."
    records |= {f"data/{key}": data for key, data in enumerate(storages)}
    with zipfile.ZipFile(result, "w") as archive:
        for name, data in records.items():
            archive.writestr(f"model/{name}", data)
    return result.getvalue()


def both_ways(archive, tmp_path):
    assert export(archive, tmp_path / "out") == 0
    assert (tmp_path / "out/model.py").read_text().replace("\n", "").isprintable()
    return relight.to_torch(load(archive)), imported(tmp_path / "out")


INJECTIONS = [
    *('"]; open("made", "w"); x["', "'''\nopen('made', 'w')\n'''", "x = open('made', 'w')"),
    *("{0.__class__}", "\\", "\0", "\x1b[2J\u202e"),
]
NAMES = [
    *("__class__", "__dict__", "__init__", "__deepcopy__", "__setattr__", "__private", "training"),
    *("forward", "to", "state_dict", "_parameters", "_modules", "_device", "_c0", "lambda", "None"),
    *("", "0", "a.b", "a/b", "\N{LATIN SMALL LIGATURE FI}", *INJECTIONS),
]
HOLDER = """
class Leaf(Module):
  __parameters__ = ["w"]
  w : Tensor
class Model(Module):
  __parameters__ = {parameters}
  __buffers__ = {buffers}
  __annotations__ = []
  __annotations__[{name}] = {type}
  fi : int
  def run(self: __torch__.Model, x: Tensor) -> Tensor:
    return torch.add(torch.mul(x, getattr(self, {name}){field}), self.fi)
"""


@pytest.mark.parametrize("kind", ["parameter", "buffer", "module", "plain"])
def test_an_attribute_may_have_any_name(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        weight, is_module = torch.tensor([3.0]), kind == "module"
        code = HOLDER.format(
            name=json.dumps(name),
            parameters=json.dumps([name] * (kind == "parameter")),
            buffers=json.dumps([name] * (kind == "buffer")),
            type="__torch__.Leaf" if is_module else "Tensor",
            field=".w" * is_module,
        )
        value = Instance("Leaf", {"w": weight}) if is_module else weight
        for module in both_ways(archive_of(code, {name: value, "fi": 1}), tmp_path):
            module = copy.deepcopy(module).double().train(False)
            assert module.run(torch.tensor([2.0])).tolist() == [7], name
            assert list(module.state_dict()) == [name + ".w" * is_module] * (kind != "plain")
            assert module.training is False
    assert not (tmp_path / "made").exists()


def test_code_cannot_take_the_names_that_python_needs(tmp_path):
    code = """
class _Module:
  __class__ : int
  def __init__(self: __torch__._Module) -> NoneType:
    self.__class__ = 5
    return None
  def __getattribute__(self: __torch__._Module, name: str) -> int:
    return 0
def len(f1: int) -> int:
  return torch.add(f1, 100)
def f1(range: int) -> int:
  return range
class Model(Module):
  __parameters__ = []
  def forward(self: __torch__.Model, _: List[int], math: int) -> int:
    held = __torch__._Module.__new__(__torch__._Module)
    _0 = (held).__init__()
    unused, _int64, = _
    for list in range(torch.len(_)):
      math = torch.add(math, __torch__.f1(_int64))
    return torch.add(__torch__.len(math), torch.add(held.__class__, (self).train()))
  def train(self: __torch__.Model) -> int:
    return 1000
  def __setattr__(self: __torch__.Model, a: str, b: int) -> int:
    return 0
"""
    for module in both_ways(archive_of(code, {}), tmp_path):
        assert module.eval()([1, 10], 3) == 3 + 2 * 10 + 100 + 5 + 1000
        assert module.train_() == 1000


@pytest.mark.parametrize("text", INJECTIONS, ids=ascii)
def test_strings_stay_strings(text, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = f"""
class Model(Module):
  __parameters__ = []
  label : Final[str] = {json.dumps(text)}
  held : str
  def forward(self: __torch__.Model, s: str = {json.dumps(text)}) -> List[str]:
    print(s)
    return [s, self.held, self.label, torch.format({json.dumps(text)}, s)]
  def fail(self: __torch__.Model) -> NoneType:
    ops.prim.RaiseException({json.dumps(text)}, "builtins.open")
    return None
"""
    for module in both_ways(archive_of(code, {"held": text}), tmp_path):
        assert module() == [text] * 4
        with pytest.raises(Exception, match=r"builtins\.open: "):
            module.fail()
    assert "\x1b" not in capsys.readouterr().out
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "call",
    [
        *('torch.save(x, "made")', 'ops.aten.save(x, "made")', 'x.save("made")'),
        *('torch.from_file("made", True, 4)', 'torch.load("made")', 'ops.os.mkdir("made")'),
        "x.__class__()",
    ],
)
def test_no_operator_reaches_a_file_or_python(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in both_ways(assembled(f"_0 = {call}\nreturn x"), tmp_path):
        with pytest.raises(NotImplementedError, match="does not support"):
            module(torch.ones(1))
    assert not (tmp_path / "made").exists()


def test_the_operators_of_source_are_out_of_an_archives_reach(tmp_path):
    relight.CompilationUnit("def f(x: int):\n  return x + 1").f(1)  # This registers them.
    archive = assembled('print(ops.py.field(x, "__class__"))\nreturn x')
    assert export(archive, tmp_path / "out") == 1
    with pytest.raises(relight.CompileError):
        relight.to_torch(load(archive))
