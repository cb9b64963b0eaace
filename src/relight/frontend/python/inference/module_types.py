"""The types of `nn.Module`s. Modules that would compile alike share one."""

from __future__ import annotations

import contextlib
import enum
import functools
import typing
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from relight.errors import CompileError, UnsupportedError, an
from relight.frontend.python.inference.bounds import admits
from relight.frontend.python.inference.captures import find_captures
from relight.frontend.python.inference.describer import (
    ATOMS,
    Describer,
    ForeignType,
    is_static,
    normalised,
)
from relight.frontend.python.inference.facts import least_type
from relight.tensor.dtypes import DType
from relight.tensor.interop import is_torch_tensor
from relight.types.structural import ANY, FLOAT, INT, Type, alternatives
from relight.values.instances import InstanceType
from relight.values.objects import Device, Object

if TYPE_CHECKING:
    from relight.frontend.python.inference.program import Program


_ATOMS = (*ATOMS, Device)


class Hook(NamedTuple):
    function: Any
    takes_keywords: bool
    # Whether it was registered for all modules.
    is_for_all: bool
    # Whether it also runs when the call raises.
    is_always_called: bool = False


@dataclass(frozen=True)
class Reparametrization:
    """Stands for a pre-hook of `torch.nn.utils`, which computes the attribute `name` anew."""

    name: str
    # It takes these attributes, and then these constants.
    compute: Callable[..., Any]
    attributes: tuple[str, ...]
    constants: tuple[Any, ...] = ()


class Outline(NamedTuple):
    """All of a module but the values of its attributes."""

    class_: type
    parameters: tuple[str, ...]
    buffers: tuple[str, ...]
    pre_hooks: tuple[Hook, ...]
    hooks: tuple[Hook, ...]
    # Those of its own methods that it holds as attributes.
    bound_methods: tuple[tuple[str, FunctionType], ...]
    # For a container, the attributes that are its items, and whether their names are its keys.
    items: tuple[str, ...] | None
    is_mapping: bool
    # The dotted names that `named_children` and its kin give.
    listings: tuple[tuple[str, tuple[str, ...]], ...]
    # For a recurrent layer, the names of its weights, in order.
    flat_weights: tuple[str, ...]
    # Those of `state_dict` and `load_state_dict` that it or a submodule has its own code for.
    customised: frozenset[str]


@dataclass(eq=False)
class Blueprint:
    """One module, as `bridge` has read it. Its submodules are among its `values`."""

    outline: Outline
    values: dict[str, Any]
    # The names in `__constants__`, and the types given with `Attribute`.
    constants: frozenset[str]
    hints: dict[str, Any]
    # The id of the original.
    identity: int

    def tree(self) -> dict[Blueprint, tuple[str, ...]]:
        """It and the modules under it, each with the names of the attributes that lead there."""
        paths, pending = {self: tuple[str, ...]()}, [self]
        for module in pending:
            for name, child in module.values.items():
                if isinstance(child, Blueprint) and child not in paths:
                    paths[child] = (*paths[module], name)
                    pending.append(child)
        return paths


class NnModuleType(InstanceType):
    """Lasts until the program is compiled, and then becomes the `ClassType` of an archive."""

    def __init__(self, first: Blueprint, fixed: dict[str, Any]) -> None:
        super().__init__(first.outline.class_)
        # Its instances are plain objects.
        del self.python_class
        self.is_module = True
        self.outline = first.outline
        self.parameters = list(first.outline.parameters)
        self.buffers = list(first.outline.buffers)
        # What is known at compile time: constants, functions, classes and dtypes.
        self.fixed = fixed
        self.instances = [first]

    def has(self, name: str) -> bool:
        return name in self.instances[0].values


def first_use_refused(type_: InstanceType, name: str) -> CompileError:
    return UnsupportedError(
        f"a change to a global after which `{name}` of `{type_.short_name}` is first used",
        help="script the module again",
    )


def is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return not hasattr(value, "_fields") and all(map(is_constant, value))
    return type(value) in (*_ATOMS, DType)


