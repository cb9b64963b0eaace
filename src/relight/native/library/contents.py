"""Writes all of a library into an image: the `Model` record, and what it points to."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from relight.errors import CompileError
from relight.ir import kinds
from relight.ir.graph import Node
from relight.native.host.operations import written_by
from relight.native.host.values import item_tag_of
from relight.native.library.coverage.examples import Shape
from relight.native.library.coverage.methods import Coverage, CoveredMethod
from relight.native.library.coverage.world import is_plain
from relight.native.library.image import Image, Reference, Word
from relight.native.library.image_objects import CPUID, XGETBV
from relight.native.library.interface import calls, instances, opening, posix, records, windows
from relight.native.library.objects import Objects
from relight.native.library.protocol import ABI_VERSION, KIND_OF, Kind
from relight.native.library.signatures import Described, Signature, described
from relight.native.library.sites import Sites
from relight.native.library.targets import Platform, System
from relight.native.library.values import Values
from relight.native.runtime.context import Setting
from relight.native.runtime.values import MIXED, Tag
from relight.passes.inlining import compiled_callee
from relight.passes.outlining.preparation import reachable_nodes, sets_grad_mode
from relight.tensor.core import Tensor
from relight.tensor.dtypes import default_float
from relight.tensor.modes import GRAD_MODE, is_inference_mode
from relight.types import structural as types
from relight.types.structural import Type
from relight.values.objects import UNINITIALIZED, Object
from relight.values.traversal import reachable

_TAGS = {
    "none": Tag.NONE,
    "bool": Tag.BOOL,
    "int": Tag.INT,
    "float": Tag.FLOAT,
    "str": Tag.STRING,
    "tensor": Tag.TENSOR,
    "list": Tag.LIST,
    "set": Tag.SET,
    "dict": Tag.DICT,
    "tuple": Tag.TUPLE,
    "tuples": Tag.TUPLE,
    "object": Tag.OBJECT,
}
_ANY_SCALARS = ("none", "bool", "int", "float", "str", "tensor")
# PyTorch gives these to every module.
_HIDDEN = ("training", "_is_full_backward_hook")


class Attribute(NamedTuple):
    """With no `owner`, it is a constant of the module's class."""

    name: str
    described: Described
    value: Any
    owner: Object | None = None
    slot: int = 0
    is_settable: bool = False


