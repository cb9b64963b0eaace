"""`out=` forms against PyTorch, under both engines."""

import re

import numpy as np
import pytest
import torch
from support.against_torch import check, check_twice
from support.engines import ENGINES, load
from support.expressions import split
from support.values import floats, to_torch
from support.wide_expressions import as_function

import relight
from relight.ops.registry.table import all_operators

IN_PLACE = """
torch.add(x, v, alpha=2, out=y); torch.mul(x, 2, out=x); torch.mul(x, y, out=d); torch.sqrt(n * n, out=d); torch.lt(x, v, out=n)
torch.neg(x[0], out=y[1]); torch.sigmoid(x.t(), out=y.t()); torch.matmul(x, w, out=y[:, :5]); torch.where(m, x, v, out=y)
torch.sum(x, [0], out=d[0]); torch.sum(u, [0], out=v); torch.mean(x, [0], out=v); torch.max(x, 0, max=v, max_values=n[0])
torch.cat([x[:1], x[1:]], out=d); torch.zeros([3, 20], out=n); torch.arange(20, out=v); torch.full([20], 2, out=v)
torch.index_select(x, 0, i, out=y); torch.clamp(x, 0, 1, out=y); torch.pow(2, x, out=y)
"""
RESIZED = """
def f(x, y):
  out, order = torch.empty(0), torch.empty(0, dtype=torch.int64)
  torch.add(x.t(), y.t(), out=out)
  first, strides = out.clone(), out.stride()
  torch.topk(y, 2, values=out, indices=order)
  return first, strides, out, order
"""


@pytest.mark.parametrize("expression", split(IN_PLACE))
def test_writes_to_out_natively(expression):
    check_twice(*as_function(expression))


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_out_is_resized():
    check(RESIZED, *[(floats(3, n), floats(3, n)) for n in (4, 4, 6)], native=False)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("torch.add(x, y, out=n)", "a float32 result cannot go to a int64 `out`"),
        ("torch.mm(x, w, out=d[:, :5])", "a float64 `out` for the float32 result of mm"),
        ("torch.sum(x, [0], dtype=torch.float64, out=v)", "`dtype` must be that of `out`"),
        ("torch.add(x, y, out=v.expand(3, 20))", "expanded tensor"),
    ],
)
def test_what_pytorch_rejects(expression, cause):
    source, make_args = as_function(expression)
    with pytest.raises(RuntimeError):
        torch.jit.CompilationUnit(source + "\n").f(*to_torch(make_args()))
    for engine in ENGINES:
        with pytest.raises(relight.ExecutionError, match=re.escape(cause)):
            load(source, engine)(*make_args())


def test_an_out_that_holds_elements_does_not_grow():
    source, make_args = as_function("torch.add(x, y, out=v)")
    with pytest.raises(NotImplementedError, match="growing float32"):
        load(source)(*make_args())


def test_in_python_source():
    add = relight.CompilationUnit("def f(x, y):\n  torch.add(x, 1, out=y)").f
    x, y = floats(3), floats(3)
    add(x, y)
    np.testing.assert_array_equal(y, x + 1)


def test_only_operators_that_have_a_form_in_pytorch_have_one():
    def with_out(schemas):
        names = (s.name for s in schemas if any(a.name == "out" for a in s.arguments))
        return {name.replace("legacy::", "aten::") for name in names}

    ours = [each.schema for each in all_operators()]
    common = {f"aten::{name}" for name in ("add", "cat", "mm", "cumsum", "gather", "linspace")}
    assert common <= with_out(ours) <= with_out(torch._C._jit_get_all_schemas())
