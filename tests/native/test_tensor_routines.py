"""Each routine on tensors gives its Python operator's answer, or declines."""

import math
import os
import random

import numpy as np
import pytest
from support.routine_calls import DECLINED, Heap, prepare

import relight.ops.python  # noqa: F401
from relight.native.host.operators import table
from relight.ops.registry.table import overloads
from relight.tensor import core, dtypes

TRIALS = int(os.environ.get("RELIGHT_ROUTINE_TRIALS", "100"))
LOWEST, HIGHEST = -(2**63), 2**63 - 1
INTS = (LOWEST, LOWEST + 1, HIGHEST, 2**62, 2**53 + 1, 2**31, -(2**31) - 1, 2**24 + 1, 300)
FLOATS = (0.0, -0.0, 0.1, -2.5, 1e-46, 1e39, 2.0**63, -(2.0**63), math.inf, math.nan, 3e-8)
DTYPES = [dtypes.from_code(code) for code in (0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 15)]


class Values:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.dtype = self.pick(DTYPES)

    def often(self, usual, *others):
        return usual if self.random.random() < 0.9 else self.pick(others)

    def int(self):
        return self.often(self.random.randint(-4, 4), *INTS)

    def dim(self):
        return self.often(self.random.randint(-2, 1), -5, 2, 3, 4, *INTS)

    def bound(self):
        return self.pick((None, self.int(), self.int()))

    def step(self):
        return self.often(self.pick((1, 1, 2, 3)), 0, -1, *INTS)

    def shape(self):
        return [
            self.pick((0, 1, 1, 2, 2, 3, 3, 5)) for _ in range(self.pick((0, 1, 1, 2, 2, 3, 4)))
        ]

    def tensor(self, sizes=None):
        """Its dimensions lie in any order, with gaps or on each other, over bytes of any value."""
        sizes = self.shape() if sizes is None else sizes
        dtype, strides, step = self.often(self.dtype, *DTYPES), [0] * len(sizes), 1
        order = [*reversed(range(len(sizes)))]
        for dim in self.pick((order, self.random.sample(order, len(order)))):
            strides[dim] = step * self.often(1, 0, 2)
            step = max(strides[dim], step) * max(sizes[dim], 1)
        offset = self.pick((0, 0, 3))
        count = offset + step
        data = np.frombuffer(self.random.randbytes(count * dtype.size), np.uint8).copy()
        if dtype is dtypes.BOOL:
            data &= 1
        elif self.pick((False, True)):
            numbers = self.random.choices((*FLOATS, 1, 2, -3, 7), k=count)
            data = np.array(numbers).astype(dtype.numpy)
        return core.Tensor(core.Storage(data), dtype, tuple(sizes), tuple(strides), offset)

    def vast(self):
        """A tensor that is sometimes empty, with sizes whose products leave 64 bits."""
        if self.random.random() < 0.9:
            return self.tensor()
        sizes = self.random.sample((0, 2**31, self.pick((3, 2**31))), 3)
        strides = tuple(self.pick((1, 2**33, 2**59)) for _ in sizes)
        return core.Tensor(core.Storage(np.zeros(4)), dtypes.FLOAT64, tuple(sizes), strides)

    def single(self):
        return self.tensor(self.often([1] * self.pick((0, 0, 1, 2)), None))

    def parts(self):
        """For `cat`, which is given `self.along`."""
        sizes, parts = self.shape(), []
        self.along = self.random.randrange(-len(sizes), len(sizes)) if sizes else 0
        for _ in range(self.often(self.random.randint(1, 3), 0)):
            if sizes:
                sizes[self.along] = self.pick((0, 1, 2))
            parts.append(self.tensor(self.often(sizes, None, [0])))
        return parts

    def joined(self):
        return self.often(self.along, self.dim())

    def alike(self):
        sizes = self.shape()
        return [self.tensor(self.often(sizes, None)) for _ in range(self.often(2, 0, 1, 5))]

    def listed(self):
        """For `tolist`, with the depth and dtype that the annotation would have to give."""
        self.last = self.tensor()
        return self.last

    def depth(self):
        return self.often(self.last.ndim, 0, 1, -1)

    def widest(self):
        return self.often(dtypes.WIDEST[self.last.dtype.category], *DTYPES).code

    def numbers(self, sizes=None, kinds=None):
        kinds = kinds or [self.pick(((True, False), (1, -7, 0), INTS, FLOATS))]
        sizes = self.shape() or [2] if sizes is None else sizes
        if not sizes:
            return self.pick(self.pick(kinds))
        count = sizes[0] + (self.random.random() < 0.02)
        return [self.numbers(sizes[1:], kinds) for _ in range(count)]

    def mixed(self):
        return self.numbers(None, self.often(None, [(True, 2), (1, 0.5)]))

    def code(self):
        return self.pick((None, self.pick(DTYPES).code, self.pick((3, 4, 6, 7, 11))))

    def none(self):
        return None

    def false(self):
        return False


