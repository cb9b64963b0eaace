"""Writes archives of the kinds that PyTorch itself no longer writes."""

import struct
from typing import Any, NamedTuple

import torch

from support.archives.records import text, zipped

STORAGES = {torch.float32: "Float", torch.int64: "Long", torch.qint8: "QInt8"}


class Instance(NamedTuple):
    """`name` leaves out `__torch__.`, and `state` is what `__setstate__` takes."""

    name: str
    state: Any


class Code(bytes):
    """Opcodes that are written as they are."""


def named(qualified):
    module, _, name = qualified.rpartition(".")
    return Code(f"c{module}\n{name}\n".encode())


def pickled(value, storages):
    """The opcodes of `value`. The data of its tensors is appended to `storages`."""

    def each(*items):
        return b"".join(pickled(item, storages) for item in items)

    match value:
        case Code():
            return value
        case None | bool():
            return {None: b"N", True: b"\x88", False: b"\x89"}[value]
        case int():
            return b"J" + struct.pack("<i", value)
        case float():
            return b"G" + struct.pack(">d", value)
        case str():
            return text(value)
        case Instance(name, state):
            return named(f"__torch__.{name}") + b")\x81" + each(state) + b"b"
        case tuple():
            return b"(" + each(*value) + b"t"
        case list():
            return tagged(b"](" + each(*value) + b"e", value)
        case dict():
            return b"}(" + each(*(part for entry in value.items() for part in entry)) + b"u"
    return pickled_tensor(value.detach().contiguous(), storages)


def tagged(opcodes, items):
    """A list carries its type."""
    element = "Optional[Tensor]" if items[0] is None else type(items[0]).__name__
    arguments = pickled((Code(opcodes), f"List[{element}]"), [])
    return named("torch.jit._pickle.restore_type_tag") + arguments + b"R"


def pickled_tensor(tensor, storages):
    kind = named(f"torch.{STORAGES[tensor.dtype]}Storage")
    storage = pickled(("storage", kind, str(len(storages)), "cpu", tensor.numel()), []) + b"Q"
    storages.append((tensor.int_repr() if tensor.is_quantized else tensor).numpy().tobytes())
    parts, rebuild = [Code(storage), 0, tuple(tensor.shape), tensor.stride()], "tensor_v2"
    if tensor.is_quantized:
        parts.append((named("torch.per_tensor_affine"), tensor.q_scale(), tensor.q_zero_point()))
        rebuild = "qtensor"
    hooks = Code(named("collections.OrderedDict") + b")R")
    return named(f"torch._utils._rebuild_{rebuild}") + pickled((*parts, False, hooks), []) + b"R"


def assembled(body, *constants, version=4, code=None, **attributes):
    """An archive whose `forward(self, x)` has the lines of `body`.

    The attributes are instances, and `code` has the source of further packages.
    """
    lines = [
        "class Model(Module):",
        "  __parameters__ = []",
        *(f"  {name} : __torch__.{value.name}" for name, value in attributes.items()),
        "  def forward(self: __torch__.Model, x: Tensor) -> Tensor:",
        *(f"    {line}" for line in body.splitlines()),
    ]
    records = {"version": f"{version}\n", "code/__torch__.py": "\n".join(lines) + "\n"}
    for package, source in (code or {}).items():
        records[f"code/__torch__/{package.replace('.', '/')}.py"] = source
    for name, value in (("data", Instance("Model", attributes)), ("constants", constants)):
        storages = []
        records[f"{name}.pkl"] = b"\x80\x02" + pickled(value, storages) + b"."
        records.update({f"{name}/{key}": data for key, data in enumerate(storages)})
    return zipped(records)
