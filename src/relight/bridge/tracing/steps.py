"""Adds to export's record what export cannot record itself."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import fx
from torch.fx.experimental import proxy_tensor
from torch.utils._pytree import tree_leaves, tree_map

from relight.bridge.tracing import places
from relight.bridge.tracing.examples import (
    as_fakes,
    example_of,
    forget_constant,
    is_exotic,
    unrecorded,
)
from relight.errors import CompileError, Error, raise_if_from_handler
from relight.types.structural import TENSOR, Type
from relight.values.conformance import type_of

LIBRARY = torch.library.Library("relight_tracing", "DEF")
LIBRARY.define("check(Scalar condition, str assumption) -> ()")
# Its node's `meta` holds a `Step`. A number among the results goes in a tensor.
LIBRARY.define("step(Any[] operands) -> Tensor[]")
CHECK = fx.node.has_side_effect(torch.ops.relight_tracing.check.default)
STEP = fx.node.has_side_effect(torch.ops.relight_tracing.step.default)
LIBRARY.impl("check", lambda condition, assumption: None, "CompositeExplicitAutograd")
torch.library.register_fake(CHECK, lambda condition, assumption: None, lib=LIBRARY)
_KEY = "relight_step"
_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


class Step(Protocol):
    """Such as a loop or a use of a script. Its operands and results are tensors and numbers."""

    def run(self, operands: Sequence[Any]) -> Sequence[Any]:
        """On real values."""


def step_of(node: Any) -> tuple[Step, list[Type]]:
    """With the types of its results."""
    return node.meta[_KEY]  # type: ignore[no-any-return]


def _boxed(value: Any) -> Any:
    dtype = _NUMBER_DTYPES.get(type(value))
    return torch.tensor(value, dtype=dtype) if dtype else value


class Block(NamedTuple):
    """The record of a branch, or of a loop's test or body.

    Its graph takes the function's arguments, and then what that `captured` from outside.
    """

    graph: Any
    captured: list[Captured]

    def run(self, arguments: Sequence[Any], captured: Sequence[Any]) -> list[Any]:
        inputs = [*map(_boxed, arguments), *captured]
        values = dict(zip(self.graph.find_nodes(op="placeholder"), inputs))
        for node in (each for each in self.graph.nodes if each.op == "call_function"):
            args, keywords = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.target is CHECK and not args[0]:
                raise CompileError(
                    f"a loop is recorded once, but not every trip is one in which {args[1]}",
                    help="branch with `torch.cond`, and hand sizes only to operators",
                )
            if node.target is STEP:
                values[node] = [*map(_boxed, step_of(node)[0].run(*args))]
            else:
                values[node] = node.target(*args, **keywords)
        return list(fx.map_arg(self.graph.output_node().args[0], values.__getitem__))


class Captured(NamedTuple):
    node: Any
    example: Any


class Recorder:
    """For use inside the function that is being exported."""

    def __init__(self) -> None:
        self.tracer = proxy_tensor.get_proxy_mode().tracer
        self._mode = torch._guards.detect_fake_mode()
        self._record_operator = proxy_tensor.proxy_call
        # For each block that is open, the examples that it has written and their former values.
        self._written: list[list[tuple[Any, Any]]] = []

    @property
    def latest(self) -> Any:
        """The node that was recorded last, if any."""
        return next(iter(reversed(self.tracer.graph.nodes)), None)

    def operator(self, mode: Any, function: Any, is_pre_dispatch: bool, *arguments: Any) -> Any:
        """Stands in for `proxy_call`. Where a shape rule fails, the example gives the shapes."""
        schema = function._schema
        if self._written and schema.is_mutable:
            self._may_write(_written_arguments(schema, *arguments))
        if function.namespace != LIBRARY.ns and any(map(is_exotic, tree_leaves(arguments))):
            node = self.tracer.create_node(
                "call_function", function, *tree_map(self.node_of, arguments)
            )
            return self._computed(node, arguments)
        latest = self.latest
        try:
            result = self._record_operator(mode, function, is_pre_dispatch, *arguments)
            if isinstance(result, (int, float)) and self.latest is not latest:
                # Python gets it as it is, so the trace has to check it.
                self.latest.meta.setdefault("val", result)
            if is_exotic(result) and self.latest is not latest:
                # Export's example of a sparse result has no entries.
                return self._computed(self.latest, arguments)
            return result
        except Exception as error:
            raise_if_from_handler(error)
            node = self.latest
            is_recorded = node is not latest and getattr(node, "target", None) is function
            if isinstance(error, Error) or schema.is_mutable or not is_recorded:
                raise
        return self._computed(node, arguments)

    def _computed(self, node: Any, arguments: Any) -> Any:
        args, keywords = tree_map(example_of, arguments)
        # Export's Python versions of some operators take no quantized tensors.
        with unrecorded(), torch._C._DisablePythonDispatcher():
            result = node.target(*args, **keywords)
        return self._track(node, result)

    def stand_in(self, placeholder: Any, example: Any) -> Any:
        """For an input that export was given as another tensor."""
        return self._track(self.node_of(placeholder), example)

    def step(self, step: Step, operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """Records it, and gives Python's stand-ins for the example's `results`."""
        given = [
            each.node if isinstance(each, Captured) else self.node_of(each) for each in operands
        ]
        node = self.tracer.create_node("call_function", STEP, (given,), {})
        node.meta[_KEY] = step, [TENSOR if torch.is_tensor(e) else type_of(e) for e in results]
        stand_ins = self._stand_ins(node, results)
        places.mark_new_nodes(self.tracer.graph)
        return stand_ins

    def lend(self, operands: Sequence[Any]) -> list[Any]:
        """The examples of a step's operands, which it may write to."""
        self._forget_values()
        self._may_write([each for each in operands if not isinstance(each, Captured)])
        return [e.example if isinstance(e, Captured) else example_of(e) for e in operands]

    def block(self, function: Callable[..., Sequence[Any]], examples: Sequence[Any]) -> Block:
        """Records a call with stand-ins for `examples` apart, and leaves no mark on the record."""
        self._forget_values()
        tensors = {slot.proxy.node: each for each, slot in self.tracer.tensor_tracker.items()}
        with self._apart() as scratch:
            inputs = [scratch.placeholder(f"input_{number}") for number in range(len(examples))]
            outputs = function(
                *(self._stand_ins(n, [e], False)[0] for n, e in zip(inputs, examples))
            )
            scratch.output([*map(self.node_of, outputs)])
            places.mark_new_nodes(scratch)
            graph, outside = _closed(scratch)
        return Block(graph, [self._captured(node, tensors) for node in outside])

    def _captured(self, node: Any, tensors: dict[Any, Any]) -> Captured:
        if node.op == "get_attr":
            constant = operator.attrgetter(node.target)(self.tracer.root)
            return Captured(self.tracer.create_arg(constant), constant)
        return Captured(node, example_of(tensors.get(node, node.meta["val"])))

    @contextlib.contextmanager
    def _apart(self) -> Iterator[Any]:
        tracer, scratch = self.tracer, fx.Graph()
        outer = tracer.graph, tracer.tensor_tracker, tracer.sympy_expr_tracker
        tracer.graph = scratch
        tracer.tensor_tracker, tracer.sympy_expr_tracker = outer[1].copy(), outer[2].copy()
        self._written.append([])
        try:
            yield scratch
        finally:
            tracer.graph, tracer.tensor_tracker, tracer.sympy_expr_tracker = outer
            self._mode.epoch += 1
            # The outer nodes must not count these among their users.
            for node in scratch.nodes:
                node.args, node.kwargs = (), {}
            with unrecorded():
                for example, before in reversed(self._written.pop()):
                    example.copy_(before)

    def _may_write(self, values: Any) -> None:
        if self._written:
            examples = [example_of(each) for each in tree_leaves(values) if torch.is_tensor(each)]
            with unrecorded():
                self._written[-1] += [
                    (e, e.clone()) for e in examples if is_exotic(e) or 0 not in e.stride()
                ]

    def _forget_values(self) -> None:
        """Export folds constants and remembers what `item` gave, and cannot see a step's writes."""
        self._mode.epoch += 1
        for tensor, slot in self.tracer.tensor_tracker.items():
            slot.constant = None
            forget_constant(tensor)

    def node_of(self, value: Any) -> Any:
        return self.tracer.create_arg(self.tracer.unwrap_proxy(value))

    def _track(self, node: Any, example: Any) -> Any:
        with unrecorded():
            fakes, proxy = as_fakes(example, self._mode), self.tracer.proxy(node)
            proxy_tensor.set_meta(proxy, fakes)
            return proxy_tensor.track_tensor_tree(fakes, proxy, constant=None, tracer=self.tracer)

    def _stand_ins(self, node: Any, examples: Sequence[Any], is_list: bool = True) -> list[Any]:
        with unrecorded():
            boxes = [*map(_boxed, examples)]
        fakes = self._track(node, boxes) if is_list else [self._track(node, *boxes)]
        return [fake if torch.is_tensor(e) else fake.item() for fake, e in zip(fakes, examples)]


def _written_arguments(schema: Any, args: Any, keywords: Any) -> list[Any]:
    given = {formal.name: value for formal, value in zip(schema.arguments, args)} | keywords
    written = (f.name for f in schema.arguments if f.alias_info and f.alias_info.is_write)
    return [given.get(name) for name in written]


def _closed(scratch: Any) -> tuple[Any, list[Any]]:
    """A copy of the graph that takes constants and other graphs' nodes as inputs, and those."""
    own = [node for node in scratch.nodes if node.op != "get_attr"]
    used = dict.fromkeys(each for node in own for each in node.all_input_nodes)
    outside = [node for node in used if node.graph is not scratch or node.op == "get_attr"]
    graph, copies = fx.Graph(), {}
    for number, node in enumerate((*scratch.find_nodes(op="placeholder"), *outside)):
        copies[node] = graph.placeholder(f"input_{number}")
        copies[node].meta["val"] = node.meta.get("val")
    for node in (each for each in own if each.op != "placeholder"):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    return graph, outside
