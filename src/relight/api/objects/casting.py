"""`to`, `half` and their kin, which convert a module's parameters and buffers in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from relight.api.objects import hierarchy
from relight.api.objects.overriding import overridable
from relight.errors import program_error, unsupported
from relight.interpreter.engine import as_program
from relight.ops.tensors.conversion import to
from relight.tensor import dtypes
from relight.tensor.composite import Composite
from relight.tensor.core import UNMARKED, Tensor, adopt
from relight.tensor.dtypes import DType
from relight.tensor.interop import is_torch_tensor, read_only
from relight.tensor.layout import FORMAT_NAMES
from relight.tensor.opaque import Opaque
from relight.tensor.sparse import Sparse
from relight.tensor.weights import notify
from relight.values.objects import Object
from relight.values.traversal import reachable

_BY_TENSOR_CLASS = {f"torch.{dtype.title}Tensor": dtype for dtype in dtypes.ALL}


@overridable
class Casting:
    """Each method converts the submodules too, and returns the module."""

    __slots__ = ()
    _relight_object: Object
    _relight_model: Any

    def to(
        self,
        device: object = None,
        dtype: object = None,
        non_blocking: bool = False,
        *,
        tensor: object = None,
        memory_format: object = None,
    ) -> Self:
        """Takes a device, a dtype, both, or a tensor that has both. Only the CPU will do.

        A dtype is PyTorch's or NumPy's. Integer tensors keep theirs.
        """
        first = device if tensor is None else tensor
        if isinstance(first, np.ndarray) or _torch_class(first) == "Tensor":
            device, dtype = getattr(first, "device", None), getattr(first, "dtype", None)
        elif _is_dtype(first):
            # The second argument is then `non_blocking`.
            device, dtype = None, first
        _require_cpu(device)
        target = None if dtype is None else _dtype_named(dtype)
        if target and not target.is_inexact:
            message = f"`to` of a module takes a floating or complex dtype, not {target}"
            raise program_error(TypeError, message)
        layout = None if memory_format is None else _format_code(memory_format)

        def convert(each: Tensor) -> Tensor:
            code = target.code if target and each.dtype.is_inexact else None
            return to(each, code, memory_format=layout if each.ndim in (4, 5) else None)

        return self._relight_convert(convert)

    def cpu(self) -> Self:
        return self

    def cuda(self, device: object = None) -> Self:
        """Refused: `relight.to_torch` gives a module that can move."""
        return Casting.to(self, "cuda")

    def half(self) -> Self:
        """Converts the floating parameters and buffers to float16."""
        return self._relight_convert_floating(dtypes.FLOAT16)

    def bfloat16(self) -> Self:
        """Converts the floating parameters and buffers to bfloat16."""
        return self._relight_convert_floating(dtypes.BFLOAT16)

    def float(self) -> Self:
        """Converts the floating parameters and buffers to float32."""
        return self._relight_convert_floating(dtypes.FLOAT32)

    def double(self) -> Self:
        """Converts the floating parameters and buffers to float64."""
        return self._relight_convert_floating(dtypes.FLOAT64)

    def type(self, dst_type: object) -> Self:
        """Converts all the parameters and buffers, the integer ones too.

        It takes a dtype, a class such as `torch.FloatTensor`, or the name of that class.
        """
        if _torch_class(dst_type) == "tensortype":
            dst_type = repr(dst_type).split("'")[1]
        if isinstance(dst_type, str) and dst_type.startswith("torch.cuda."):
            _require_cpu("cuda")
        named = _BY_TENSOR_CLASS.get(dst_type) if isinstance(dst_type, str) else None
        code = (named or _dtype_named(dst_type)).code
        return self._relight_convert(lambda each: to(each, code))

    def _relight_convert_floating(self, dtype: DType) -> Self:
        return self._relight_convert(
            lambda each: to(each, dtype.code) if each.dtype.is_floating else each
        )

    def _relight_convert(self, convert: Callable[[Tensor], Tensor]) -> Self:
        with self._relight_model.exclusive():
            as_program(_convert_all, self._relight_object, convert)
        return self


def _torch_class(value: object) -> str | None:
    """The name of the value's class, if that is one of PyTorch's."""
    if is_torch_tensor(value):
        return "Tensor"
    return type(value).__name__ if type(value).__module__ == "torch" else None


def _is_dtype(value: object) -> bool:
    return isinstance(value, (np.dtype, type)) or _torch_class(value) == "dtype"


def _dtype_named(given: Any) -> DType:
    if _torch_class(given) == "dtype":
        name = str(given).removeprefix("torch.")
    elif _is_dtype(given):
        name = np.dtype(given).name
    else:
        raise program_error(TypeError, f"{given!r} is not a dtype of PyTorch's or NumPy's")
    if name not in dtypes.BY_NAME:
        raise unsupported(f"converting a module to {name}")
    return dtypes.BY_NAME[name]


def _format_code(given: object) -> int:
    if _torch_class(given) != "memory_format":
        raise program_error(TypeError, f"{given!r} is not one of PyTorch's memory formats")
    return FORMAT_NAMES.index(str(given).removeprefix("torch."))


def _require_cpu(device: object) -> None:
    if device is not None and str(device).partition(":")[0] != "cpu":
        raise unsupported(f"`to({device})` of a module; `relight.to_torch` gives one that does")


def _convert_all(root: Object, convert: Callable[[Tensor], Tensor]) -> None:
    """Converts all before it changes any, so that an error leaves the module as it was.

    As in PyTorch, a parameter stays the same tensor, so all that hold it follow: a layer that it
    is tied to, or an LSTM's list of its weights. A buffer is replaced in its own attribute alone.
    """
    parameters: dict[Tensor, Tensor] = {}
    buffers: list[tuple[Object, str, Tensor]] = []
    for module in dict.fromkeys(module for _, module in hierarchy.modules(root)):
        for name, tensor in hierarchy.tensors(module, module.type.parameters):
            if isinstance(tensor, Composite):
                buffers.append((module, name, _converted_composite(tensor, convert)))
                continue
            for each in filter(None, (tensor, tensor.marks.grad)):
                if each not in parameters:
                    parameters[each] = convert(each)
            if tensor.marks.requires_grad and not parameters[tensor].dtype.is_inexact:
                message = f"`{name}` requires grad, so it cannot become {parameters[tensor].dtype}"
                raise program_error(RuntimeError, message)
        for name, tensor in hierarchy.tensors(module, module.type.all_buffers):
            new = _converted_composite(tensor, convert) if isinstance(tensor, Composite) else None
            buffers.append((module, name, new or convert(tensor)))
    for module, name, new in buffers:
        if new is not (old := module[name]):
            if all(each.storage.is_fixed for each in reachable(old)):
                new.fix()
            module.replace_constant(module.type.slots[name], new)
    for tensor, new in parameters.items():
        if new is not tensor:
            _replace_data(tensor, new)


def _converted_composite(tensor: Composite, convert: Callable[[Tensor], Tensor]) -> Tensor:
    if isinstance(tensor, Sparse):
        values = convert(tensor.values)
        dtype, parts = values.dtype, (*tensor.parts[:-1], values)
    elif isinstance(tensor, Opaque) and tensor.is_meta and tensor.dtype in dtypes.ALL:
        dtype, parts = convert(adopt([], tensor.dtype)).dtype, tensor.parts
    elif tensor.dtype.name.startswith("float8") and _sets_floating_dtype(convert):
        result = convert(adopt(read_only(tensor).astype(np.float32, order="C"), dtypes.FLOAT32))
        result.mark(tensor.marks._replace(grad=None) if result.dtype.is_inexact else UNMARKED)
        return result
    else:
        return convert(tensor)
    if dtype is tensor.dtype:
        return tensor
    result = tensor.with_parts(parts)
    result.dtype = dtype
    result.mark(tensor.marks._replace(grad=None) if dtype.is_inexact else UNMARKED)
    return result


def _sets_floating_dtype(convert: Callable[[Tensor], Tensor]) -> bool:
    narrow, wide = (convert(adopt([], each)).dtype for each in (dtypes.FLOAT32, dtypes.FLOAT64))
    return narrow is wide


def _replace_data(tensor: Tensor, new: Tensor) -> None:
    """The old memory stays as it is, since copies of the module and the caller may be on it."""
    old = tensor.storage
    tensor.known_storage, tensor.known_array = new.storage, None
    tensor.dtype, tensor.strides, tensor.offset = new.dtype, new.strides, new.offset
    if old.watchers is not None:
        notify(old.watchers, old)
        tensor.fix()
