import dataclasses
import functools
import operator
from abc import ABC, abstractmethod
from collections import namedtuple
from dataclasses import InitVar, dataclass, field
from enum import Enum, Flag, IntEnum, StrEnum, auto
from typing import ClassVar, Generic, List, NamedTuple, Optional, Protocol, TypeVar

import relight


class Shape(ABC):
    sides = 0
    made = 0

    def __init__(self, name: str) -> None:
        self.name = name
        self.__secret = len(name)
        Shape.made += 1

    @abstractmethod
    def area(self) -> float: ...

    def describe(self) -> str:
        return f"{self.name} {self.sides} {self.area():.1f} {self.__secret}"

    @classmethod
    def kind(cls) -> str:
        return cls.__name__ + str(cls.sides)

    @staticmethod
    def unit() -> int:
        return 1


class Rectangle(Shape):
    sides = 4

    def __init__(self, width: float, height: float) -> None:
        super().__init__("rectangle")
        self.width, self.height = width, height

    def area(self) -> float:
        return self.width * self.height

    @classmethod
    def standard(cls):
        return cls(2.0, 2.0) if cls is Rectangle else cls(3)


class Square(Rectangle):
    def __init__(self, side: float) -> None:
        Rectangle.__init__(self, side, side)
        self.name = "square"

    def describe(self) -> str:
        return super().describe() + "!"

    @classmethod
    def kind(cls) -> str:
        return "very " + super().kind()


class Dot(Shape):
    def area(self) -> float:
        return 0


def case_inheritance():
    before = Shape.made
    shapes: List[Shape] = [Rectangle(1.5, 2.0), Square(2)]
    shapes.append(Dot("dot"))
    return (
        [
            (s.describe(), s.kind(), s.area(), isinstance(s, Rectangle), type(s) is Rectangle)
            for s in shapes
        ],
        [s.width for s in shapes if isinstance(s, Rectangle)],
        (Square.standard().area(), Rectangle.standard().area(), Square.unit(), shapes[0].unit()),
        (Dot.made - before, issubclass(Square, Shape), [getattr(s, "width", None) for s in shapes]),
    )


class Base:
    def trail(self) -> List[str]:
        return ["base"]


class Left(Base):
    def trail(self) -> List[str]:
        return ["left"] + super().trail()


class Right(Base):
    def trail(self) -> List[str]:
        return ["right"] + super(Right, self).trail()


class Both(Left, Right):
    pass


def case_diamond():
    return [maker().trail() for maker in (Both, Left)]


class Gauge:
    limit = 10

    def __init__(self) -> None:
        self._level = 0
        self.cache = None
        self.history = []

    @property
    def level(self) -> int:
        return self._level

    @level.setter
    def level(self, value: int) -> None:
        self.history.append(value)
        self._level = min(value, self.limit)

    def doubled(self) -> int:
        if self.cache is None:
            self.cache = self.level * 2
        return self.cache

    def reset(self) -> None:
        self.cache = None


def case_properties_and_inferred_attributes():
    a, b = Gauge(), Gauge()
    a.limit += 5
    a.level = 12
    b.level += 12
    return a.level, b.level, a.doubled(), a.history, Gauge.limit


def case_a_call_undoes_narrowing():
    gauge = Gauge()
    gauge.doubled()
    out = []
    if gauge.cache is not None:
        out.append(gauge.cache + 1)
        for _ in range(2):
            out.append(gauge.cache)
            gauge.reset()
        try:
            out.append(gauge.cache + 1)
        except TypeError:
            out.append(-1)
    return out


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x: float, y: float) -> None:
        self.x, self.y = x, y

    def __add__(self, other):
        if not isinstance(other, Vector):
            return NotImplemented
        return Vector(self.x + other.x, self.y + other.y)

    def __radd__(self, other):
        return Vector(self.x + other, self.y + other)

    def __imul__(self, k: float):
        self.x, self.y = self.x * k, self.y * k
        return self

    def __matmul__(self, other: "Vector") -> float:
        return self.x * other.x + self.y * other.y

    def __neg__(self):
        return Vector(-self.x, -self.y)

    def __abs__(self):
        return (self @ self) ** 0.5

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vector) and (self.x, self.y) == (other.x, other.y)

    def __hash__(self) -> int:
        return hash((self.x, self.y))

    def __iter__(self):
        yield self.x
        yield self.y


