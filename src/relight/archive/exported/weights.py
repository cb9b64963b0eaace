"""Reads a program's tensors: raw bytes that JSON describes, or a `torch.save` within the file."""

from __future__ import annotations

from typing import Any, NoReturn

from relight.archive.allowance import take
from relight.archive.container import Container
from relight.archive.exported.documents import decoding, exactly, read_json
from relight.archive.exported.graphs import STRIDED, dtype_name
from relight.archive.objects import read_array, read_objects
from relight.archive.tensors import TypedStorage, rebuild_tensor
from relight.errors import ArchiveError, UnsupportedError
from relight.tensor import dtypes
from relight.tensor.core import Storage, Tensor

_TENSOR_BYTES = 1000


class Weights:
    """Each record is read once, so views still share memory, and tied weights are one tensor."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._storages: dict[str, TypedStorage] = {}
        self._tensors: dict[object, Tensor] = {}
        self._pickled: dict[str, Any] = {}

    def read(self, record: str) -> dict[str, Tensor]:
        """The tensors that `record` holds or describes, by their dotted names."""
        with decoding(record):
            if not record.endswith(".json"):
                found = self._unpickled(record) if self._container.size(record) else {}
                return {exactly(str, k): exactly(Tensor, v) for k, v in found.items()}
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
            return exactly(Tensor, self._unpickled(record))
        if meta["layout"] != STRIDED:
            raise UnsupportedError(f"`{name}`, a tensor that is not strided")
        if not (dtype := dtypes.BY_NAME.get(dtype_name(meta["dtype"]))):
            raise UnsupportedError(f"the dtype {dtype_name(meta['dtype'])} of `{name}`")
        sizes, strides = ([each["as_int"] for each in meta[key]] for key in ("sizes", "strides"))
        count = self._container.size(record) // dtype.size
        if not count and 0 not in sizes:
            raise ArchiveError(f"it has no values for `{name}`, which was a fake or a meta tensor")
        if record not in self._storages:
            array = read_array(self._container, record, dtype, count)
            self._storages[record] = TypedStorage(Storage(array), dtype)
        if self._storages[record].dtype is not dtype:
            raise UnsupportedError("one storage as two dtypes")
        offset, is_trained = meta["storage_offset"]["as_int"], meta["requires_grad"]
        tensor = rebuild_tensor(self._storages[record], offset, sizes, strides, is_trained)
        layout = record, offset, tensor.sizes, tensor.strides, bool(is_trained)
        return self._tensors.setdefault(layout, tensor)

    def _unpickled(self, record: str) -> Any:
        def refuse(name: str) -> NoReturn:
            raise UnsupportedError(f"an object of `{name}` in an exported program")

        if record not in self._pickled:
            self._pickled[record] = read_objects(self._container.checkpoint(record), "data", refuse)
        return self._pickled[record]
