"""What the structural nodes do at run time, for every engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from relight.errors import an, index_error, program_error, unsupported
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Node
from relight.ops.builtins.containers import checked_key
from relight.ops.registry.matching import operator_of
from relight.tensor.primitive import UntraceableError
from relight.types.nominal import ClassType
from relight.types.structural import ANY, Type, alternatives
from relight.types.subtyping import is_subtype
from relight.values.conformance import conforms, exact_class
from relight.values.objects import UNINITIALIZED


def unpack_list(items: list[Any], count: int) -> list[Any]:
    if len(items) != count:
        raise program_error(ValueError, f"a list of {len(items)} cannot be unpacked into {count}")
    return items


def index_tuple(items: tuple[Any, ...], index: int) -> Any:
    if not -len(items) <= index < len(items):
        raise index_error(f"index {index} is out of range for a tuple of {len(items)}")
    return items[index]


def build_dict(*entries: Any) -> dict[Any, Any]:
    return dict(zip(map(checked_key, entries[::2]), entries[1::2]))


def is_instance(value: Any, declared: Type, candidates: Sequence[Type]) -> bool:
    """A container's type is the alternative of `declared` that its contents fit."""
    if not isinstance(value, (tuple, list, dict)):
        return has_type(value, candidates)
    if declared is ANY:
        fits = has_type(value, candidates)
        # An empty container fits every element type, so only a no is certain.
        answers = {fits} if value or not fits else set()
    else:
        possible = [part for part in alternatives(declared) if conforms(value, part)]
        answers = {any(is_subtype(part, c) for c in candidates) for part in possible}
    if len(answers) != 1:
        raise unsupported(f"`isinstance` on {an(declared)} whose contents do not tell its type")
    return answers.pop()


def has_type(value: Any, candidates: Sequence[Type]) -> bool:
    return any(conforms(value, candidate) for candidate in candidates)


def telling_classes(node: Node) -> frozenset[type] | None:
    """The classes of the values that pass a `prim::isinstance`, if the class alone tells."""
    candidates = node.attributes.get("types", Kind.TYPES)
    possible = alternatives(node.inputs[0].type)
    passing = {exact_class(candidate) for candidate in candidates}
    failing = {exact_class(part) for part in possible if part not in candidates}
    is_told = all(each in possible for each in candidates) and passing.isdisjoint({None, *failing})
    return frozenset(filter(None, passing)) if is_told else None


def refuse(message: str) -> NoReturn:
    raise unsupported(message)


def refuse_to_record(*inputs_and_reason: Any) -> NoReturn:
    """Only generated Python runs a subgraph, which has to be linked like any other callee."""
    raise UntraceableError(inputs_and_reason[-1])


def outputs_of_success(try_: Node, results: Sequence[Any]) -> list[Any]:
    """Those of a `try` whose block has given these results, and raised nothing."""
    return [False, *[UNINITIALIZED] * (len(try_.outputs) - len(results) - 1), *results]


def slot_of(node: Node) -> int:
    owner = node.inputs[0].type
    assert isinstance(owner, ClassType)
    return owner.slots[node.name]


def implementation(node: Node) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The function for a node that is no more than a call, and what follows its inputs."""
    match node.kind:
        case kinds.LIST_UNPACK:
            return unpack_list, (len(node.outputs),)
        case kinds.TUPLE_INDEX:
            return index_tuple, ()
        case kinds.DICT_CONSTRUCT:
            return build_dict, ()
        case kinds.ISINSTANCE if "by_contents" in node.attributes:
            return has_type, (node.attributes.get("types", Kind.TYPES),)
        case kinds.ISINSTANCE:
            return is_instance, (node.inputs[0].type, node.attributes.get("types", Kind.TYPES))
        case kinds.FORK:
            return refuse_to_record, ("it forks",)
        case kinds.GENERATOR:
            return refuse_to_record, ("it makes a generator",)
        case kinds.UNSUPPORTED:
            return refuse, (node.attributes.get("message", Kind.STRING),)
    return operator_of(node).function, ()
