"""References to the results of calls on a cluster, and types that hold outside one program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from relight.errors import an, program_error, unsupported
from relight.types.nominal import ClassType, EnumType, InterfaceType
from relight.types.python import HIDDEN, IteratorType, RecordType, RRefType, StaticType, ViewType
from relight.types.structural import ANY, Compound, FutureType, NamedTupleType, Type, alternatives
from relight.types.subtyping import is_subtype
from relight.values.instances import InstanceType

T = TypeVar("T", covariant=True)

_BOUND_TO_PROCESS = (FutureType, IteratorType, StaticType, ViewType)


class Task(Protocol):
    """What the layers below `api` know of a call on a cluster."""

    key: str

    def result(self, timeout: float | None) -> Any: ...

    def owner(self) -> str: ...


class RRef(Generic[T]):
    """The result of `relight.remote`, which stays on a worker for as long as it is referred to."""

    __module__ = "relight"
    __slots__ = ("__weakref__", "_relight_task", "_relight_type")
    _relight_task: Task
    _relight_type: RRefType

    def __init__(self, *args: Any) -> None:
        raise program_error(TypeError, "only `relight.remote` makes an RRef")

    def to_here(self, timeout: float | None = None) -> T:
        """Waits for the call, and gives a copy of its result or raises its error.

        After `timeout` seconds it raises `TimeoutError`, and the call goes on.
        """
        result: T = self._relight_task.result(timeout)
        return result

    def owner(self) -> str:
        """Waits for the call, and gives the address of the worker that holds its result."""
        return self._relight_task.owner()

    def __copy__(self) -> RRef[T]:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> RRef[T]:
        return self

    def __reduce__(self) -> Any:
        raise unsupported("pickling an RRef; give it to `relight.remote`, or call `to_here()`")

    def __repr__(self) -> str:
        return f"<{self._relight_type}>"


def new_reference(task: Task, value_type: Type) -> RRef[Any]:
    reference: RRef[Any] = object.__new__(RRef)
    reference._relight_task, reference._relight_type = task, RRefType(value_type)
    return reference


@dataclass(frozen=True)
class Referent:
    """An argument of a remote call that the worker will replace by the reference's value."""

    reference: RRef[Any]


class UserType(Compound):
    """A class, a named tuple or an enum from source, with the types of its fields."""

    def __init__(self, original: type, fields: Sequence[str], parts: Sequence[Type]) -> None:
        super().__init__(*parts)
        self.original = original
        self.fields = tuple(fields)

    @property
    def is_tuple(self) -> bool:
        return issubclass(self.original, tuple)

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return UserType(self.original, self.fields, parts)

    def __eq__(self, other: object) -> bool:
        is_same = isinstance(other, UserType) and other.original is self.original
        return is_same and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.original, self.parts))

    def __str__(self) -> str:
        return self.original.__name__


def portable(type_: Type, enclosing: tuple[Type, ...] = ()) -> Type:
    """Each program has its own types for the user's classes. This form is the same in all.

    Where a class holds its own kind, only the outermost lists its fields.
    """
    if isinstance(type_, InstanceType):
        names = [] if type_ in enclosing else sorted(type_.slots)
        held = [portable(type_.attribute_type(name), (*enclosing, type_)) for name in names]
        return UserType(type_.original, names, held)
    if isinstance(type_, EnumType) and type_.python_class:
        return UserType(type_.python_class, (), ())
    parts = [portable(part, enclosing) for part in type_.parts]
    if isinstance(type_, RecordType) and isinstance(type_.meaning, type):
        return UserType(type_.meaning, type_.fields, parts)
    if isinstance(type_, NamedTupleType):
        return NamedTupleType(type_.name.rpartition(".")[2], type_.fields, parts)
    return type_.with_parts(parts)


def travelling(type_: Type) -> Type:
    """The portable type of a remote call's result. Refuses what cannot leave its process."""
    result = portable(type_)
    for part in result.walk():
        if part is HIDDEN:
            raise unsupported("a remote call whose result is a named tuple that holds its own kind")
        if isinstance(part, (ClassType, EnumType, InterfaceType, *_BOUND_TO_PROCESS)):
            raise unsupported(f"a remote call whose result holds {an(part)}")
    return result


def reference_fits(reference: RRef[Any], type_: Type) -> bool:
    return _fits(reference._relight_type, portable(type_))


def _fits(actual: Type, wanted: Type) -> bool:
    """A reference gives only copies, so even its lists and dicts are covariant."""
    return wanted is ANY or all(
        any(_one_fits(each, option) for option in alternatives(wanted))
        for each in alternatives(actual)
    )


def _one_fits(actual: Type, wanted: Type) -> bool:
    if isinstance(actual, UserType) and isinstance(wanted, UserType):
        offered = dict(zip(actual.fields, actual.parts))
        taken = dict(zip(wanted.fields, wanted.parts))
        return actual.original is wanted.original and (
            not (offered and taken)
            or all(name in taken and _fits(part, taken[name]) for name, part in offered.items())
        )
    if type(actual) is type(wanted) and 0 < len(actual.parts) == len(wanted.parts):
        is_alike = actual.with_parts(wanted.parts) == wanted
        return is_alike and all(map(_fits, actual.parts, wanted.parts))
    return not actual.parts and is_subtype(actual, wanted)
