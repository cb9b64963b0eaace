"""Source that is saved and run by PyTorch does what CPython does, unless saving warns or refuses."""

import ast
import contextlib
import copy
import io
import re
import warnings

import pytest
import test_source_random_flow as flow
import test_source_random_programs as numeric
import torch
from source_programs import define, exactly
from test_language import assert_identical, cases, outcome

import relight

# The first runs are profiled, and the later ones optimized.
RUNS = 3


def saved(script):
    """The module as PyTorch loads it, and whether there was a warning. Each names a line."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            data = script.save_to_buffer()
        except relight.SaveError as error:
            assert re.match(r".+:\d+: TorchScript has no form for ", str(error))
            pytest.skip(str(error).partition("\n")[0])
    cautions = [str(each.message) for each in caught if each.category is relight.SaveWarning]
    assert all(re.match(r".+:\d+: ", each) for each in cautions)
    return torch.jit.load(io.BytesIO(data)), bool(cautions)


def as_saved(value):
    """PyTorch has its own classes for named tuples."""
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(as_saved, value))
    return {k: as_saved(v) for k, v in value.items()} if isinstance(value, dict) else value


@pytest.mark.parametrize("function", list(cases()))
def test_case(function, capfd):
    expected, printed = outcome(function)
    module, has_warned = saved(relight.script(function))
    with (
        contextlib.suppress(AssertionError, RuntimeError, torch.jit.Error)
        if has_warned
        else contextlib.nullcontext()
    ):
        for _ in range(RUNS):
            result, seen = outcome(module)
            assert_identical(as_saved(result), as_saved(expected))
            assert seen + capfd.readouterr().out == printed
        return
    pytest.skip("it differs, as saving warned")


class _Savable(ast.NodeTransformer):
    """Takes out what most random programs have, and saving would refuse or warn of."""

    def visit_Try(self, node):
        return self.generic_visit(node).body

    def visit_UnaryOp(self, node):
        return node.operand if ast.unparse(node) == "-0.0" else self.generic_visit(node)


def savable(source):
    return ast.unparse(_Savable().visit(ast.parse(source))) + "\n"


def answer(function, args):
    """PyTorch copies lists on the way in, and has one class for all exceptions."""
    try:
        return exactly(function(*map(copy.deepcopy, args)))
    except Exception as error:
        assert "INTERNAL ASSERT" not in str(error)
        return "raises"


@pytest.mark.parametrize("seed", range(numeric.PROGRAMS))
def test_random_arithmetic(seed):
    writer = numeric.Writer(seed)
    source, calls = savable(writer.program()), [writer.arguments() for _ in range(8)]
    print(source)
    module, has_warned = saved(relight.script(define(source)["f"]))
    cpython = numeric.reference(source)
    for args in calls:
        if has_warned and answer(module, args) != answer(cpython, args):
            pytest.skip("it differs, as saving warned")
        assert answer(module, args) == answer(cpython, args), args


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(flow.COUNT))
def test_random_flow(seed):
    source = savable(flow.Writer(seed).program())
    source += "def logged(n: int):\n log: list[str] = []\n return repr(f(n, log)), log\n"
    print(source)
    python = {}
    exec(source, python)
    try:
        script = relight.CompilationUnit(source, engine="python").logged
    except relight.CompileError:
        pytest.skip("a variable is not defined on every path")
    module, _ = saved(script)
    for n in range(5):
        assert answer(module, (n,)) == answer(python["logged"], (n,))