class ModuleTypes:
    """The types of one tree of modules, each after those of its submodules."""

    def __init__(self, program: Program, root: Blueprint) -> None:
        self._program = program
        self.captures = find_captures(root)
        self._by_shape: dict[Hashable, NnModuleType] = {}
        self.of: dict[Blueprint, NnModuleType] = {}
        self._describer = Describer(program)
        # Whether the objects have been made, so that there is no room for another attribute.
        self.is_closed = False

    def __iter__(self) -> Iterator[NnModuleType]:
        return iter(self._by_shape.values())

    def close(self) -> None:
        """Lets go of the original's values. Compiling again needs only their names."""
        self.is_closed, self._describer = True, Describer(self._program)
        for module in self.of:
            values = module.values.items()
            module.values = {name: v if isinstance(v, Blueprint) else None for name, v in values}

    def add(self, module: Blueprint) -> NnModuleType:
        if module in self.of:
            return self.of[module]
        fixed, shapes = {}, list[object]()
        for name, given in module.values.items():
            value = normalised(self._program, given)
            if is_constant(value) and (isinstance(value, DType) or _is_final(module, name)):
                fixed[name] = value
                shapes.append(repr(value))
            elif is_static(value):
                fixed[name] = value
                shapes.append(id(value))
            else:
                shapes.append(self._shape(value)[0])
        # A hook need not be hashable.
        hooks = tuple(
            tuple((_identity(hook.function), *hook[1:]) for hook in group)
            for group in (module.outline.pre_hooks, module.outline.hooks)
        )
        outline = module.outline._replace(pre_hooks=(), hooks=())
        key: tuple[Hashable, ...] = (
            outline,
            hooks,
            tuple(module.values),
            tuple(shapes),
            repr(module.hints),
        )
        # Compiled code tells a captured module by its type.
        is_captured = any(each.module is module for each in self.captures.values())
        key += (module,) * is_captured
        if key in self._by_shape:
            self._by_shape[key].instances.append(module)
        else:
            self._by_shape[key] = NnModuleType(module, fixed)
            self._program.classes.register(self._by_shape[key])
        return self.of.setdefault(module, self._by_shape[key])

    def _shape(self, given: Any, above: tuple[int, ...] = ()) -> tuple[object, bool]:
        """What tells a value's type apart, and whether TorchScript has that type too."""
        value = normalised(self._program, given)
        if isinstance(value, (Blueprint, Object)):
            return self.add(value) if isinstance(value, Blueprint) else value.type, True
        if isinstance(value, np.ndarray) or is_torch_tensor(value):
            return np.ndarray, True
        inner = functools.partial(self._shape, above=(*above, id(value)))
        if isinstance(value, tuple):
            parts = tuple(map(inner, value))
            return (type(value), parts), all(is_plain for _, is_plain in parts)
        if isinstance(value, (list, dict)) and id(value) not in above:
            columns = (value, value.values()) if isinstance(value, dict) else [value]
            held = tuple(frozenset(map(inner, column)) for column in columns)
            return (type(value), held), all([p for _, p in each] == [True] for each in held)
        return type(value), type(value) in _ATOMS or isinstance(value, enum.Enum)

    def declare_plain_attributes(self) -> None:
        """Declares the plain attributes. Others might bar saving, so they wait for a use."""
        for type_ in self:
            for name, value in type_.instances[0].values.items():
                if name not in type_.fixed and (self._shape(value)[1] or self._bound(type_, name)):
                    with contextlib.suppress(CompileError):
                        self.declare(type_, name, if_plain=True)

    def _bound(self, type_: NnModuleType, name: str) -> Type | None:
        first, classes = type_.instances[0], self._program.classes
        if name in first.hints:
            return classes.read_hint(type_.original, first.hints[name])
        with contextlib.suppress(CompileError):
            return classes.field_bound(type_.original, name)
        return None

    def declare(self, type_: NnModuleType, name: str, if_plain: bool = False) -> None:
        facts, key = self._program.facts, (type_, name)
        if name in type_.slots:
            return
        if self.is_closed:
            raise first_use_refused(type_, name)
        first = type_.instances[0].values[name]
        if isinstance(first, Blueprint):
            self._program.classes.declare(type_, name, self.of[first])
            return
        bound = self._bound(type_, name) or ANY
        # An annotation converts nothing, but `Attribute` gives the value its type.
        is_float = FLOAT in alternatives(bound) and INT not in alternatives(bound)
        if type(first) is int and is_float and name in type_.instances[0].hints:
            for module in type_.instances:
                module.values[name] = float(module.values[name])
        found = self._described(type_, name)
        if bound is not ANY and admits(bound, found):
            facts.bounds[key] = bound
            found = facts.unify([least_type(facts, bound, (key, "declared")), found])
        elif name in type_.instances[0].hints:
            raise CompileError(f"`{name}` of `{type_}` must be `{bound}`, not `{found}`")
        if not (if_plain and any(isinstance(part, InstanceType) for part in found.walk())):
            facts.widen(key, found)
            self._program.classes.declare(type_, name, found)

    def _described(self, type_: NnModuleType, name: str) -> Type:
        describer, what = self._describer, f"the attribute `{name}` of `{type_}`"
        try:
            found = [describer.describe(m.values[name], (type_, name)) for m in type_.instances]
        except BaseException as fault:
            # The describer has stopped halfway, so its records are incomplete.
            self._describer = Describer(self._program)
            if isinstance(fault, OverflowError):
                raise CompileError(f"{what} does not fit in 64 bits") from None
            raise
        for part in found[0].walk():
            if isinstance(part, ForeignType):
                is_module = any(base.__name__ == "Module" for base in part.python_class.__mro__)
                raise UnsupportedError(
                    f"{what}, which holds {an(part)}",
                    help="keep submodules in a ModuleList or a ModuleDict" * is_module,
                )
        return self._program.facts.unify(map(self._program.facts.refreshed, found))


def _identity(hook: Any) -> Hashable:
    return hook if isinstance(hook, Reparametrization) else id(hook)


def _is_final(module: Blueprint, name: str) -> bool:
    outline = module.outline
    if name in (*outline.parameters, *outline.buffers, *module.hints):
        return False
    hints = (vars(base).get("__annotations__", {}).get(name) for base in outline.class_.__mro__)
    return name in module.constants or any(
        typing.Final in (hint, typing.get_origin(hint))
        or (isinstance(hint, str) and hint.partition("[")[0].rpartition(".")[2] == "Final")
        for hint in hints
    )