def case_magic_methods():
    v = alias = Vector(3, 4.0)
    v *= 2
    v += -Vector(1, 1)
    x, y = sum([v, alias])
    names = {Vector(1, 2): "a"}
    return (
        x,
        y,
        abs(alias),
        v != alias,
        v == 3,
        names[Vector(1, 2)],
        Vector(5, 7) in [None, v],
        len({v, v + Vector(0, 0)}),
        v,
    )


@functools.total_ordering
class Rank:
    def __init__(self, n: int) -> None:
        self.n = n

    def __eq__(self, other):
        return self.n == other.n

    def __lt__(self, other):
        return self.n < other.n


def case_total_ordering():
    a, b = Rank(1), Rank(2)
    return a <= b, a > b, a >= a, max([a, b]).n, [r.n for _, r in sorted([(0, b), (0, a)])]


class Countdown:
    def __init__(self, n: int) -> None:
        self.n = n

    def __iter__(self):
        return self

    def __next__(self) -> int:
        if self.n == 0:
            raise StopIteration
        self.n -= 1
        return self.n


class Squares:
    def __len__(self) -> int:
        return 3

    def __getitem__(self, key):
        if isinstance(key, slice):
            return key.indices(3)
        if key >= 3:
            raise IndexError(key)
        return key * key


def case_iteration_protocols():
    c = Countdown(4)
    return (
        next(c),
        list(c),
        next(c, None),
        list(Squares()),
        list(reversed(Squares())),
        4 in Squares(),
        Squares()[1:],
    )


class Node:
    def __init__(self, key: int) -> None:
        self.key = key
        self.left = None
        self.right: Optional[Node] = None

    def insert(self, key: int) -> None:
        if key < self.key:
            if self.left:
                self.left.insert(key)
            else:
                self.left = Node(key)
        elif self.right is None:
            self.right = Node(key)
        else:
            self.right.insert(key)

    def keys(self):
        if self.left is not None:
            yield from self.left.keys()
        yield self.key
        if self.right:
            yield from self.right.keys()


def height(node: Optional[Node]) -> int:
    return 0 if node is None else 1 + max(height(node.left), height(node.right))


def case_recursive_class():
    root = Node(5)
    for key in [2, 8, 1, 9, 3, 10]:
        root.insert(key)
    last = root
    while last.right is not None:
        last = last.right
    return list(root.keys()), height(root), last.key, root.left.left.key


@dataclass
class Item:
    name: str
    price: float = 1.0
    tags: List[str] = field(default_factory=list, compare=False)
    discount: InitVar[float] = 0.0
    total: float = field(init=False, repr=False)
    currency: ClassVar[str] = "EUR"

    def __post_init__(self, discount: float) -> None:
        self.total = self.price - discount


@dataclass(kw_only=True)
class Gift(Item):
    to: Optional[str] = None


@dataclass(frozen=True, order=True, slots=True)
class Key:
    major: int
    minor: int = 0


def case_dataclasses():
    gift, key = Gift("pen", 2.5, ["blue"], 0.5, to="me"), Key(1)
    try:
        key.major = 2
    except AttributeError as error:
        frozen = str(error)
    return (
        [
            repr(gift),
            gift.total,
            gift.currency,
            gift == Item("pen", 2.5),
            Item("a") == Item("a", tags=["x"]),
        ],
        [
            frozen,
            sorted([Key(2), key, Key(1, -1)]),
            {key: 1}[Key(1, 0)],
            dataclasses.replace(key, minor=3),
        ],
        [dataclasses.asdict(key), dataclasses.astuple(key), gift],
    )


class Circle(NamedTuple):
    radius: float


class Box(NamedTuple):
    side: float


Point = namedtuple("Point", "x y", defaults=[0])


def case_named_tuples():
    p = Point(1)._replace(y="up")
    return (
        [isinstance(s, Circle) for s in [Circle(1.0), Box(1.0)]],
        [
            p,
            p._asdict(),
            p._fields,
            p == (1, "up"),
            p + (2,),
            p[::-1],
            Point(*[3, 4]),
            Point._make([5, 6]),
            len(p),
        ],
    )


