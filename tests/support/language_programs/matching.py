from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Optional, Union


class Op(Enum):
    ADD = 1
    NEG = 2


@dataclass
class Number:
    value: float


@dataclass
class Apply:
    op: Op
    args: list["Expression"]


Expression = Union[Number, Apply]


def evaluate(e: Expression) -> float:
    match e:
        case Number(value):
            return value
        case Apply(Op.NEG, [inner]):
            return -evaluate(inner)
        case Apply(op=Op.ADD, args=[first, *others]) if others:
            return evaluate(first) + sum(evaluate(other) for other in others)
        case _:
            raise ValueError(f"bad {e}")


def case_class_patterns():
    tree = Apply(Op.ADD, [Number(1.5), Apply(Op.NEG, [Number(4)]), Number(0.25)])
    try:
        evaluate(Apply(Op.NEG, []))
    except ValueError as error:
        return evaluate(tree), str(error)


class Point(NamedTuple):
    x: int
    y: int


def describe(value) -> str:
    match value:
        case None:
            return "none"
        case True | False:
            return "flag"
        case 0 | 1.5 | "zero" as which:
            return f"literal {which}"
        case int(n) | float(n) if n < 0:
            return f"negative {-n}"
        case str():
            return value.upper()
        case Point(x=0, y=y) | [y]:
            return f"single {y}"
        case (a, *_, b):
            return f"ends {a} {b}"
        case {"kind": "k", "size": size, **rest}:
            return f"mapping {size} {rest}"
    return "other"


def case_every_pattern():
    values = [
        None,
        False,
        0,
        1.5,
        "zero",
        -3,
        -0.5,
        9,
        "ab",
        Point(0, 2),
        Point(1, 2),
        [7],
        [],
        (1, 2.5, "z"),
    ]
    mappings = [{"kind": "k", "size": 1, "x": 2}, {"kind": "k"}]
    return (
        [describe(v) for v in values],
        [describe(m) for m in mappings],
        describe(1),
        describe((5,)),
    )


def successor(n: Optional[int]) -> int:
    match n:
        case None:
            return 0
        case other:
            return other + 1


def sign(op: Op) -> int:
    match op:
        case Op.ADD:
            return 1
        case Op.NEG:
            return -1


def case_cases_narrow_and_may_be_exhaustive():
    return [successor(n) for n in [None, 4]], [sign(op) for op in Op]
