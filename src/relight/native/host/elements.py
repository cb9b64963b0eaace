"""Single tensor elements in scalar code.

Indexing is done here. Arithmetic on 0-d tensors runs the ordinary operators under a tracer that
emits each primitive for one element, so promotion and rounding are theirs. An element is a vector
of one lane, so that the kernels' lowerings serve.
"""

from __future__ import annotations

import contextvars
import math
from collections.abc import Sequence
from typing import Any

from relight.errors import Error, raise_if_from_handler
from relight.native.host import number_operators, undo
from relight.native.host.list_operators import forward_bounds
from relight.native.host.lists import Lists
from relight.native.host.values import NotScalarError, number
from relight.native.kernels import scalars
from relight.native.kernels.abi import (
    NATIVE_DTYPES,
    from_stored,
    register_type,
    stored_type,
    to_stored,
)
from relight.native.llvm.builder import F64, I1, I8, I64, AliasSet, Function, Val, Variable
from relight.ops.registry.custom import RESERVED_NAMESPACES
from relight.ops.registry.table import Operator
from relight.tensor import dtypes
from relight.tensor.core import Array, Number, Storage, Tensor
from relight.tensor.dtypes import BOOL, FLOAT64, INT64, UINT8, WIDEST, Category, DType
from relight.tensor.primitive import TRACER, Primitive, UntraceableError
from relight.tensor.primitives import movement
from relight.tensor.primitives.pointwise import Pointwise
from relight.tensor.updates import Update
from relight.types import structural as types
from relight.values.objects import CPU, Device

# The identity of a 0-d tensor: an input's number, this for a view into an input, or below it.
VIEW_IDENTITY = -1

_NUMBER_DTYPES = {I1: BOOL, I64: INT64, F64: FLOAT64}
_READS = ("item", "Int", "Float", "Bool", "FloatImplicit", "ScalarImplicit", "IntImplicit")


class View(Storage):
    """All or part of an input tensor. Each of `dims` is a size and a stride in bytes."""

    is_conjugate = False

    def __init__(
        self,
        dtype: DType,
        source: int,
        address: Val,
        dims: Sequence[tuple[Val, Val]],
        identity: int,
    ) -> None:
        self.dtype = dtype
        self.source = source
        self.address = address
        self.dims = dims
        self.identity = address.function.constant(I64, identity)
        self.is_whole = identity != VIEW_IDENTITY

    def get(self) -> Val:
        value = self.address.load(stored_type(self.dtype, 1), AliasSet.TENSORS)
        return from_stored(value, self.dtype)

    def set(self, value: Val) -> None:
        self.address.store(to_stored(value, self.dtype), AliasSet.TENSORS)


class Cell(Storage):
    """A 0-d tensor that the code has computed."""

    dims: Sequence[tuple[Val, Val]] = ()
    is_conjugate = False

    def __init__(self, dtype: DType, value: Val, identity: Val) -> None:
        self.dtype = dtype
        self.identity = identity
        self._variable: Variable = value.function.variable(value)
        self.get, self.set = self._variable.get, self._variable.set


Element = View | Cell