class Permission(Flag):
    READ = auto()
    WRITE = auto()


class Level(IntEnum):
    LOW = 0
    HIGH = 2


class Unit(StrEnum):
    METRE = "m"


class Planet(Enum):
    EARTH = (6.0, 2.0)
    HOME = (6.0, 2.0)
    MARS = (1.0, 0.5)

    def __init__(self, mass: float, radius: float) -> None:
        self.mass = mass

    @property
    def density(self) -> float:
        return self.mass / self.value[1]

    @classmethod
    def heaviest(cls) -> "Planet":
        return max(cls, key=lambda planet: planet.mass)


def case_enums():
    both = Permission.READ | Permission.WRITE
    try:
        Level(1)
    except ValueError as error:
        unknown = str(error)
    return (
        [Permission.READ in both, both & ~Permission.READ, bool(both ^ both), both.value],
        [
            "abc"[Level.HIGH],
            bool(Level.LOW),
            Level.HIGH == 2,
            f"{Level.HIGH}",
            sorted([Level.HIGH, Level.LOW]),
            unknown,
        ],
        [Unit.METRE == "m", Unit.METRE.upper(), "k" + Unit.METRE, Unit("m")],
        [
            [p.density for p in Planet],
            Planet.heaviest(),
            Planet.HOME is Planet.EARTH,
            len(Planet),
            list(Planet.__members__),
        ],
    )


@relight.interface
class Stage:
    def run(self, x: int) -> int:
        pass


class Sized(Protocol):
    def size(self) -> int: ...


class Double:
    def run(self, x: int) -> int:
        return x * 2

    def size(self) -> int:
        return 2


class Offset:
    def __init__(self, by: int) -> None:
        self.by = by

    def run(self, x: int) -> int:
        return x + self.by


def run_all(stages: List[Stage], x: int, sized: Sized) -> int:
    for stage in stages:
        x = stage.run(x)
    return x + sized.size()


def case_interfaces():
    return run_all([Double(), Offset(1), Double()], 3, Double())


T = TypeVar("T")


class Stack(Generic[T]):
    def __init__(self) -> None:
        self.items: List[T] = []

    def push(self, item: T) -> None:
        self.items.append(item)

    def pop(self) -> T:
        return self.items.pop()


def case_generic_class():
    numbers, words = Stack[int](), Stack()
    numbers.push(1)
    words.push("a")
    return numbers.pop() + 1, words.pop().upper()


def case_new_only_allocates():
    blank = Offset.__new__(Offset)
    had = hasattr(blank, "by")
    try:
        blank.run(1)
    except AttributeError as error:
        message = str(error)
    blank.by = 4
    return had, message, blank.run(1)


ORIGIN = Offset(7)


def case_global_instance():
    return ORIGIN.run(1), ORIGIN is ORIGIN


class Cursor:
    def __init__(self, nodes: List[Node]) -> None:
        self.nodes = nodes
        self.position = 0

    @property
    def current(self) -> Node:
        return self.nodes[self.position]


def case_a_property_is_never_narrowed_through():
    full = Node(1)
    full.insert(0)
    cursor = Cursor([full, Node(2)])
    if cursor.current.left is not None:
        cursor.position = 1
        return cursor.current.left is None


class Leaf(NamedTuple):
    key: Key


class Branch(NamedTuple):
    left: "Leaf | Branch"
    right: "Optional[Branch]" = None


def leaves(tree: "Leaf | Branch | None") -> int:
    match tree:
        case Branch(left, right):
            return leaves(left) + leaves(right)
    return tree is not None


def case_recursive_named_tuples():
    tree = Branch(Leaf(Key(0)))
    for _ in range(20):
        tree = Branch(tree.left, tree)
    small = Branch(Leaf(Key(1)), Branch(Leaf(Key(2))))
    return leaves(tree), str(small), [part is None for part in small.right], len(small), small[0]


class Lazy:
    def __init__(self) -> None:
        self.runs = 0

    @functools.cached_property
    def answer(self) -> int:
        self.runs += 1
        return 7


def case_cached_property_and_attrgetter():
    lazy = Lazy()
    keys = sorted([Key(2), Key(1, 5)], key=operator.attrgetter("minor", "major"))
    return lazy.answer + lazy.answer, lazy.runs, keys
