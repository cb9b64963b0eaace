"""Keeps a size free where an operator takes a plain number, as for a kernel's size.

PyTorch's C++ asks such a symbol for its value, and export records that. But a graph can compute
any operand, so the symbol is put back in the node.
"""

from __future__ import annotations

import itertools
from typing import Any

import torch

from relight.bridge.tracing.examples import example_of
from relight.bridge.tracing.steps import Recorder


def symbols_in(args: Any, keywords: Any) -> list[Any]:
    items = (item for each in (*args, *keywords.values()) for item in _listed(each))
    return [each for each in items if isinstance(each, (torch.SymInt, torch.SymFloat))]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def put_back(recorder: Recorder, before: Any, name: str, args: Any, keywords: Any) -> bool:
    """Says whether it could, for the call of the function `name` that came after `before`."""
    nodes = itertools.takewhile(lambda n: n is not before, reversed(recorder.tracer.graph.nodes))
    calls = [each for each in nodes if isinstance(each.target, torch._ops.OpOverload)]
    if name.startswith("sparse_"):
        # These constructors first convert their indices and values.
        calls = [each for each in calls if each.target._opname != "to"]
    if len(calls) != 1 or calls[0].target._opname != name:
        return False
    node = calls[0]
    formals = [formal.name for formal in node.target._schema.arguments]
    recorded = {**dict(zip(formals, node.args)), **node.kwargs}
    for formal, given in (*itertools.zip_longest(formals[: len(args)], args), *keywords.items()):
        if not symbols_in([given], {}):
            continue
        # The choice of a dimension may decide a result's rank.
        if formal not in recorded or "dim" in formal:
            return False
        old, new = _listed(recorded[formal]), _listed(given)
        new *= len(old) if len(new) == 1 else 1
        if len(old) != len(new) or any(map(_differs, old, new)):
            return False
        items = [recorder.node_of(each) for each in new]
        recorded[formal] = items if isinstance(recorded[formal], (list, tuple)) else items[0]
    node.args = tuple(recorded[formal] for formal in formals[: len(node.args)])
    node.kwargs = {formal: recorded[formal] for formal in node.kwargs}
    return True


def _differs(recorded: Any, given: Any) -> bool:
    return not isinstance(recorded, torch.fx.Node) and recorded != example_of(given)
