"""The part of `torch.nn.Module`'s interface that goes over submodules, parameters and buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from relight.api.conversion.arguments import Importer
from relight.api.objects import hierarchy
from relight.api.objects.overriding import overridable
from relight.api.objects.parameters import parameter_array, set_requires_grad
from relight.errors import program_error, runtime_error, unsupported, with_suggestion
from relight.tensor.composite import Composite
from relight.tensor.core import Array, Storage, Tensor, adopt
from relight.tensor.dtypes import BY_NAME
from relight.tensor.interop import read_only
from relight.tensor.promotion import cast
from relight.tensor.sparse import Sparse
from relight.types.structural import TENSOR
from relight.values.objects import Object
from relight.values.traversal import reachable

_CONTAINERS = "__torch__.torch.nn.modules.container."


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


@overridable
class ModuleTree:
    """Tensors come out as read-only arrays."""

    __slots__ = ()
    _relight_object: Object
    _relight_model: Any

    def __getattr__(self, name: str) -> Any:
        """The model's own attribute, which `ScriptObject` supplies."""
        raise AttributeError(name)

    @property
    def original_name(self) -> str:
        """The name of the class that it was made from."""
        return self._relight_object.type.short_name

    @property
    def graph(self) -> object:
        """That of `forward`."""
        return self.forward.graph

    def train(self, mode: bool = True) -> Self:
        """Sets `training` here and in every submodule."""
        with self._relight_model.exclusive():
            hierarchy.set_training(self._relight_object, bool(mode))
        return self

    def eval(self) -> Self:
        """Switches off training behaviour such as dropout. A module loads as it was saved."""
        return self.train(False)

    def named_children(self) -> Iterator[tuple[str, Any]]:
        children = _distinct(hierarchy.children(self._relight_object))
        return ((name, self._relight_model.handle(child)) for name, child in children)

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        found = hierarchy.modules(self._relight_object, prefix)
        found = _distinct(found) if remove_duplicate else found
        return ((name, self._relight_model.handle(module)) for name, module in found)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Array]]:
        found = _tensors(self._relight_object, "parameters", prefix, recurse, remove_duplicate)
        return ((name, parameter_array(tensor)) for name, tensor in found)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Array]]:
        found = _tensors(self._relight_object, "all_buffers", prefix, recurse, remove_duplicate)
        return ((name, read_only(tensor)) for name, tensor in found)

    def children(self) -> Iterator[Any]:
        return (child for _, child in ModuleTree.named_children(self))

    def modules(self) -> Iterator[Any]:
        return (module for _, module in ModuleTree.named_modules(self))

    def parameters(self, recurse: bool = True) -> Iterator[Array]:
        return (array for _, array in ModuleTree.named_parameters(self, recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Array]:
        return (array for _, array in ModuleTree.named_buffers(self, recurse=recurse))

    def get_submodule(self, target: str) -> Any:
        return _named(ModuleTree.named_modules(self, remove_duplicate=False), target, "submodule")

    def get_parameter(self, target: str) -> Any:
        return _named(ModuleTree.named_parameters(self, "", True, False), target, "parameter")

    def get_buffer(self, target: str) -> Any:
        return _named(ModuleTree.named_buffers(self, "", True, False), target, "buffer")

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Calls `fn` on every submodule, and then on this one."""
        for child in ModuleTree.children(self):
            ModuleTree.apply(child, fn)
        fn(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Says whether the model's own code finds that its floating parameters require grad."""
        for _, tensor in _tensors(self._relight_object, "parameters"):
            if tensor.dtype.is_inexact:
                set_requires_grad(tensor, requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears what the model's own `backward` has added to its parameters' `grad`."""
        with self._relight_model.exclusive():
            for _, tensor in _tensors(self._relight_object, "parameters"):
                if grad := tensor.marks.grad:
                    zeros = None if set_to_none else adopt(np.zeros_like(grad.array), grad.dtype)
                    tensor.mark(tensor.marks._replace(grad=zeros))

    def state_dict(
        self, destination: dict[str, Array] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Array]:
        """Every parameter and buffer by its dotted name. `keep_vars` has no effect on arrays."""
        result = {} if destination is None else destination
        result.update(
            {prefix + name: read_only(each) for name, each in _state(self._relight_object)}
        )
        return result

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copies arrays or torch tensors into the parameters and buffers: all of them, or none."""
        if assign:
            raise unsupported("`assign=True` in `load_state_dict`, which always copies")
        own = dict(_state(self._relight_object))
        keys = IncompatibleKeys(
            [name for name in own if name not in state_dict],
            [name for name in state_dict if name not in own],
        )
        faults = [
            f"{kind} {', '.join(map(repr, names))}"
            for kind, names in zip(("it lacks", "the module has no"), keys)
            if names and strict
        ]
        importer, changes = Importer("load_state_dict", copies=True), []
        replacements: dict[Tensor, Tensor] = {}
        for name, tensor in own.items():
            if name in state_dict:
                if isinstance(tensor, Composite) and not isinstance(tensor, Sparse):
                    tensor.refuse()
                given = importer.convert(state_dict[name], TENSOR, name)
                if BY_NAME.get(tensor.dtype.name) is not tensor.dtype:
                    raise unsupported(f"loading values into the quantized `{name}`")
                if given.sizes != tensor.sizes:
                    faults.append(f"{name!r} is {list(given.sizes)}, not {list(tensor.sizes)}")
                if not (isinstance(tensor, Sparse) or isinstance(given, Sparse)):
                    changes.append((tensor, given.array))
                elif replacement := _sparse_like(tensor, given):
                    replacements[tensor] = replacement
                else:
                    faults.append(f"{name!r} has another layout")
        if faults:
            name = self._relight_object.type.short_name
            raise runtime_error(f"the state dict does not fit {name}: {'; '.join(faults)}")
        with self._relight_model.exclusive():
            _overwrite(self._relight_object, changes)
            _replace(self._relight_object, replacements)
        return keys

    def _relight_keys(self) -> list[str]:
        """The attributes that are the items of a `Sequential`, a `ModuleList` or their kin."""
        class_ = self._relight_object.type
        if class_.name.startswith(_CONTAINERS) and class_.short_name.startswith("Parameter"):
            return class_.parameters
        names = [name for name, _ in hierarchy.children(self._relight_object)]
        if not class_.name.startswith(_CONTAINERS) and names[:1] != ["0"]:
            raise program_error(TypeError, f"{class_.short_name} is not a container")
        return names

    def _relight_items(self) -> Any:
        class_ = self._relight_object.type
        # Not `getattr`, since a key may also be the name of a method here.
        items = {name: self.__getattr__(name) for name in self._relight_keys()}
        is_mapping = class_.name.startswith(_CONTAINERS) and class_.short_name.endswith("Dict")
        return items if is_mapping else list(items.values())

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._relight_keys())

    def __iter__(self) -> Iterator[Any]:
        items: Iterable[Any] = self._relight_items()
        return iter(items)

    def __getitem__(self, key: Any) -> Any:
        return self._relight_items()[key]

    def keys(self) -> list[str]:
        return list(self._relight_keys())

    def values(self) -> list[Any]:
        return list(map(self.__getattr__, self._relight_keys()))

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self.__getattr__(key)) for key in self._relight_keys()]


