"""Source that is saved and run by PyTorch does what CPython does, raises, or is refused."""

import ast
import contextlib
import copy
import io
import re
import warnings

import pytest
import torch
from random_programs import source_arithmetic as numeric
from random_programs import source_control_flow as flow
from support.against_cpython import define, exactly
from support.language_cases import assert_identical, cases, outcome

import relight

# The first runs are profiled, and the later ones optimized.
RUNS = 3


def saved(script):
    """The module as PyTorch loads it, and whether the type of its result has changed."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            data = script.save_to_buffer()
        except relight.SaveError as error:
            assert re.match(r".+:\d+: TorchScript has no form for ", str(error))
            pytest.skip(str(error).partition("\n")[0])
    cautions = [str(each.message) for each in caught if each.category is relight.SaveWarning]
    assert all(re.match(r".+:\d+: in the result of ", each) for each in cautions)
    return torch.jit.load(io.BytesIO(data)), bool(cautions)


def as_saved(value):
    """PyTorch has its own classes for named tuples."""
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(as_saved, value))
    return {k: as_saved(v) for k, v in value.items()} if isinstance(value, dict) else value


@pytest.mark.parametrize("function", list(cases()))
def test_case(function, capfd):
    expected, printed = outcome(function)
    module, has_other_type = saved(relight.script(function))
    # PyTorch cannot hand Python an object of the archive's own class.
    with contextlib.suppress(*[AssertionError, RuntimeError] * has_other_type):
        for _ in range(RUNS):
            try:
                result, seen = outcome(module)
            except torch.jit.Error as error:
                if "saved code" in (reason := str(error).strip().splitlines()[-1]):
                    pytest.skip(reason)
                raise
            assert_identical(as_saved(result), as_saved(expected))
            assert seen + capfd.readouterr().out == printed


class _Savable(ast.NodeTransformer):
    """Takes out what most random programs have, and saving would refuse."""

    def visit_Try(self, node):
        node = self.generic_visit(node)
        return node.body if node.handlers else node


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
    module, _ = saved(relight.script(define(source)["f"]))
    cpython = numeric.reference(source)
    for args in calls:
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
