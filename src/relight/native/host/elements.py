"""Single tensor elements in host code.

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
from relight.native.host import number_operators
from relight.native.host.emitter import Emitter, read
from relight.native.host.lists import Lists, position
from relight.native.host.operations import Operation
from relight.native.host.prologue import Prologue
from relight.native.host.values import (
    Boxed,
    Constant,
    Items,
    NoNativeCodeError,
    number,
    of_constant,
)
from relight.native.host.views import Element, SpecialisationError, View, scalar_view
from relight.native.kernels import scalars
from relight.native.kernels.abi import NATIVE_DTYPES, register_type
from relight.native.llvm.builder import F64, I1, I64, Val
from relight.native.runtime import values as blocks
from relight.native.runtime.values import Tag
from relight.ops.registry.custom import RESERVED_NAMESPACES
from relight.ops.registry.matching import operator_of
from relight.ops.registry.table import Operator
from relight.tensor import dtypes
from relight.tensor.core import Array, Number, Storage, Tensor
from relight.tensor.dtypes import BOOL, FLOAT64, INT64, UINT8, WIDEST, Category, DType
from relight.tensor.primitive import TRACER, Primitive, UntraceableError
from relight.tensor.primitives import movement
from relight.tensor.primitives.pointwise import Pointwise
from relight.tensor.updates import Update
from relight.types import structural as types
from relight.types.python import Size
from relight.values.objects import CPU, Device

_NUMBER_DTYPES = {I1: BOOL, I64: INT64, F64: FLOAT64}
# A larger one could overflow a stride.
_MOST_STEP = 1 << 16
_READS = ("item", "Int", "Float", "Bool", "FloatImplicit", "ScalarImplicit", "IntImplicit")

Known = View | Element


def _bound(given: Any, size: Val, lowest: Val, missing: Val) -> Val:
    """Where a slice with a positive step starts or stops."""
    if given is None:
        return missing
    index = given.word if isinstance(given, Boxed) else number(size.function, given)
    found = (
        (index < 0).select(index + size, index).intrinsic("smax", lowest).intrinsic("smin", size)
    )
    return given.has_tag(Tag.INT).select(found, missing) if isinstance(given, Boxed) else found


class Elements:
    """Emits the operators on views and 0-d tensors. It is also the tracer that they run under."""

    def __init__(self, emitter: Emitter, lists: Lists, prologue: Prologue) -> None:
        self._emitter, self._function = emitter, emitter.function
        self._lists, self._prologue = lists, prologue
        # The places of computed elements count down from here, so that none is an address.
        self._last_place = self._function.variable(self._function.word(0))
        self._written: set[Known] = set()
        # Those that control flow passed on by value, which is right only if they never change.
        self.copied: set[Known] = set()
        # Whether something other than this code may write to a tensor.
        self.has_other_writes = False

    def check_copies(self) -> None:
        """Gives up specialising if an element that was passed by value may also be written."""

        def has_view(elements: set[Known]) -> bool:
            return any(isinstance(element, View) for element in elements)

        writes_memory = self.has_other_writes or has_view(self._written)
        if self._written & self.copied or (writes_memory and has_view(self.copied)):
            raise SpecialisationError

    def known(self, value: Any) -> Any:
        """`value` as this code takes it: with views for tensors, and with plain constants."""
        if isinstance(value, Constant) and isinstance(value.value, Tensor):
            origin = self._prologue.fetch(value.value, value.type)[1]
            assert origin
            return self._prologue.view(origin)
        if isinstance(value, Boxed) and value.origin and isinstance(value.origin.sample, Tensor):
            return self._prologue.view(value.origin)
        if isinstance(value, Items):
            return tuple(map(self.known, value))
        return value.value if isinstance(value, Constant) else value

    def computed(self, dtype: DType, value: Val) -> Element:
        place = self._last_place.get() - 1
        self._last_place.set(place)
        return Element(dtype, value, self._function.null, place)

    def content(self, boxed: Boxed, dtype: DType) -> Val:
        """The element of a 0-d tensor that Python has given."""
        self._emitter.refuse_if(boxed.lacks_tag(Tag.TENSOR))
        found_dtype, rank = (read(boxed.address, blocks.Tensor, n) for n in ("dtype", "rank"))
        self._emitter.refuse_if(found_dtype.differs(dtype.code) | rank.differs(0))
        return scalar_view(boxed.address, dtype).get()

    def emit(self, operation: Operation, args: Sequence[Any]) -> Any:
        known = [self.known(arg) for arg in args]
        if operation.name == "aten::size+py::Size" and isinstance(known[0], Known):
            return Items((size for size, _ in known[0].dims), Size)
        if len(operation.nodes) > 1:
            raise NoNativeCodeError
        result = self._compute(operator_of(operation.last), known)
        for arg, view in zip(args, known):
            if result is view and isinstance(view, View):
                return arg
        return of_constant(result) if isinstance(result, (DType, Device)) else result

    def _from_number(self, value: Any, dtype: DType | None = None) -> Element:
        value = number(self._function, value)
        own = _NUMBER_DTYPES[value.type]
        dtype = dtype or own
        if dtype not in NATIVE_DTYPES:
            raise NoNativeCodeError
        converted = scalars.convert(value.splat(1), own, dtype)
        if dtype.category is Category.INTEGER and dtype is not own:
            # Only the Python engine knows if a number that does not fit is cut, wraps or raises.
            restored = scalars.convert(converted, dtype, own).lane(0)
            self._emitter.exits.decline_if(restored.differs(value))
        return self.computed(dtype, converted)

    def to_number(self, element: Known) -> Val:
        return scalars.convert(element.get(), element.dtype, WIDEST[element.dtype.category]).lane(0)

    def _compute(self, operator: Operator, args: Sequence[Any]) -> Any:
        schema, first = operator.schema, args[0] if args else None
        namespace, _, name = schema.name.partition("::")
        if namespace not in RESERVED_NAMESPACES:
            raise NoNativeCodeError
        is_tensor = isinstance(first, Known)
        if is_tensor and (found := self._inspect(schema.full_name, *args)) is not None:
            return found
        if isinstance(first, View) and name in ("tensor_getitem", "tensor_setitem"):
            part = self._indexed(first, args[1])
            return self._assign(part, args[2]) if args[2:] else part
        if any(isinstance(arg, View) and arg.dims for arg in args):
            raise NoNativeCodeError
        if any(isinstance(arg, Boxed) for arg in args):
            raise NoNativeCodeError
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
        if name in ("fill_", "copy_") and isinstance(first, Known) and isinstance(args[1], Val):
            self._store(first, self._from_number(args[1], first.dtype).get())
            return first
        return self._run(operator, args)

    def _from_data(self, data: Any, code: Any, device: Any) -> Element:
        if isinstance(code, Val) or device not in (None, CPU):
            raise NoNativeCodeError
        own = _NUMBER_DTYPES[number(self._function, data).type]
        return self._from_number(data, dtypes.from_code(code, own.category))

    def _select(self, tensor: View, dim: int, index: Any) -> View:
        size, stride = tensor.dims[dim]
        others = [each for d, each in enumerate(tensor.dims) if d != dim % len(tensor.dims)]
        return tensor.part(position(self._emitter.exits, size, index) * stride, others)

    def _slice(self, tensor: View, dim: int, start: Any, end: Any, step: int) -> View:
        dims = list(tensor.dims)
        size, stride = dims[dim]
        first = _bound(start, size, size.like(0), size.like(0))
        count = (_bound(end, size, first, size) - first + (step - 1)) / step
        dims[dim] = count, stride * step
        # An empty view has to lie within its storage too.
        return tensor.part(count.equals(0).select(size.like(0), first * stride), dims)

    def _indexed(self, tensor: View, key: Any) -> View:
        """For a key of ints, and of 0-d tensors that stand for ints."""
        for entry in key if type(key) is tuple and key else [key]:
            if isinstance(entry, Known) and not entry.dims and entry.dtype is not UINT8:
                entry = self.to_number(entry)
            if number(self._function, entry).type != I64 or not tensor.dims:
                raise NoNativeCodeError
            tensor = self._select(tensor, 0, entry)
        return tensor

    def _assign(self, target: View, value: Any) -> None:
        is_tensor = isinstance(value, Known)
        if target.dims or (is_tensor and value.dims):
            raise NoNativeCodeError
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
            case "aten::slice.Tensor" if (
                dim is not None and type(rest[3]) is int and 0 < rest[3] < _MOST_STEP
            ):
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

    def _read(self, name: str, element: Known) -> Val | None:
        value = self.to_number(element)
        if name == "IntImplicit" and element.dtype.category is not Category.INTEGER:
            raise NoNativeCodeError
        conversion = name.removesuffix("Implicit")
        if conversion in ("item", "Scalar"):
            return value
        return number_operators.compute(f"aten::{conversion}", [value], self._emitter.exits)

    def _run(self, operator: Operator, args: Sequence[Any]) -> Any:
        schema = operator.schema
        tensors: dict[Storage, Tensor] = {}

        def prepare(value: Any, name: str) -> Any:
            if isinstance(value, Known):
                return tensors.setdefault(value, Tensor(value, value.dtype, (), ()))
            if isinstance(value, Val) and name in operator.operands:
                cell = self._from_number(value)
                return Number(cell, cell.dtype, (), ())
            if value is None or type(value) in (bool, int, float, str, Device):
                return value
            raise NoNativeCodeError

        if schema.result is not types.TENSOR:
            raise NoNativeCodeError
        prepared = [prepare(value, formal.name) for value, formal in zip(args, schema.arguments)]
        context = contextvars.copy_context()
        context.run(TRACER.set, self)
        try:
            result = context.run(operator.function, *prepared)
        except (UntraceableError, Error, AttributeError) as fault:
            raise_if_from_handler(fault)
            raise NoNativeCodeError from None
        if context.get(TRACER) is not self:
            raise NoNativeCodeError
        # Another tensor on the same element would need an identity of its own.
        if result.ndim or tensors.get(result.storage, result) is not result:
            raise NoNativeCodeError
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
        return Tensor(self.computed(form.dtype, value), form.dtype, (), ())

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
            self._emitter.exits.fail_if(values[1].equals(0).lane(0))
        return lowering(*values)

    def _store(self, element: Known, value: Val) -> None:
        self._written.add(element)
        if isinstance(element, View):
            self._prologue.prepare_write(element)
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

    def measure(self, count: Tensor, is_size: bool) -> int:
        raise UntraceableError("a size depends on a value")


def _element(tensor: Tensor) -> Known:
    assert isinstance(tensor.storage, Known)
    return tensor.storage