class Contents:
    def __init__(self, coverage: Coverage, platform: Platform) -> None:
        self.image, self.objects = Image(), Objects(platform)
        self._coverage, self._platform = coverage, platform
        self._values = Values(self.image, coverage.world)
        self._sites = Sites(self.image, self.objects, self._values)

    def attributes(
        self, module: Object | None, settable: Sequence[tuple[Object, int]]
    ) -> list[Attribute]:
        """The attributes that C has a form for. A submodule's parameters are left out."""
        found = []
        for name, type_, value, owner, slot in _every_attribute(module):
            is_settable = any(owner is each and slot == n for each, n in settable)
            if name.rpartition(".")[2] in _HIDDEN and not is_settable:
                continue
            parts = [*reachable(value)]
            if "\0" in name or not all(
                self._values.has_elements(each) for each in parts if isinstance(each, Tensor)
            ):
                continue
            is_fixed = isinstance(value, Tensor) and not (owner and slot in owner.volatile)
            shapes = [Shape(value.dtype, value.sizes)] if is_fixed else []
            with contextlib.suppress(CompileError):
                kind = described(type_, lambda _: shapes, ())  # noqa: B023
                found.append(Attribute(name, kind, value, owner, slot, is_settable))
        return found

    def model(
        self,
        name: str,
        signatures: Sequence[Signature],
        attributes: Sequence[Attribute],
        files: Mapping[str, bytes],
    ) -> Reference:
        image, platform = self.image, self._platform
        methods = [*map(self._method, self._coverage.methods, signatures)]
        held = [*map(self._attribute, attributes)]
        summary = {
            "methods": [each.json() for each in signatures],
            "attributes": [
                {"name": each.name, "type": each.described.json(), "is_settable": each.is_settable}
                for each in attributes
            ],
            "errors": self._values.error_bases(),
        }
        file_words = [(image.text(key), image.text(data), len(data)) for key, data in files.items()]
        tests = platform.cpuid_tests()
        return image.record(
            records.Model,
            abi_version=ABI_VERSION,
            name=image.text(name),
            processor=image.text(platform.processor),
            signature=image.text(json.dumps(summary, separators=(",", ":"))),
            method_count=len(methods),
            method_names=image.words([image.text(each.name) for each in signatures]),
            attribute_count=len(held),
            attribute_names=image.words([image.text(each.name) for each in attributes]),
            file_count=len(files),
            files=image.words(word for row in file_words for word in row),
            methods=image.words(methods),
            attributes=image.words(held),
            roots=self._values.roots(),
            table_count=self._sites.table_count,
            settings=_settings(),
            system=self._system(),
            feature_count=len(tests),
            features=image.words(word for row in tests for word in row),
            saved_registers=platform.saved_registers(),
            cpuid=CPUID if platform.is_x86 else None,
            xgetbv=XGETBV if platform.is_x86 else None,
            **self._functions(),
        )

    def _functions(self) -> dict[str, Reference]:
        routine = self.objects.routine
        modules = {
            instances: ("clone", "reset", "seed", "set_threads", "set_printer"),
            calls: ("call", "get_attribute", "set_attribute", "copy_tensor"),
            opening: ("create", "destroy", "error"),
        }
        return {
            name: routine(getattr(module, name), is_for_any_processor=module is opening)
            for module, names in modules.items()
            for name in names
        }

    def _system(self) -> Reference:
        module = windows if self._platform.system is System.WINDOWS else posix
        names = "start", "sleep", "wake", "yield_core", "join"
        services = {name: self.objects.routine(getattr(module, name)) for name in names}
        return self.image.record(records.System, pause=self.objects.pause(), **services)

    def _method(self, covered: CoveredMethod, signature: Signature) -> Reference:
        receiver, parameters = covered.method.receiver, []
        for position, (formal, kind) in enumerate(zip(signature.formals, signature.parameters)):
            complaint = f"`{formal.name}` of `{signature.name}` must be {kind}"
            default = formal.default if formal.has_default else UNINITIALIZED
            self._coverage.world.need(default)
            is_written = position in signature.written
            parameters.append(self._parameter(kind, complaint, default, is_written))
        nodes = reachable_nodes(covered.method.function.graph)
        return self.image.record(
            records.Method,
            site=self._sites.site(covered.site),
            receiver=self._values.root(receiver) if receiver else -1,
            count=len(parameters),
            parameters=self.image.words(parameters),
            keeps_arguments=bool(self._coverage.world.state)
            and any(map(_may_store_tensors, nodes)),
        )

    def _parameter(
        self, kind: Described, complaint: str, default: Any, is_written: bool
    ) -> Reference:
        return self.image.record(
            records.Parameter,
            declared=self._declared(kind, None),
            complaint=self.image.text(complaint),
            default=self._values.cell(default, kind.type),
            is_written=is_written,
        )

    def _attribute(self, attribute: Attribute) -> Reference:
        name, kind, value, owner, slot, is_settable = attribute
        if owner and self._values.is_prototype(owner):
            complaint = f"`{name}` must be {kind}"
            setter = self._parameter(kind, complaint, UNINITIALIZED, False) if is_settable else None
            return self.image.record(
                records.Attribute, owner=self._values.root(owner), slot=slot, setter=setter
            )
        return self.image.record(
            records.Attribute, owner=-1, value=self._values.cell(value, kind.type)
        )

    def _declared(self, kind: Described, other: Word) -> Word:
        """`other` is what is tried if the value is not of this type."""
        image = self.image
        if kind.kind == "union":
            for part in reversed(kind.parts):
                other = self._declared(part, other)
            return other
        if kind.kind == "any":
            return self._any(kind, other)
        tag = Tag.ATOM if kind.atoms else _TAGS[kind.kind]
        if kind.kind == "float":
            other = image.record(records.Declared, kind=Kind.INT, tag=Tag.FLOAT, other=other)
        shapes = [
            n for each in kind.shapes for n in (each.dtype.code, len(each.sizes), *each.sizes)
        ]
        options: Word = None
        if kind.atoms:
            options = image.words([*map(self._values.atom, kind.atoms), None])
        elif kind.kind == "tensor":
            options = image.constant(
                np.array([-1 if n is None else n for n in (*shapes, -1)], np.int64), 8
            )
        class_ = (
            kind.type
            if kind.kind == "object"
            else kind.type.python_class
            if tag is Tag.TUPLE
            else None
        )
        return image.record(
            records.Declared,
            kind=KIND_OF[kind.kind],
            tag=tag,
            other=other,
            class_=self._values.atom(None if class_ is tuple else class_),
            item_tag=item_tag_of(kind.type.parts[0]) if kind.kind == "list" else MIXED,
            count=len(kind.parts) if kind.kind in ("tuple", "object") else -1,
            parts=image.words([self._declared(part, None) for part in kind.parts]),
            options=options,
        )

    def _any(self, kind: Described, other: Word) -> Word:
        """The alternatives of an `Any`. The items of its containers are an `Any` in turn."""
        parts = self.image.reserve(16)
        for name in ("list", "dict", "tuples"):
            other = self.image.record(
                records.Declared,
                kind=KIND_OF[name],
                tag=_TAGS[name],
                other=other,
                item_tag=MIXED,
                count=-1,
                parts=parts,
            )
        for name in reversed(_ANY_SCALARS):
            other = self._declared(kind._replace(kind=name), other)
        self.image.put_words(parts, [other, other])
        return other


def _settings() -> list[int]:
    found = {
        Setting.DEFAULT_DTYPE: default_float().code,
        Setting.GRAD_MODE: int(GRAD_MODE.get()),
        Setting.INFERENCE_MODE: int(is_inference_mode()),
        Setting.HAS_TORCH_CALLER: 0,
    }
    return [found[each] for each in Setting]


def _may_store_tensors(node: Node) -> bool:
    """Whether it may put a tensor in an object or a container, or runs code that is unknown."""
    if node.kind in (kinds.WITH, kinds.CALL_METHOD):
        return not (sets_grad_mode(node) or compiled_callee(node))
    holders = [each for each in written_by(node) if each.type is not types.TENSOR]
    return bool(holders) and not all(is_plain(each.type) for each in node.inputs[1:])


def _every_attribute(module: Object | None) -> Iterator[tuple[str, Type, Any, Object | None, int]]:
    pending, seen = [("", module)] if module else [], set()
    for prefix, owner in pending:
        class_ = owner.type
        for name, slot in class_.slots.items():
            value = owner.slots[slot]
            if isinstance(value, Object) and value.type.is_module:
                pending += [] if id(value) in seen else [(f"{prefix}{name}.", value)]
                seen.add(id(value))
            elif not (prefix and name in class_.parameters):
                yield prefix + name, class_.slot_types[slot], value, owner, slot
        for name, (value, type_) in () if prefix else class_.constants.items():
            yield name, type_, value, None, 0
