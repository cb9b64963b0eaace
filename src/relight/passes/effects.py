"""What a node does besides computing its outputs. What cannot be classified is opaque."""

from __future__ import annotations

import enum
import functools

from relight.errors import CompileError
from relight.ir import kinds
from relight.ir.graph import UNBOUNDED, Node
from relight.ops.registry.custom import RESERVED_NAMESPACES
from relight.ops.registry.matching import operator_of
from relight.ops.registry.table import Operator
from relight.ops.registry.traits import Trait
from relight.tensor.dtypes import DType
from relight.types import structural as types
from relight.types.nominal import EnumType
from relight.types.python import StaticType, VarTupleType
from relight.types.structural import Atom, DictType, ListType, TupleType, Type, UnionType


class Effect(enum.Flag):
    NONE = 0
    # It may raise, or never finish.
    RAISES = enum.auto()
    WRITES = enum.auto()
    # It prints or warns.
    OUTPUT = enum.auto()
    RANDOM = enum.auto()
    # The gradient mode, or any other setting that is no argument.
    READS_MODE = enum.auto()
    SETS_MODE = enum.auto()
    # It runs code that is out of sight, which may keep or write whatever it can reach.
    CALLS = enum.auto()
    OPAQUE = RAISES | WRITES | OUTPUT | RANDOM | READS_MODE | SETS_MODE | CALLS


_STRUCTURAL = {
    **dict.fromkeys((kinds.CONSTANT, kinds.UNINITIALIZED, kinds.CAST, kinds.IF), Effect.NONE),
    **dict.fromkeys((kinds.GET_ATTR, kinds.CREATE_OBJECT, kinds.LIST_CONSTRUCT), Effect.NONE),
    **dict.fromkeys((kinds.TUPLE_CONSTRUCT, kinds.TUPLE_UNPACK, kinds.DICT_CONSTRUCT), Effect.NONE),
    **dict.fromkeys((kinds.LIST_UNPACK, kinds.TUPLE_INDEX, kinds.UNSUPPORTED), Effect.RAISES),
    kinds.ISINSTANCE: Effect.RAISES,
    kinds.SET_ATTR: Effect.WRITES,
}
_PLAIN_ATOMS = {
    *(types.BOOL, types.INT, types.FLOAT, types.COMPLEX, types.NUMBER, types.STR),
    *(types.NONE, types.DEVICE, types.ANY_ENUM, types.NEVER),
}
# Where one of these arguments is zero, an operator neither draws nor updates its statistics.
_TRAINING_SWITCHES = ("train", "training", "use_input_stats", "dropout", "dropout_p")


def is_plain(type_: Type) -> bool:
    """Whether no part of such a value can ever change."""
    if type(type_) is Atom:
        return type_ in _PLAIN_ATOMS
    if isinstance(type_, (TupleType, VarTupleType, UnionType)):
        return all(map(is_plain, type_.parts))
    return isinstance(type_, (EnumType, StaticType)) or type_.python_class in (DType, range)


def is_data(type_: Type) -> bool:
    """Whether such a value is made of plain values, tensors and containers alone."""
    if isinstance(type_, (TupleType, UnionType, ListType, DictType)):
        return all(map(is_data, type_.parts))
    return type_ is types.TENSOR or is_plain(type_)


def traits_of(node: Node) -> Trait:
    operator = None if node.kind in kinds.ALL else _known_operator(node)
    return operator.traits if operator else Trait.NONE


def own_effects(node: Node) -> Effect:
    """Leaves out the nodes in its blocks."""
    if node.kind == kinds.LOOP:
        trips = node.inputs[0]
        return Effect.RAISES if trips.is_constant and trips.constant == UNBOUNDED else Effect.NONE
    if node.kind in kinds.ALL:
        return _STRUCTURAL.get(node.kind, Effect.OPAQUE)
    operator = _known_operator(node)
    if operator is None or Trait.OPAQUE in operator.traits or node.may_set_requires_grad:
        return Effect.OPAQUE
    if Trait.OUTPUT in operator.traits:
        return Effect.OUTPUT | Effect.RAISES
    takes_objects = not all(is_data(value.type) for value in node.inputs)
    if takes_objects and Trait.ONLY_MOVES not in operator.traits:
        return Effect.OPAQUE
    effects = _declared_effects(operator)
    if Effect.RANDOM in effects and effects != Effect.OPAQUE and _is_switched_off(node):
        effects &= ~Effect.RANDOM
    is_writing = any(_writable(operator)) and written_inputs(node)
    return effects | Effect.WRITES if is_writing else effects


def written_inputs(node: Node) -> list[int]:
    """The positions of the arguments that an operator writes."""
    written, statistics = _writable(operator_of(node))
    return written if not statistics or _is_switched_off(node) else written + statistics


@functools.cache
def _writable(operator: Operator) -> tuple[list[int], list[int]]:
    """The arguments that it always writes, and those that it writes in training."""
    name, formals = operator.schema.name, operator.schema.arguments
    written = [i for i, formal in enumerate(formals) if formal.is_written]
    if not written and formals and name.endswith("_") and not name.endswith("__"):
        written = [0]
    if Trait.TRACKS_STATISTICS not in operator.traits:
        return written, []
    return written, [i for i, formal in enumerate(formals) if formal.name.startswith("running_")]


def _known_operator(node: Node) -> Operator | None:
    if node.kind.partition("::")[0] not in RESERVED_NAMESPACES:
        return None
    try:
        return None if node.blocks else operator_of(node)
    except CompileError:
        return None


@functools.cache
def _declared_effects(operator: Operator) -> Effect:
    schema, traits = operator.schema, operator.traits
    if traits & (Trait.ONLY_RAISES | Trait.ONLY_CHECKS):
        return Effect.RAISES
    if Trait.SETS_MODE in traits:
        return Effect.SETS_MODE
    writes = any(formal.is_written for formal in schema.arguments)
    if schema.result is types.NONE and not writes:
        # It gives nothing, so it is there for an effect that its schema does not show.
        return Effect.OPAQUE
    effects = Effect.NONE if Trait.NEVER_RAISES in traits else Effect.RAISES
    if not schema.arguments or Trait.READS_MODE in traits:
        effects |= Effect.READS_MODE
    may_draw = any(
        formal.name in ("dropout", "dropout_p") or types.GENERATOR in formal.type.walk()
        for formal in schema.arguments
    )
    return effects | Effect.RANDOM if may_draw or Trait.RANDOM in traits else effects


def _is_switched_off(node: Node) -> bool:
    """Whether a training switch is zero. No operator has both dropout and statistics."""
    return any(
        formal.name in _TRAINING_SWITCHES and value.is_constant and value.constant == 0
        for formal, value in zip(operator_of(node).schema.arguments, node.inputs)
    )
