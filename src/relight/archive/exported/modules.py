"""Builds the tree of modules that holds a program's tensors, from their dotted names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from relight.archive import bounds
from relight.archive.allowance import take
from relight.errors import ArchiveError
from relight.frontend.exported.names import ClassNames
from relight.frontend.exported.program import Program, StateKind
from relight.tensor.core import Tensor
from relight.types.nominal import ClassType
from relight.types.structural import BOOL, TENSOR
from relight.values.objects import Object

Tensors = Mapping[str, Tensor]

_MODULE_BYTES = 3000
_RESERVED = ("", "training", "forward")


def new_module(class_name: str, members: Mapping[str, Tensor | Object]) -> Object:
    """Its mode changes nothing: the program does what the model did in the mode of its export."""
    class_ = ClassType(class_name, is_module=True)
    class_.add_attribute("training", BOOL)
    for name, member in members.items():
        if name in _RESERVED or "." in name:
            raise ArchiveError(f"it has a tensor, a module or a program that is named {name!r}")
        class_.add_attribute(name, member.type if isinstance(member, Object) else TENSOR)
    module = Object(class_)
    module.slots = [False, *members.values()]
    return module


def module_of(
    program: Program, state_dict: Tensors, constants: Tensors, names: ClassNames
) -> Object:
    kinds = dict(program.state.values())
    # A program of PyTorch 2.6 names only the tensors that it uses, and a tied one only once.
    for path, tensor in state_dict.items():
        kinds.setdefault(
            path, StateKind.PARAMETER if tensor.marks.requires_grad else StateKind.BUFFER
        )
    tensors = {**state_dict, **constants}
    tree: dict[str, Any] = {}
    for path in kinds:
        if path not in tensors:
            raise ArchiveError(f"it is damaged: the tensor {path!r} is missing")
        bounds.check(path.count("."), bounds.NESTING, "the nesting of its modules")
        *owners, name = path.split(".")
        members = tree
        for owner in owners:
            take(0 if owner in members else _MODULE_BYTES + len(path))
            if not isinstance(members := members.setdefault(owner, {}), dict):
                break
        if not isinstance(members, dict) or name in members:
            raise ArchiveError(f"it is damaged: a part of {path!r} is both a tensor and a module")
        members[name] = tensors[path]

    def build(members: dict[str, Any], prefix: str) -> Object:
        class_name = names.qualify(program.class_names.get(prefix[:-1], "Module"))
        module = new_module(
            class_name,
            {
                name: build(each, f"{prefix}{name}.") if isinstance(each, dict) else each
                for name, each in members.items()
            },
        )
        class_ = module.type
        class_.parameters, class_.buffers, class_.non_persistent_buffers = (
            [name for name in members if kinds.get(prefix + name) is kind]
            for kind in (StateKind.PARAMETER, StateKind.BUFFER, StateKind.NON_PERSISTENT_BUFFER)
        )
        return module

    return build(tree, "")
