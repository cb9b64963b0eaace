"""Reads a program's tensors: raw bytes that JSON describes, or a `torch.save` within the file."""

from __future__ import annotations

from typing import Any, NoReturn

from relight.archive.allowance import take
from relight.archive.container import Container
from relight.archive.exported.documents import decoding, exactly, read_json
from relight.archive.exported.graphs import STRIDED, dtype_name
from relight.archive.objects import read_array, read_objects
from relight.archive.tensors import OpaqueStorage, TypedStorage, rebuild_tensor
from relight.errors import ArchiveError, UnsupportedError
from relight.tensor import dtypes
from relight.tensor.core import Storage, Tensor
from relight.tensor.dtypes import DType
from relight.tensor.opaque import FOREIGN_DTYPES, Opaque

_TENSOR_BYTES = 1000
_DTYPES = {dtype.name: dtype for dtype in (*dtypes.ALL, *FOREIGN_DTYPES)}


class Weights:
    """Each record is read once, so views still share memory, and tied weights are one tensor."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._storages: dict[str, TypedStorage | OpaqueStorage] = {}
        self._tensors: dict[object, Tensor] = {}
        self._pickled: dict[str, Any] = {}

    def read(self, record: str) -> dict[str, Tensor]:
        """The tensors that `record` holds or describes, by their dotted names."""
        with decoding(record):
            if not record.endswith(".json"):
                found = self._unpickled(record) if self._container.size(record) else {}
                return {exactly(str, k): _as_tensor(v) for k, v in found.items()}
            folder = record[: record.index("/", len("data/")) + 1]
            entries = read_json(self._container, record)["config"].items()
            return {exactly(str, name): self._tensor(name, folder, each) for name, each in entries}

    def _tensor(self, name: str, folder: str, entry: Any) -> Tensor:
        take(_TENSOR_BYTES)
        record, meta = folder + exactly(str, entry["path_name"]), entry["tensor_meta"]
        if entry["use_pickle"]:
            if meta is None:
                raise UnsupportedError(
                    f"`{name}`, an object of a custom class in an exported program"
                )
            return _as_tensor(self._unpickled(record))
        if meta["layout"] != STRIDED:
            raise UnsupportedError(f"`{name}`, a tensor that is not strided")
        if not (dtype := _DTYPES.get(dtype_name(meta["dtype"]))):
            raise UnsupportedError(f"the dtype {dtype_name(meta['dtype'])} of `{name}`")
        sizes, strides = ([each["as_int"] for each in meta[key]] for key in ("sizes", "strides"))
        if not self._container.size(record) and 0 not in sizes:
            raise ArchiveError(f"it has no values for `{name}`, which was a fake or a meta tensor")
        offset, is_trained = meta["storage_offset"]["as_int"], meta["requires_grad"]
        tensor = rebuild_tensor(self._storage(record, dtype), offset, sizes, strides, is_trained)
        if isinstance(tensor, Opaque):
            tensor.name = name
        layout = record, offset, *sizes, *strides, bool(is_trained)
        return self._tensors.setdefault(layout, tensor)

    def _storage(self, record: str, dtype: DType) -> TypedStorage | OpaqueStorage:
        if record not in self._storages:
            stored = dtypes.UINT8 if dtype in FOREIGN_DTYPES else dtype
            count = self._container.size(record) // stored.size
            storage = Storage(read_array(self._container, record, stored, count))
            self._storages[record] = (
                TypedStorage(storage, dtype)
                if stored is dtype
                else OpaqueStorage(storage, dtype, False)
            )
        if self._storages[record].dtype is not dtype:
            raise UnsupportedError("one storage as two dtypes")
        return self._storages[record]

    def _unpickled(self, record: str) -> Any:
        def refuse(name: str) -> NoReturn:
            raise UnsupportedError(f"an object of `{name}` in an exported program")

        if record not in self._pickled:
            self._pickled[record] = read_objects(self._container.checkpoint(record), "data", refuse)
        return self._pickled[record]


def _as_tensor(value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{type(value).__name__} stands where a tensor belongs")
    return value
