"""One text means one thing as source, which CPython tells, and another in an archive, as torch does."""

import io
import math

import pytest
import torch
from support.engines import ENGINES, load

import relight

# The parameters, the lines of the body, and the arguments.
DIFFERENT = [
    ("a: int", "return 1 / a", (0,)),
    ("a: float", "return math.sqrt(a)", (-1.0,)),
    ("a: int", "return 3 ** a", (39,)),
    ("a: float", "return round(a)", (2.5,)),
    ("a: int", "return max(a, 2.5)", (3,)),
    ("a: str", "return len(a)", ("héé",)),
    ("a: float", "return '{:.1f} {}'.format(a, a)", (0.25,)),
    ("a: float, b: float", "return str(a), str(b), str(['a'])", (1.0, 0.1)),
    ("a: int", "d = {a: 1}; keys = d.keys(); d[a + 1] = 2; return len(keys)", (1,)),
    ("a: int", "return {a: 1, a + 1: 2}.popitem()", (1,)),
    ("a: int", "return str(torch.zeros(a).dtype)", (1,)),
    ("a: int", "return torch.zeros(a).size() == [a]", (1,)),
    ("a: int", "return isinstance(torch.zeros(a).split(1), list)", (2,)),
]


def outcome(function, args):
    try:
        return repr(function(*args))
    except (ArithmeticError, ValueError) as error:
        return next(base for base in type(error).__mro__ if base.__module__ == "builtins")


def defined(tmp_path, text):
    path = tmp_path / "text.py"
    path.write_text(text)
    names = {"math": math, "torch": torch, "__name__": "text"}
    exec(compile(text, str(path), "exec"), names)
    return names["f"]


@pytest.mark.parametrize(("parameters", "body", "args"), DIFFERENT)
def test_each_keeps_its_own(tmp_path, parameters, body, args):
    lines = "".join(f"    {line}\n" for line in body.split("; "))
    function = defined(tmp_path, f"def f({parameters}):\n{lines}")
    archive = torch.jit.script(function).save_to_buffer()
    in_python, in_torch = (
        outcome(function, args),
        outcome(torch.jit.load(io.BytesIO(archive)), args),
    )
    assert in_python != in_torch
    for engine in ENGINES:
        assert outcome(relight.script(function, engine=engine), args) == in_python
        assert outcome(load(archive, engine), args) == in_torch


@pytest.mark.parametrize("engine", ENGINES)
def test_an_int_overflows_or_wraps(engine):
    text = "def f(a: int):\n    return a + 1\n"
    assert load(text, engine)(2**63 - 1) == torch.jit.CompilationUnit(text).f(2**63 - 1) == -(2**63)
    with pytest.raises(OverflowError):
        relight.CompilationUnit(text, engine=engine).f(2**63 - 1)


def test_an_empty_list_is_inferred_or_holds_tensors():
    text = "def f(a: int):\n    xs = []\n    xs.append(a)\n    return xs\n"
    assert relight.CompilationUnit(text).f(1) == [1]
    saved = load("def f(a: int):\n    xs = []\n    return xs")
    assert "Tensor[] = prim::ListConstruct()" in str(saved.forward.graph)


def test_a_size_passes_for_a_list_and_a_dtype_for_an_int():
    text = "def f(x) -> Tuple[List[int], int]:\n    size: List[int] = x.size()\n    size.append(1)\n    code: int = x.dtype\n    return size, code\n"
    x = torch.zeros(2, 3)
    assert relight.CompilationUnit(text).f(x.numpy()) == torch.jit.CompilationUnit(text).f(x)
