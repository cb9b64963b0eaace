"""Makes a method of a recording: its arguments and their checks, its state, and its result."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from relight.bridge.tracing import places
from relight.bridge.tracing.emitter import Emitter
from relight.bridge.tracing.nests import Leaf, filled, items_of
from relight.bridge.tracing.recording import Recording
from relight.bridge.tracing.state import Slot, State, module_paths
from relight.bridge.tracing.translation import Translator, is_needed
from relight.errors import UnsupportedError, an
from relight.frontend.builder import Builder
from relight.frontend.context import Context
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Graph, Value
from relight.ops.registry.table import overloads
from relight.types.nominal import ClassType
from relight.types.schema import Argument, Schema
from relight.types.structural import (
    INT,
    STR,
    TENSOR,
    DictType,
    ListType,
    NamedTupleType,
    TupleType,
    Type,
    union,
)
from relight.values.conformance import type_of
from relight.values.objects import Object

Runner = Callable[[Function, tuple[Any, ...]], Any]


def _schemas(name: str) -> list[Schema]:
    return [each.schema for each in overloads(name)]


def _placeholders(recording: Recording) -> dict[Any, Any]:
    """Each input's node, with its tensor if export has made a constant of it."""
    program = recording.program
    specs = program.graph_signature.input_specs
    nodes = program.graph.find_nodes(op="placeholder")
    return {node: program.constants.get(spec.target) for node, spec in zip(nodes, specs)}


def slots_read(recording: Recording, state: State) -> set[Slot]:
    given = [node for node, constant in _placeholders(recording).items() if constant is None]
    held = given[len(recording.examples) :]
    return {slot for slot, node in zip(state.slots, held) if is_needed(node)}


