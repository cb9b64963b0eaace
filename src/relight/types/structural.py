"""Types that are equal when their parts are. `str` of a type is its annotation."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence


class Type:
    parts: tuple[Type, ...] = ()
    # The class of its values, for a type from Python source that has one of its own.
    python_class: type | None = None
    # For a container whose parts are inferred, where it is made. Equality ignores it.
    origin: Hashable = None

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return self

    def schema_text(self) -> str:
        """The spelling in schemas and graphs, such as `int[]` for `List[int]`."""
        return str(self)

    def walk(self) -> Iterator[Type]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def __repr__(self) -> str:
        return str(self)


class Atom(Type):
    """A type with no parts. Each exists once, so they compare by identity."""

    def __init__(self, annotation: str, in_schema: str | None = None) -> None:
        self.annotation = annotation
        self.in_schema = in_schema or annotation

    def schema_text(self) -> str:
        return self.in_schema

    def __str__(self) -> str:
        return self.annotation


TENSOR = Atom("Tensor")
INT = Atom("int")
FLOAT = Atom("float")
COMPLEX = Atom("complex")
BOOL = Atom("bool")
STR = Atom("str")
NONE = Atom("NoneType")
NUMBER = Atom("number", "Scalar")
DEVICE = Atom("Device")
STREAM = Atom("Stream")
GENERATOR = Atom("Generator")
STORAGE = Atom("Storage")
CAPSULE = Atom("Capsule")
ANY = Atom("Any")
ANY_ENUM = Atom("AnyEnum", "AnyEnumType")
FUNCTION = Atom("Function")
# The type of no value: of the items of a list that stays empty, or of a call that always raises.
NEVER = Atom("Never")

ATOMS = (
    *(TENSOR, INT, FLOAT, COMPLEX, BOOL, STR, NONE, NUMBER, DEVICE),
    *(STREAM, GENERATOR, STORAGE, CAPSULE, ANY, ANY_ENUM, FUNCTION, NEVER),
)


class Variable(Type):
    """The `t` of a generic schema."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variable) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name


class Compound(Type):
    head: str

    def __init__(self, *parts: Type) -> None:
        self.parts = parts

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return type(self)(*parts)

    def schema_text(self) -> str:
        return f"{self.head}({', '.join(part.schema_text() for part in self.parts)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.parts == self.parts

    def __hash__(self) -> int:
        return hash((self.head, self.parts))

    def __str__(self) -> str:
        return f"{self.head}[{', '.join(map(str, self.parts)) or '()'}]"


class ListType(Compound):
    head = "List"

    @property
    def element(self) -> Type:
        return self.parts[0]

    def schema_text(self) -> str:
        return f"{self.element.schema_text()}[]"


class DictType(Compound):
    head = "Dict"

    @property
    def key(self) -> Type:
        return self.parts[0]

    @property
    def value(self) -> Type:
        return self.parts[1]


class FutureType(Compound):
    head = "Future"


class AwaitType(FutureType):
    """A future whose call is made only when it is first waited for, by the waiter."""

    head = "Await"


class TupleType(Compound):
    head = "Tuple"

    def schema_text(self) -> str:
        return super().schema_text().removeprefix(self.head)


class NamedTupleType(TupleType):
    def __init__(self, name: str, fields: Sequence[str], parts: Sequence[Type]) -> None:
        super().__init__(*parts)
        self.name = name
        self.fields = tuple(fields)

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return NamedTupleType(self.name, self.fields, parts)

    def schema_text(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        same_fields = isinstance(other, NamedTupleType) and other.fields == self.fields
        return same_fields and super().__eq__(other)

    __hash__ = Compound.__hash__

    def __str__(self) -> str:
        return self.name


class UnionType(Compound):
    """Made by `union`. `Optional[T]` is the union of `T` and `NoneType`."""

    head = "Union"

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return union(parts)

    def optional_of(self) -> Type | None:
        """`T`, if this is `Optional[T]` for a `T` that is no union."""
        others = [part for part in self.parts if part is not NONE]
        return others[0] if len(others) == 1 else None

    def schema_text(self) -> str:
        inner = self.optional_of()
        return f"{inner.schema_text()}?" if inner else super().schema_text()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnionType) and set(other.parts) == set(self.parts)

    def __hash__(self) -> int:
        return hash(frozenset(self.parts))

    def __str__(self) -> str:
        inner = self.optional_of()
        return f"Optional[{inner}]" if inner else super().__str__()


def alternatives(type_: Type) -> tuple[Type, ...]:
    if isinstance(type_, UnionType):
        return type_.parts
    return () if type_ is NEVER else (type_,)


def union(types: Iterable[Type]) -> Type:
    parts = list(dict.fromkeys(part for type_ in types for part in alternatives(type_)))
    if ANY in parts or not parts:
        return ANY if parts else NEVER
    return parts[0] if len(parts) == 1 else UnionType(*parts)


def optional(type_: Type) -> Type:
    return union((type_, NONE))


def without_none(type_: Type) -> Type:
    others = [part for part in alternatives(type_) if part is not NONE]
    return union(others) if others else type_


def is_ordinary(type_: Type) -> bool:
    """Whether values of the type are ordinary Python values, apart from their tensors."""
    atoms = (TENSOR, INT, FLOAT, BOOL, STR, NONE, NUMBER)
    compounds = (ListType, DictType, TupleType, UnionType)
    return all(part in atoms or type(part) in compounds for part in type_.walk())