class Elements:
    """Also the tracer under which operators run."""

    def __init__(self, function: Function, lists: Lists) -> None:
        self._function = function
        self._lists = lists
        self._last_identity = function.variable(function.constant(I64, VIEW_IDENTITY))
        self.written: set[Element] = set()
        # Those that control flow passed on by value, which is right only if they never change.
        self.copied: set[Element] = set()

    def check_copies(self) -> None:
        def has_view(elements: set[Element]) -> bool:
            return any(isinstance(element, View) for element in elements)

        if self.written & self.copied or (has_view(self.written) and has_view(self.copied)):
            raise NotScalarError("it writes to a 0-d tensor that a branch or a loop chooses")

    def _cell(self, dtype: DType, value: Val) -> Cell:
        identity = self._last_identity.get() - 1
        self._last_identity.set(identity)
        return Cell(dtype, value, identity)

    def _from_number(self, value: Any, dtype: DType | None = None) -> Cell:
        value = number(self._function, value)
        own = _NUMBER_DTYPES[value.type]
        dtype = dtype or own
        if dtype not in NATIVE_DTYPES:
            raise NotScalarError(f"it makes a {dtype} tensor of a {own} number")
        converted = scalars.convert(value.splat(1), own, dtype)
        if dtype.category is Category.INTEGER:
            # Only the Python engine knows if a number that does not fit is cut, wraps or raises.
            self._lists.give_up_if(scalars.convert(converted, dtype, own).lane(0).differs(value))
        return self._cell(dtype, converted)

    def to_number(self, element: Element) -> Val:
        return scalars.convert(element.get(), element.dtype, WIDEST[element.dtype.category]).lane(0)

    def compute(self, operator: Operator, args: Sequence[Any]) -> Any:
        schema, first = operator.schema, args[0] if args else None
        namespace, _, name = schema.name.partition("::")
        if namespace not in RESERVED_NAMESPACES:
            raise NotScalarError(f"`{schema.name}` is Python code")
        is_tensor = isinstance(first, (View, Cell))
        if is_tensor and (found := self._inspect(schema.full_name, *args)) is not None:
            return found
        if isinstance(first, View) and name in ("tensor_getitem", "tensor_setitem"):
            part = self._indexed(first, args[1])
            return self._assign(part, args[2]) if args[2:] else part
        if any(isinstance(arg, View) and arg.dims for arg in args):
            raise NotScalarError(f"`{schema.name}` works on whole tensors")
        if is_tensor and name in _READS:
            return self._read(name, *args)
        if schema.name == "py::tensor":
            return self._from_data(*args)
        if name == "NumToTensor":
            return self._from_number(first)
        if (
            schema.name == "aten::tensor"
            and not isinstance(args[1], Val)
            and args[2] in (None, CPU)
            and args[3] is False
        ):
            value = number(self._function, first)
            own = dtypes.default_of(_NUMBER_DTYPES[value.type].category)
            if own.is_floating:  # `aten::tensor` rounds it, whatever the dtype.
                value = self.to_number(self._from_number(value, own))
            return self._from_number(value, dtypes.from_code(args[1], own))
        if (
            name in ("fill_", "copy_")
            and isinstance(first, (View, Cell))
            and isinstance(args[1], Val)
        ):
            self._store(first, self._from_number(args[1], first.dtype).get())
            return first
        return self._run(operator, args)

    def _from_data(self, data: Any, code: Any, device: Any) -> Cell:
        if isinstance(code, Val) or device not in (None, CPU):
            raise NotScalarError("it makes a tensor whose dtype or device is not constant")
        own = _NUMBER_DTYPES[number(self._function, data).type]
        return self._from_number(data, dtypes.from_code(code, own.category))

    def _select(self, tensor: View, dim: int, index: Any) -> View:
        size, stride = tensor.dims[dim]
        address = tensor.address.at(I8, self._lists.position(size, index) * stride)
        others = [each for d, each in enumerate(tensor.dims) if d != dim % len(tensor.dims)]
        return View(tensor.dtype, tensor.source, address, others, VIEW_IDENTITY)

    def _slice(self, tensor: View, dim: int, start: Any, end: Any, step: int) -> View:
        dims = list(tensor.dims)
        size, stride = dims[dim]
        first, stop = forward_bounds(size, start, end)
        dims[dim] = (stop - first + (step - 1)) / step, stride * step
        address = tensor.address.at(I8, first * stride)
        return View(tensor.dtype, tensor.source, address, dims, VIEW_IDENTITY)

    def _indexed(self, tensor: View, key: Any) -> View:
        """For a key of ints, and of 0-d tensors that stand for ints."""
        for entry in key if type(key) is tuple and key else [key]:
            if isinstance(entry, (View, Cell)) and not entry.dims and entry.dtype is not UINT8:
                entry = self.to_number(entry)
            if number(self._function, entry).type != I64 or not tensor.dims:
                raise NotScalarError("it indexes a tensor by more than an int for each dimension")
            tensor = self._select(tensor, 0, entry)
        return tensor

    def _assign(self, target: View, value: Any) -> None:
        is_tensor = isinstance(value, (View, Cell))
        if target.dims or (is_tensor and value.dims):
            raise NotScalarError("it assigns to more than one element at once")
        source = value if is_tensor else self._from_number(value, target.dtype)
        self._store(target, scalars.convert(source.get(), source.dtype, target.dtype))

    def _inspect(self, name: str, tensor: Any, *rest: Any) -> Any:
        dims = tensor.dims
        dim = (
            rest[0] if rest and type(rest[0]) is int and -len(dims) <= rest[0] < len(dims) else None
        )
        match name:
            case "aten::select.int" if dim is not None:
                return self._select(tensor, dim, rest[1])
            case "aten::slice.Tensor" if dim is not None and type(rest[3]) is int and rest[3] > 0:
                return self._slice(tensor, dim, *rest[1:])
            case "aten::size.int" if dim is not None:
                return dims[dim][0]
            case "aten::len.Tensor" if dims:
                return dims[0][0]
            case "aten::size":
                return self._lists.of(types.INT, [size for size, _ in dims])
            case "aten::numel":
                return math.prod((size for size, _ in dims), start=number(self._function, 1))
            case "aten::dim":
                return len(dims)
            case "prim::dtype":
                return tensor.dtype.code
            case "py::dtype":
                return tensor.dtype
            case "prim::device":
                return CPU
        return None

    def _read(self, name: str, element: Element) -> Val | None:
        value = self.to_number(element)
        if name == "IntImplicit" and element.dtype.category is not Category.INTEGER:
            raise NotScalarError(f"it takes a {element.dtype} tensor for an int")
        conversion = name.removesuffix("Implicit")
        if conversion in ("item", "Scalar"):
            return value
        return number_operators.compute(f"aten::{conversion}", [value], self._lists.give_up_if)

    def _run(self, operator: Operator, args: Sequence[Any]) -> Any:
        schema = operator.schema
        tensors: dict[Storage, Tensor] = {}

        def prepare(value: Any, name: str) -> Any:
            if isinstance(value, (View, Cell)):
                return tensors.setdefault(value, Tensor(value, value.dtype, (), ()))
            if isinstance(value, Val) and name in operator.operands:
                cell = self._from_number(value)
                return Number(cell, cell.dtype, (), ())
            if value is None or type(value) in (bool, int, float, str, Device):
                return value
            raise NotScalarError(f"`{schema.name}` needs its `{name}` to be constant")

        if schema.result is not types.TENSOR:
            raise NotScalarError(f"`{schema.full_name}` has no scalar code")
        prepared = [prepare(value, formal.name) for value, formal in zip(args, schema.arguments)]
        context = contextvars.copy_context()
        context.run(TRACER.set, self)
        try:
            result = context.run(operator.function, *prepared)
        except (UntraceableError, Error, AttributeError) as fault:
            raise_if_from_handler(fault)
            raise NotScalarError(f"`{schema.name}` has no scalar code here: {fault}") from None
        if context.get(TRACER) is not self:
            raise NotScalarError(f"`{schema.name}` starts to track gradients")
        # Another tensor on the same element would need an identity of its own.
        if result.ndim or tensors.get(result.storage, result) is not result:
            raise NotScalarError(f"`{schema.name}` makes a view or a whole tensor")
        return result.storage

    def apply(self, primitive: Primitive, args: tuple[Any, ...]) -> Tensor:
        form = primitive.rule(*args)
        if form.sizes or form.dtype not in NATIVE_DTYPES:
            raise UntraceableError(f"it makes a {form.dtype} tensor of shape {list(form.sizes)}")
        if primitive is movement.full:
            value = self._function.constant(register_type(form.dtype, 1), args[1])
        elif primitive is movement.convert:
            value = scalars.convert(_element(args[0]).get(), args[0].dtype, form.dtype)
        else:
            value = self._pointwise(primitive, args)
        return Tensor(self._cell(form.dtype, value), form.dtype, (), ())

    def _pointwise(self, primitive: Primitive, args: tuple[Any, ...]) -> Val:
        dtype = next((arg.dtype for arg in reversed(args) if isinstance(arg, Tensor)), BOOL)
        lowering = isinstance(primitive, Pointwise) and scalars.lowering(primitive, dtype)
        if not lowering:
            raise UntraceableError(f"`{primitive}` has no lowering")
        type_ = register_type(dtype, 1)
        values = [
            _element(a).get() if isinstance(a, Tensor) else self._function.constant(type_, a)
            for a in args
        ]
        if primitive in scalars.INTEGER_DIVISIONS and not dtype.is_floating:
            self._lists.give_up_if(values[1].equals(0).lane(0))
        return lowering(*values)

    def _store(self, element: Element, value: Val) -> None:
        self.written.add(element)
        if isinstance(element, View):
            undo.save(self._lists, element.address, element.dtype.size)
        element.set(value)

    def write(self, target: Tensor, source: Tensor) -> None:
        self._store(_element(target), _element(source).get())

    def write_part(self, target: Tensor, update: Update) -> None:
        update.store()

    def put(self, *operands: object) -> None:
        raise UntraceableError("it writes by index")

    def write_where(self, target: Tensor, mask: Tensor, values: Tensor) -> None:
        with self._function.when(_element(mask).get().lane(0)):
            self.write(target, values)

    def read(self, tensor: Tensor) -> Array:
        raise UntraceableError("its course depends on a value")


def _element(tensor: Tensor) -> Element:
    assert isinstance(tensor.storage, (View, Cell))
    return tensor.storage