class MethodBuilder:
    def __init__(self, name: str, root: Object, state: State, runner: Runner) -> None:
        owner, self._places = root.type, module_paths(root)
        self._name = f"{owner}.{name}"
        self._state = state
        self._runner = runner
        self._graph = Graph()
        self._modules = {(): self._graph.add_parameter(owner, "self")}
        context = Context(places.NOWHERE.source, lambda name: None, _schemas, runner)
        self._builder = Builder(context, self._graph, places.NOWHERE)
        self._emitter = Emitter(self._builder, f"{owner.short_name}.{name}")
        self.translator = Translator(self._emitter, self._compiled_module)
        self._named_tuples: dict[object, NamedTupleType] = {}

    def build(self, recording: Recording, used: set[Slot]) -> Function:
        b, state = self._builder, self._state
        taken, paths = self._take_arguments(recording)
        for index, dim in recording.fixed_sizes:
            size = recording.examples[index].size(dim)
            self._emitter.require_equal(
                b.call("aten::size", taken[index], b.constant(dim)),
                size,
                f"`{paths[index]}` has size {size} in dimension {dim}, as its cache has",
            )
        for module in recording.modes:
            path, mode = state.paths[module], "training" if module.training else "eval"
            self._emitter.require_equal(
                self._attribute(self._module(path), "training"),
                bool(module.training),
                f"`{'.'.join(('self', *path))}` is in {mode} mode",
            )
        # A first call says nothing of what a later one finds in a slot that it assigns.
        assigned = {
            slot: leaf
            for slot, leaf in recording.assigned.items()
            if not slot.is_plain or slot in used
        }
        held = {slot: self._get(slot) for slot in assigned}
        for slot, value in held.items():
            if slot in used:
                self._require_like(value, state.tensors[state.slots.index(slot)], str(slot))
        given = iter([*taken, *(held.get(slot, slot) for slot in state.slots)])
        inputs = [
            functools.partial(self._input, next(given) if constant is None else constant)
            for constant in _placeholders(recording).values()
        ]
        outputs = self.translator.run(recording, inputs)
        b.span = places.NOWHERE
        for slot, leaf in assigned.items():
            b.emit(kinds.SET_ATTR, [self._module(slot.path), outputs[leaf.index]], [], slot.name)
        outputs = [*map(self._emitter.value, outputs)]
        type_ = self._type(recording.result, lambda leaf: outputs[leaf.index].type)
        self._graph.add_return(self._emitter.value(filled(recording.result, outputs), type_))
        formals = tuple(Argument(value.name, value.type) for value in self._graph.parameters)
        schema = Schema(self._name, formals, (Argument("", self._graph.returns[0].type),))
        graph = self._graph  # Not through `self`, which would keep the original module alive.
        return Function(self._name, lambda: schema, lambda _: graph, self._runner)

    def _take_arguments(self, recording: Recording) -> tuple[list[Value], list[str]]:
        """Their tensors, and how the caller would name each."""
        taken, paths, types = list[Value](), list[str](), [TENSOR] * len(recording.examples)
        for name, nest in recording.arguments.items():
            parameter = self._graph.add_parameter(self._type(nest, lambda _: TENSOR), name)
            for tensor, path in self._emitter.take_apart(parameter, nest, name, types):
                self._require_like(tensor, recording.examples[len(taken)], path)
                taken.append(tensor)
                paths.append(path)
        return taken, paths

    def _input(self, source: Any) -> Value:
        if isinstance(source, Slot):
            return self._get(source)
        if isinstance(source, Value):
            return source
        if isinstance(source, torch.ScriptObject):
            packed = self._state.scripts.copy_of_packed(source)
            return self._builder.constant(packed, packed.type)
        if not torch.is_tensor(source):
            raise self._builder.unsupported(f"tracing with {an(type(source).__name__)}")
        return self._builder.constant(self._state.copy(source, "a constant"))

    def _module(self, path: Any) -> Value:
        if path not in self._modules:
            self._modules[path] = self._attribute(self._module(path[:-1]), path[-1])
        return self._modules[path]

    def _compiled_module(self, module: Object) -> Value:
        """Looked up anew, as this may be inside a branch."""
        return functools.reduce(self._attribute, self._places[module], self._modules[()])

    def _get(self, slot: Slot) -> Value:
        return self._attribute(self._module(slot.path), slot.name)

    def _attribute(self, owner: Value, name: str) -> Value:
        assert isinstance(owner.type, ClassType)
        type_ = owner.type.attribute_type(name)
        value = self._builder.emit(kinds.GET_ATTR, [owner], [type_], name).output
        value.name = name
        return value

    def _type(self, nest: Any, of_leaf: Callable[[Leaf], Type]) -> Type:
        if isinstance(nest, Leaf):
            return of_leaf(nest)
        if not isinstance(nest, (tuple, list, dict)):
            if nest is not None and type(nest) not in (bool, int, float, str):
                raise UnsupportedError(
                    f"{an(type(nest).__name__)} among a trace's arguments or results",
                    help="use tensors, numbers and strings, in tuples, lists and dicts",
                )
            return type_of(nest)
        parts = [self._type(item, of_leaf) for item in items_of(nest)]
        if isinstance(nest, tuple):
            return self._tuple_type(nest, parts)
        element = union(parts or [TENSOR])
        if isinstance(nest, list):
            return ListType(element)
        key = union(map(type_of, nest or [""]))
        if key not in (STR, INT):
            raise UnsupportedError("a trace with a dict whose keys are not all strings or all ints")
        return DictType(key, element)

    def _tuple_type(self, nest: tuple[Any, ...], parts: list[Type]) -> Type:
        fields = getattr(nest, "__match_args__", None)
        if not fields:
            return TupleType(*parts)
        if (key := (type(nest), *parts)) not in self._named_tuples:
            name = self._state.class_names.qualify(type(nest).__name__)
            self._named_tuples[key] = NamedTupleType(name, fields, parts)
        return self._named_tuples[key]

    def _require_like(self, value: Value, example: Any, path: str) -> None:
        rank, emitter = self._builder.call("aten::dim", value), self._emitter
        emitter.require_equal(rank, example.dim(), f"`{path}` has {example.dim()} dimensions")
        emitter.require_dtype(value, example.dtype, f"`{path}`")
