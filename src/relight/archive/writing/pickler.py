"""Writes values in the subset of pickle that libtorch reads."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Protocol

import numpy as np

from relight.archive.writing.packed import packed_state
from relight.errors import SaveError, an
from relight.tensor import dtypes, quantization
from relight.tensor.core import Storage, Tensor
from relight.tensor.dtypes import DType
from relight.tensor.layout import extent
from relight.tensor.lazy_views import origin_of
from relight.tensor.opaque import Opaque
from relight.tensor.primitives.movement import literal
from relight.tensor.sparse import CSC, Sparse
from relight.types.nominal import ClassType
from relight.types.structural import ANY, DictType, ListType, TupleType, Type
from relight.values.capsules import CustomClass, PackedClass
from relight.values.objects import UNINITIALIZED, Device, EnumMember, Object, to_bytes
from relight.values.source_form import exact_type

_SINGLETONS = {None: b"N", True: b"\x88", False: b"\x89"}


class Spelling(Protocol):
    """What a pickle has to agree on with the archive's code."""

    def type_text(self, type_: Type) -> str: ...

    def saved_value(self, value: Any, type_: Type) -> tuple[Any, Type]:
        """The value and type that stand in the archive for an attribute's."""

    def added_attributes(self, class_: ClassType) -> dict[str, tuple[Any, Type]]:
        """Those that its instances have only in the archive."""