def _distinct(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, value in named:
        first.setdefault(id(value), (name, value))
    return iter(first.values())


def _state(root: Object) -> Iterator[tuple[str, Tensor]]:
    for path, module in hierarchy.modules(root):
        yield from hierarchy.tensors(module, [*module.type.parameters, *module.type.buffers], path)


def _tensors(
    root: Object, kind: str, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
) -> Iterator[tuple[str, Tensor]]:
    modules = hierarchy.modules(root, prefix) if recurse else [(prefix, root)]
    found = (
        each for path, m in modules for each in hierarchy.tensors(m, getattr(m.type, kind), path)
    )
    return _distinct(found) if remove_duplicate else found


def _named(named: Iterator[tuple[str, Any]], target: str, kind: str) -> Any:
    known = dict(named)
    if target not in known:
        message = with_suggestion(f"the module has no {kind} `{target}`", target, known)
        raise program_error(AttributeError, message)
    return known[target]


def _sparse_like(own: Tensor, given: Tensor) -> Tensor | None:
    """A replacement for `own`, which cannot be overwritten: the number of entries may differ."""
    if not (isinstance(own, Sparse) and isinstance(given, Sparse) and own.layout == given.layout):
        return None
    parts = *given.parts[:-1], cast(given.values, own.dtype)
    result = Sparse(own.layout, own.sizes, parts, given.is_coalesced)
    result.mark(own.marks._replace(grad=None))
    result.fix()
    return result


def _replace(root: Object, replacements: dict[Tensor, Tensor]) -> None:
    for _, module in hierarchy.modules(root) if replacements else ():
        for slot, value in enumerate(module.slots):
            if isinstance(value, Sparse) and value in replacements:
                module.replace_constant(slot, replacements[value])


def _overwrite(root: Object, changes: list[tuple[Tensor, Array]]) -> None:
    """Copies each array into its tensor. Tensors that share memory go on doing so."""
    weights = {tensor.storage for tensor, _ in changes if tensor.storage.is_fixed}
    on_weights = [
        each for each in reachable(root) if isinstance(each, Tensor) and each.storage in weights
    ]
    # A weight gets new memory, since plans and the caller's arrays may be on the old.
    moved = {old: Storage(old.data.copy()) for old in weights}
    for old in weights:
        old.release()
    for tensor in on_weights:
        tensor.known_storage, tensor.known_array = moved[tensor.storage], None
    for tensor, values in changes:
        tensor.array[...] = values
        if tensor.storage.counter:
            tensor.storage.prepare_write()
    for tensor in on_weights:
        tensor.fix()
