"""Contractions over named dimensions, as views, sums and batched matrix products."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Sequence
from math import prod
from typing import Any, NamedTuple

from relight.errors import runtime_error
from relight.ops.linalg.matrix_products import matmul
from relight.ops.pointwise.arithmetic import add, mul
from relight.ops.registry.table import operator
from relight.ops.registry.traits import Trait
from relight.ops.support import require_rank, require_same_dtype, require_shape
from relight.ops.tensors.reductions import sum_
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT32, FLOAT64, INT64
from relight.tensor.layout import wrap_dims
from relight.tensor.promotion import cast
from relight.tensor.sizes import is_one

# A letter, or the place of a dimension under the ellipsis, counted from its end.
Label = str | int

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    """A tensor with a different label for each dimension."""

    tensor: Tensor
    labels: Sequence[Label]

    def arranged(self, labels: Sequence[Label]) -> Tensor:
        """A view with these dimensions, of size 1 where the term lacks one."""
        places = dict(zip(self.labels, zip(self.tensor.sizes, self.tensor.strides)))
        chosen = [places.get(label, (1, 1)) for label in labels]
        return self.tensor.view(tuple(n for n, _ in chosen), tuple(step for _, step in chosen))

    def without_ones(self, longest: dict[Label, int]) -> _Term:
        """Dimensions of size 1 broadcast, so they need no label."""
        dims = zip(self.labels, self.tensor.sizes)
        kept = [label for label, size in dims if not is_one(size) and size == longest[label]]
        return _Term(self.arranged(kept), kept)

    def summed_to(self, needed: Collection[Label]) -> _Term:
        dims = [dim for dim, label in enumerate(self.labels) if label not in needed]
        if not dims:
            return self
        return _Term(sum_(self.tensor, dims), [label for label in self.labels if label in needed])


def _term(tensor: Tensor, labels: Sequence[Label]) -> _Term:
    """A repeated label takes the diagonal."""
    sizes: dict[Label, int] = {}
    strides: dict[Label, int] = {}
    for label, size, stride in zip(labels, tensor.sizes, tensor.strides):
        if sizes.setdefault(label, size) != size:
            raise runtime_error(
                f"einsum: `{label}` is repeated with sizes {sizes[label]} and {size}"
            )
        strides[label] = strides.get(label, 0) + stride
    return _Term(tensor.view(tuple(sizes.values()), tuple(strides.values())), list(sizes))


def _multiplied(left: _Term, right: _Term, needed: Collection[Label]) -> _Term:
    """The product, summed over every label that is not `needed`."""
    left, right = left.summed_to({*needed, *right.labels}), right.summed_to({*needed, *left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows = [label for label in left.labels if label not in shared]
    columns = [label for label in right.labels if label not in shared]
    labels = [*batch, *rows, *columns]
    if not inner:
        return _Term(mul(left.arranged(labels), right.arranged(labels)), labels)

    dtype = left.tensor.dtype
    if not (rows or columns) and dtype is right.tensor.dtype and dtype in (FLOAT32, FLOAT64):
        # These are dot products, which would use only one lane of a matrix product's tile.
        return _Term(mul(left.tensor, right.arranged(left.labels)), left.labels).summed_to(needed)

    sizes = dict(zip([*left.labels, *right.labels], left.tensor.sizes + right.tensor.sizes))

    def matrices(term: _Term, down: list[Label], across: list[Label]) -> Tensor:
        groups = [batch, down, across] if batch else [down, across]
        shape = tuple(prod(sizes[label] for label in group) for group in groups)
        return views.reshape(term.arranged([*batch, *down, *across]), shape)

    product = matmul(matrices(left, rows, inner), matrices(right, inner, columns))
    return _Term(views.reshape(product, tuple(sizes[label] for label in labels)), labels)


def contract(
    tensors: Sequence[Tensor],
    inputs: Sequence[Sequence[Label]],
    output: Sequence[Label],
    path: Sequence[int] | None = None,
) -> Tensor:
    """Multiplies from left to right, or by `path`: pairs of places, whose product goes last."""
    terms = [_term(tensor, labels) for tensor, labels in zip(tensors, inputs)]
    sizes: dict[Label, int] = {}
    for tensor, labels in terms:
        for label, size in zip(labels, tensor.sizes):
            known = sizes.setdefault(label, size)
            if is_one(size) or (not is_one(known) and (known == size or size == 1)):
                continue
            if known != 1:
                raise runtime_error(
                    f"einsum: sizes {known} and {size} of "
                    f"`{label if isinstance(label, str) else '...'}` do not broadcast together"
                )
            sizes[label] = size
    terms = [term.without_ones(sizes) for term in terms]
    for step in range(len(terms) - 1):
        first, second = (0, 1) if path is None else sorted(path[2 * step : 2 * step + 2])
        if not 0 <= first < second < len(terms):
            raise runtime_error(f"einsum: step {step} of the path names no pair of operands")
        right, left = terms.pop(second), terms.pop(first)
        needed = {*output, *(label for term in terms for label in term.labels)}
        terms.insert(0 if path is None else len(terms), _multiplied(left, right, needed))
    return terms[0].summed_to(output).arranged(output)


def _split(subscripts: str) -> tuple[str, bool, str]:
    """The letters before an ellipsis, whether there is one, and those after it."""
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if not match:
        raise runtime_error(f"einsum: {subscripts!r} must be letters with at most one `...`")
    return match[1], bool(match[2]), match[3]


@functools.lru_cache(maxsize=1024)
def _parsed(equation: str, ranks: tuple[int, ...]) -> tuple[list[list[Label]], list[Label]]:
    operands, arrow, result = equation.replace(" ", "").partition("->")
    if operands.count(",") + 1 != len(ranks):
        raise runtime_error(f"einsum: {equation!r} does not describe {len(ranks)} operands")
    inputs: list[list[Label]] = []
    most_hidden = 0
    for subscripts, rank in zip(operands.split(","), ranks):
        before, has_ellipsis, after = _split(subscripts)
        hidden = rank - len(before + after)
        if hidden < 0 or (hidden and not has_ellipsis):
            raise runtime_error(f"einsum: {subscripts!r} does not fit {rank} dimensions")
        inputs.append([*before, *range(-hidden, 0), *after])
        most_hidden = max(most_hidden, hidden)
    if not arrow:
        result = "..." + "".join(
            sorted(c for c in operands if c.isalpha() and operands.count(c) == 1)
        )
    before, has_ellipsis, after = _split(result)
    for letter in before + after:
        if letter not in operands or result.count(letter) > 1:
            raise runtime_error(f"einsum: the output's `{letter}` is repeated, or in no operand")
    return inputs, [*before, *(range(-most_hidden, 0) if has_ellipsis else ()), *after]


@operator(
    "aten::einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor",
    traits=Trait.MAY_ALIAS,
)
def einsum(equation: str, tensors: list[Tensor], path: list[int] | None = None) -> Tensor:
    inputs, output = _parsed(equation, tuple(tensor.ndim for tensor in tensors))
    if path is not None and len(path) != max(2 * (len(tensors) - 1), 1):
        raise runtime_error(f"einsum: the path {path} does not fit {len(tensors)} operands")
    if len(tensors) == 1 and not {*inputs[0]} <= {*output} and not tensors[0].dtype.is_inexact:
        tensors = [cast(tensors[0], INT64)]  # A sum widens integers, even of one element.
    return contract(tensors, inputs, output, path)


@operator("aten::tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor")
def tensordot(
    self: Tensor, other: Tensor, dims_self: Sequence[int], dims_other: Sequence[int]
) -> Tensor:
    require_same_dtype("tensordot", self=self, other=other)
    if len(dims_self) != len(dims_other):
        raise runtime_error(f"tensordot: {dims_self} and {dims_other} differ in length")
    if dims_self and not (self.ndim and other.ndim):
        raise runtime_error("tensordot: a 0-d tensor has no dimension to contract")
    partners = dict(zip(wrap_dims(dims_other, other.ndim), wrap_dims(dims_self, self.ndim)))
    for theirs, mine in partners.items():
        sizes = self.sizes[mine], other.sizes[theirs]
        if sizes[0] != sizes[1] and 1 not in sizes:
            raise runtime_error(f"tensordot: sizes {sizes[0]} and {sizes[1]} cannot be contracted")
    left = list(range(self.ndim))
    right = [partners.get(dim, self.ndim + dim) for dim in range(other.ndim)]
    output = [label for label in left + right if label not in partners.values()]
    return views.contiguous(cast(contract([self, other], [left, right], output), self.dtype))


@operator(
    "aten::bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor"
)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    require_same_dtype("bilinear", input1=input1, input2=input2, weight=weight, bias=bias)
    require_rank("bilinear", "weight", weight, 3)
    require_shape("bilinear", "input1", input1, (*input1.sizes[:-1], weight.sizes[1]))
    require_shape("bilinear", "input2", input2, (*input1.sizes[:-1], weight.sizes[2]))
    require_shape("bilinear", "bias", bias, weight.sizes[:1])
    work = [cast(tensor, tensor.dtype.computed_as) for tensor in (input1, weight, input2)]
    result = views.contiguous(einsum("...i,oij,...j->...o", work))
    return cast(add(result, bias) if bias else result, weight.dtype)


@operator(
    "aten::_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, int[] sumdim, int unroll_dim=1) -> Tensor"
)
def trilinear(*args: Any) -> Tensor:
    """A product of three tensors, each of which lacks the dimensions of its `expand`, summed."""
    tensors, lacking, summed = args[:3], args[3:6], args[6]
    require_same_dtype("trilinear", i1=tensors[0], i2=tensors[1], i3=tensors[2])
    rank, dtype = tensors[0].ndim + len(lacking[0]), tensors[0].dtype
    *inputs, output = (
        sorted({*range(rank)} - {*wrap_dims(dims, rank)}) for dims in (*lacking, summed)
    )
    for place, (tensor, labels) in enumerate(zip(tensors, inputs), 1):
        require_rank("trilinear", f"i{place}", tensor, len(labels))
    work = [cast(tensor, dtype.computed_as) for tensor in tensors]
    return views.contiguous(cast(contract(work, inputs, output), dtype))