class Pickler:
    """Makes one pickle. Containers do not know their types, so each comes with a declared one.

    With `of_constants`, no tensor requires grad, since PyTorch refuses a constant that does.
    """

    def __init__(self, spelling: Spelling, of_constants: bool = False) -> None:
        self.storages: dict[Storage, DType] = {}
        self._of_constants = of_constants
        self._spelling = spelling
        self._data = bytearray(b"\x80\x02")
        # Each keeps its value, since a state from `__getstate__` would otherwise give up its id.
        self._memo: dict[Hashable, tuple[int, Any]] = {}
        self._open: set[Hashable] = set()

    def pickle(self, value: Any, type_: Type = ANY) -> bytes:
        self._value(value, type_)
        self._memo.clear()  # Its writers lead back here, and that circle would hold the tensors.
        return bytes(self._data) + b"."

    def records(self, name: str, value: Any, type_: Type) -> dict[str, bytes | memoryview]:
        """`name`.pkl, and its tensor data in the folder `name`."""
        pickled = self.pickle(value, type_)
        contents = (storage.data.reshape(-1).view(np.uint8).data for storage in self.storages)
        tensors = {f"{name}/{key}": data for key, data in enumerate(contents)}
        return {**tensors, f"{name}.pkl": pickled}

    def _once(self, key: Hashable, value: Any, write: Callable[[], None]) -> None:
        if key in self._memo:
            self._data += b"j" + struct.pack("<I", self._memo[key][0])
            return
        if key in self._open:
            raise SaveError("an archive cannot hold a value that contains itself")
        self._open.add(key)
        write()
        self._open.remove(key)
        self._data += b"r" + struct.pack("<I", len(self._memo))
        self._memo[key] = len(self._memo), value

    def _value(self, value: Any, declared: Type = ANY) -> None:
        match value:
            case None | bool():
                self._data += _SINGLETONS[value]
            case int() if -(1 << 31) <= value < 1 << 31:
                self._data += b"J" + struct.pack("<i", value)
            case int():
                self._data += b"\x8a\x08" + struct.pack("<q", value)
            case float():
                self._data += b"G" + struct.pack(">d", value)
            case str():
                self._once(value, None, lambda: self._string(to_bytes(value)))
            case complex():
                self._call("builtins.complex", value.real, value.imag)
            case Device():
                self._call("torch.device", str(value))
            case EnumMember():
                self._global(self._spelling.type_text(value.type))
                self._value(value.value)
                self._data += b"R"
            case _Writer():
                value.write()
            case Tensor():
                self._once(id(value), value, lambda: self._tensor(value))
            case Object():
                self._once(id(value), value, lambda: self._object(value))
            case tuple() if declared is ANY:
                self._once(id(value), value, lambda: self._tuple((item, ANY) for item in value))
            case tuple() | list() | dict():
                type_ = exact_type(value, declared)
                self._once((id(value), type_), value, lambda: self._container(value, type_))
            case _:
                raise SaveError(f"an archive cannot hold {an(type(value).__name__)}")

    def _string(self, text: bytes) -> None:
        self._data += b"X" + struct.pack("<I", len(text)) + text

    def _global(self, qualified: str) -> None:
        module, _, name = qualified.rpartition(".")
        self._once((qualified,), None, lambda: self._data.extend(f"c{module}\n{name}\n".encode()))

    def _marked(self, items: Iterable[tuple[Any, Type]], closing: bytes) -> None:
        self._data += b"("
        for item, type_ in items:
            self._value(item, type_)
        self._data += closing

    def _tuple(self, items: Iterable[tuple[Any, Type]]) -> None:
        self._marked(items, b"t")

    def _call(self, function: str, *args: Any) -> None:
        self._global(function)
        self._tuple((each, ANY) for each in args)
        self._data += b"R"

    def _container(self, value: Any, type_: Type) -> None:
        def contents() -> None:
            if isinstance(type_, ListType):
                self._data += b"]"
                self._marked(((item, type_.element) for item in value), b"e")
            else:
                self._data += b"}"
                pairs = (zip(entry, type_.parts) for entry in value.items())
                self._marked((part for pair in pairs for part in pair), b"u")

        if isinstance(type_, TupleType):
            self._tuple(zip(value, type_.parts))
        else:
            assert isinstance(type_, (ListType, DictType))
            tag = self._spelling.type_text(type_)
            self._call("torch.jit._pickle.restore_type_tag", _Writer(contents), tag)

    def _object(self, target: Object) -> None:
        class_ = target.type.saved_as
        if class_.lack:
            raise SaveError(f"relight does not support {class_.lack}")
        self._global(self._spelling.type_text(class_))
        self._data += b")\x81"
        if isinstance(class_, PackedClass):
            self._value(*packed_state(class_, target))
        elif {"__getstate__", "__setstate__"} <= class_.methods.keys():
            save = class_.methods["__getstate__"]
            self._value(*self._spelling.saved_value(save.run(target), save.schema.result))
        elif isinstance(class_, CustomClass):
            raise SaveError(
                f"{an(class_.registered_name)} can be saved only if its class defines both "
                "`__getstate__` and `__setstate__`"
            )
        else:
            self._data += b"}"
            self._marked(self._attributes(target, class_), b"u")
        self._data += b"b"

    def _attributes(self, target: Object, class_: ClassType) -> Iterable[tuple[Any, Type]]:
        for name in class_.slots:
            value = target[name]
            if value is UNINITIALIZED:
                raise SaveError(f"the attribute `{name}` of {class_.short_name} has no value")
            yield name, ANY
            yield self._spelling.saved_value(value, class_.attribute_type(name))
        for name, added in self._spelling.added_attributes(class_).items():
            yield name, ANY
            yield self._spelling.saved_value(*added)

    def _tensor(self, tensor: Tensor) -> None:
        dtype, requires_grad = tensor.dtype, tensor.marks.requires_grad and not self._of_constants
        hooks = _Writer(lambda: self._call("collections.OrderedDict"))
        if isinstance(tensor, Sparse):
            if tensor.layout == CSC:
                raise SaveError("an archive cannot hold a sparse CSC tensor; call `to_sparse_csr`")
            form = tensor.layout, tensor.sizes, requires_grad
            self._call(
                "torch._utils._rebuild_sparse_tensor", *form, *tensor.detached().parts, hooks
            )
            return
        if isinstance(tensor, Opaque):
            storage, flags, layout = tensor.parts[0].storage, tensor.flags, tensor.layout
        else:
            storage, flags = origin_of(tensor.storage)
            layout = tensor.offset, tensor.sizes, tensor.strides
        held = _Writer(lambda: self._storage(storage, tensor))
        if isinstance(dtype, quantization.Quantized):
            rest = self._quantizer(dtype), requires_grad, hooks
            self._call("torch._utils._rebuild_qtensor", held, *layout, *rest)
        else:
            lazy = [dict.fromkeys(flags, True)] if flags else []
            self._call(
                "torch._utils._rebuild_tensor_v2", held, *layout, requires_grad, hooks, *lazy
            )

    def _quantizer(self, dtype: quantization.Quantized) -> tuple[Any, ...]:
        def scheme(name: str) -> _Writer:
            return _Writer(lambda: self._global(f"torch.{name}"))

        if isinstance(dtype, quantization.PerTensor):
            return scheme("per_tensor_affine"), dtype.scale, dtype.zero_point
        assert isinstance(dtype, quantization.PerChannel)
        suffix = "_float_qparams" if dtype.zero_points.dtype.kind == "f" else ""
        parts = (
            literal(a, dtypes.BY_NAME[a.dtype.name]) for a in (dtype.scales, dtype.zero_points)
        )
        return scheme(f"per_channel_affine{suffix}"), *parts, dtype.axis

    def _storage(self, storage: Storage, tensor: Tensor) -> None:
        dtype = tensor.dtype
        device, count = "cpu", storage.count(dtype)
        if isinstance(tensor, Opaque) and tensor.is_meta:
            # It has no bytes to share, and each view needs a storage that is long enough.
            (offset, sizes, strides), storage = tensor.layout, Storage(storage.data)
            device, count = "meta", offset + extent(sizes, strides)
        key = str(len(self.storages))
        if (other := self.storages.setdefault(storage, dtype)).title != dtype.title:
            raise SaveError(f"an archive cannot hold one storage as both {other} and {dtype}")

        def write() -> None:
            kind = _Writer(lambda: self._global(f"torch.{dtype.title}Storage"))
            self._value(("storage", kind, key, device, count))
            self._data += b"Q"

        self._once(id(storage), storage, write)


class _Writer:
    """Stands among values for a part of the pickle that is none."""

    def __init__(self, write: Callable[[], None]) -> None:
        self.write = write