# The operators, by the methods of `Values` that make their arguments.
SIGNATURES = {
    "vast": "aten::dim prim::dtype aten::len.Tensor aten::numel aten::size",
    "vast dim": "aten::size.int aten::unsqueeze",
    "tensor dim": "aten::unbind.int",
    "vast dim int": "aten::select.int",
    "vast int": "py::tensor_getitem",
    "vast dim bound bound step": "aten::slice.Tensor",
    "single": "aten::item aten::ScalarImplicit aten::Float.Tensor aten::FloatImplicit "
    "aten::Int.Tensor aten::IntImplicit aten::Bool.Tensor aten::is_nonzero",
    "tensor": "py::tolist",
    "listed depth widest": "relight::tolist",
    "numbers code none": "aten::as_tensor.list",
    "numbers code none false": "aten::tensor",
    "mixed code none": "py::tensor",
    "parts joined": "aten::cat aten::concat aten::concatenate",
    "alike dim": "aten::stack",
    "alike": "aten::hstack aten::vstack aten::row_stack",
}
MAKERS = {name: makers for makers, names in SIGNATURES.items() for name in names.split()}


def routines_on_tensors():
    table.routines_for("")
    return {
        name: each
        for name, routines in table.ROUTINES.items()
        for each in routines
        if each.source.__module__.rpartition(".")[2].startswith("tensor_")
    }


@pytest.fixture(scope="module")
def routines():
    prepare((found := routines_on_tensors()).values())
    return found


def seen(value, given):
    """A view by its place in the storage that was given, and a new tensor by its elements."""
    if isinstance(value, list):
        return [seen(item, given) for item in value]
    if not isinstance(value, core.Tensor):
        return type(value), repr(value)
    if value.storage in given:
        return value.dtype, value.sizes, value.strides, value.offset
    strides = [stride for size, stride in zip(value.sizes, value.strides) if size > 1]
    return value.dtype, value.sizes, value.numel and strides, repr(value.array.tolist())


def test_every_routine_is_tried():
    assert routines_on_tensors().keys() == MAKERS.keys()


@pytest.mark.parametrize("name", MAKERS)
def test_agrees_with_its_operator(name, routines):
    (operator,) = (e for e in overloads(name.partition(".")[0]) if e.schema.full_name == name)
    answers = 0
    for seed in range(TRIALS):
        values = Values(seed)
        with Heap() as heap, np.errstate(all="ignore"):
            args = [getattr(values, maker)() for maker in MAKERS[name].split()]
            cells = heap.call(routines[name], [heap.cell(each) for each in args])
            if cells is DECLINED:
                continue
            given = [each.storage for each in args if isinstance(each, core.Tensor)]
            ours = seen(heap.value(*cells[0]), given)
            assert ours == seen(operator.function(*args), given), (seed, args)
            answers += 1
    assert answers > TRIALS // 10
