"""Writes `build`, which makes the tree of modules from two dicts of tensors."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from relight.bridge.composites import composite_to_torch
from relight.bridge.eager.names import unused
from relight.bridge.eager.scope import Scope
from relight.bridge.eager.survey import is_generated
from relight.bridge.eager.syntax import quoted, tuple_of
from relight.errors import unsupported
from relight.tensor import dtypes
from relight.tensor.composite import Composite
from relight.tensor.core import Storage, Tensor
from relight.types import structural as types
from relight.types.structural import Type
from relight.values.conformance import conforms
from relight.values.objects import UNINITIALIZED, Object


class StateWriter:
    """`state` gets what `state_dict()` will give, and `others` the remaining tensors."""

    def __init__(self, scope: Scope, root: Object) -> None:
        self._scope = scope
        self.state: dict[str, torch.Tensor] = {}
        self.others: dict[str, torch.Tensor] = {}
        self.lines: list[str] = []
        # The expression for each value that has been made, by its id.
        self._made: dict[int, str] = {}
        self._memory: dict[Storage, torch.Tensor] = {}
        self._keys: dict[Storage, str] = {}
        self._unfilled: list[Object] = []
        self._parameters = {
            id(instance[name])
            for class_, instances in scope.survey.instances.items()
            for name in class_.slots
            if scope.registry(class_, name) == "_parameters"
            for instance in instances
        }
        self._module(root, "model", "", ())
        for instance in self._unfilled:
            self._fill(instance, instance is root)
        self.lines.append("return model")

    def _copy(self, tensor: Tensor) -> torch.Tensor:
        if isinstance(tensor, Composite):
            whole: torch.Tensor = composite_to_torch(tensor, self._copy)
            return whole
        if tensor.dtype not in dtypes.ALL:
            raise unsupported("quantized tensors in eager PyTorch")
        if tensor.storage not in self._memory:
            data = np.array(tensor.storage.data, order="C").reshape(-1).view(np.uint8)
            # Memory of PyTorch's own is aligned, and can be resized.
            self._memory[tensor.storage] = torch.from_numpy(data).clone()
        memory = self._memory[tensor.storage].untyped_storage()
        empty = torch.empty(0, dtype=getattr(torch, tensor.dtype.name), device="cpu")
        return empty.set_(memory, tensor.offset, tensor.sizes, tensor.strides)

    def _module(
        self, module: Object, path: str, prefix: str | None, above: tuple[Object, ...]
    ) -> None:
        """With no `prefix`, it is out of the state dict's sight."""
        if module in above:
            raise unsupported("a module that holds itself, in eager PyTorch")
        class_, is_new = module.type, id(module) not in self._made
        if is_new:
            self.lines.append(f"{path} = {self._scope.class_name(class_)}()")
            self._made[id(module)] = path
            self._unfilled.append(module)
        for registry in ("_parameters", "_buffers", "_modules"):
            for name in class_.slots:
                if self._scope.registry(class_, name) != registry:
                    continue
                value, key = module[name], None if prefix is None else prefix + name
                access = self._scope.attribute(class_, name)
                is_made = id(value) in self._made
                if isinstance(value, Object):
                    self._module(
                        value, path + access, key if key is None else f"{key}.", (*above, module)
                    )
                elif isinstance(value, Tensor):
                    self._add_to_state(key, value)
                if is_new and (is_made or not isinstance(value, Object)):
                    self._register(path, registry, name, access, value, key)

    def _add_to_state(self, key: str | None, tensor: Tensor) -> None:
        if key in self.state:
            raise unsupported(f"two tensors that are both named {key!r}, in eager PyTorch")
        if key is not None:
            self.state[key] = self._copy(tensor)
            if not isinstance(tensor, Composite):
                self._keys.setdefault(tensor.storage, key)

    def _register(
        self, path: str, registry: str, name: str, access: str, value: Any, key: str | None
    ) -> None:
        text = self._made.get(id(value), "None")
        if isinstance(value, Tensor) and id(value) not in self._made:
            text = self._tensor(value, key)
            self._made[id(value)] = path + access
        if access == f".{name}" and (registry == "_buffers" or text == "None"):
            self.lines.append(f"{path}.register{registry[:-1]}({quoted(name)}, {text})")
        else:
            self.lines.append(f"{path}{access} = {text}")

    def _tensor(self, tensor: Tensor, key: str | None = None) -> str:
        if key is not None:
            text = f"state[{quoted(key)}]"
        elif not isinstance(tensor, Composite) and tensor.storage in self._keys:
            place = f"{tensor.offset}, {list(tensor.sizes)}, {list(tensor.strides)}"
            base, dtype = quoted(self._keys[tensor.storage]), self._copy(tensor).dtype
            text = f"_view(state[{base}], {dtype}, {place})"
        else:
            key = str(len(self.others))
            self.others[key], text = self._copy(tensor), f"others[{quoted(key)}]"
        if id(tensor) not in self._parameters:
            return text
        options = "" if tensor.dtype.is_inexact else ", requires_grad=False"
        return f"torch.nn.Parameter({text}{options})"

    def _variable(self) -> str:
        return unused(f"shared_{len(self._made)}", self._scope.taken)

    def _value(self, value: Any, type_: Type = types.ANY) -> str:
        if id(value) in self._made:
            return self._made[id(value)]
        scope, name = self._scope, self._variable()
        if isinstance(value, Object):
            if value.type.is_module:
                self._module(value, name, None, ())
                return name
            self._made[id(value)] = name
            home = ", model" if scope.survey.keeps_module(value.type) else ""
            self.lines.append(f"{name} = _new({scope.class_name(value.type)}{home})")
            self._unfilled.append(value)
            return name
        type_ = next((t for t in types.alternatives(type_) if conforms(value, t)), types.ANY)
        if isinstance(value, tuple) and isinstance(type_, types.TupleType):
            return scope.record(type_, tuple_of([*map(self._value, value, type_.parts)]))
        part = functools.partial(self._value, type_=types.union(type_.parts))
        text = self._tensor(value) if isinstance(value, Tensor) else scope.value(value, part).text
        if isinstance(value, (Tensor, list, dict, set)) and scope.survey.references[id(value)] > 1:
            name = self._made[id(value)] = self._variable()
            self.lines.append(f"{name} = {text}")
            return name
        return text

    def _fill(self, instance: Object, is_root: bool) -> None:
        scope, class_, path = self._scope, instance.type, self._made[id(instance)]
        for name, type_ in zip(class_.slots, class_.slot_types):
            value = instance[name]
            if value is UNINITIALIZED or scope.registry(class_, name):
                continue
            initial = True if name == "training" else None
            if scope.is_modules_own(class_, name) and value is initial:
                continue
            if not is_generated(class_):
                text = self._value(value, type_)
                self.lines.append(f"object.__setattr__({path}, {quoted(name)}, {text})")
            elif not scope.survey.parameter_list(class_, name):
                self._set(path, scope.attribute(class_, name)[1:], value, type_)
        if class_.is_module:
            for constant in scope.survey.constants(class_, is_root):
                self._set(path, scope.constant_name(constant), constant, types.ANY)

    def _set(self, path: str, name: str, value: Any, type_: Type) -> None:
        text = self._value(value, type_)
        # `torch.nn.Module` would register these.
        is_parameter = isinstance(value, Tensor) and id(value) in self._parameters
        is_special = is_parameter or (isinstance(value, Object) and value.type.is_module)
        target = f"vars({path})[{quoted(name)}]" if is_special else f"{path}.{name}"
        self.lines.append(f"{target} = {text}")
