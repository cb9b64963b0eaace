"""Decodes a program from the JSON of PyTorch's export schema, version 8."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from relight.archive import bounds
from relight.archive.allowance import take
from relight.archive.container import EXPORT_SCHEMA
from relight.archive.exported.documents import exactly, tagged
from relight.archive.exported.expressions import parse_guard, parse_size
from relight.archive.exported.graphs import GraphReader, Metadata
from relight.archive.exported.signatures import LeafFinder, TreeReader, parameters_of
from relight.errors import ArchiveError, UnsupportedError
from relight.frontend.exported.program import (
    Expression,
    Guard,
    Input,
    Operand,
    Program,
    Range,
    StateKind,
    Subgraph,
    Variable,
    as_linear,
)
from relight.types.structural import INT, TENSOR

# For a size of an argument or a guard, with the nodes that check it.
_CHECK_BYTES = 5000
# Export takes a size that varies to be 2 or more, and yet its programs accept 0 and 1.
_ASSUMED_LEAST = 2
_STATE_KINDS = {
    "parameter": StateKind.PARAMETER,
    "buffer": StateKind.BUFFER,
    "tensor_constant": StateKind.CONSTANT,
}


def check_version(major: int) -> None:
    if major != EXPORT_SCHEMA:
        advice = (
            "export it with PyTorch 2.6 or later" if major < EXPORT_SCHEMA else "update relight"
        )
        raise ArchiveError(
            f"it has version {major} of the `torch.export` schema, and relight reads "
            f"version {EXPORT_SCHEMA}, so {advice}"
        )


def decode_program(document: Any, record: str) -> Program:
    check_version(exactly(int, document["schema_version"]["major"]))
    module, metadata = document["graph_module"], Metadata(record)
    graph = GraphReader(module["graph"], metadata).read()
    inputs = _Inputs(module["graph"])
    for spec, operand in zip(module["signature"]["input_specs"], graph.inputs, strict=True):
        inputs.add(*tagged(spec), operand)
    mutations, results = _outputs(module["signature"]["output_specs"], graph, inputs)

    signature = module["module_call_graph"][0]["signature"]
    fields = exactly(dict, module.get("treespec_namedtuple_fields", {}))
    arguments, returned = TreeReader(fields), TreeReader(fields)
    names = exactly(list, signature.get("forward_arg_names") or [])
    parameters = parameters_of(arguments.read(signature["in_spec"]), names)
    result = returned.read(signature["out_spec"])
    if (arguments.leaf_count, returned.leaf_count) != (len(inputs.given), len(results)):
        raise ValueError("its arguments or results do not match its graph's")

    finder = LeafFinder(parameters, len(inputs.given))
    guards = [_guard(text, finder) for text in exactly(list, document.get("guards_code", []))]
    return Program(
        graph,
        parameters,
        inputs.given,
        list(_ranges(document["range_constraints"], inputs.given)),
        [guard for guard in guards if guard.condition is not True],
        inputs.state,
        inputs.tokens,
        mutations,
        results,
        result,
        metadata.class_names,
        metadata.nowhere,
    )


class _Inputs:
    """Sorts the inputs of a graph by where their values come from."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self.given: list[Input] = []
        self.state: dict[str, tuple[str, StateKind]] = {}
        self.tokens: list[str] = []

    def add(self, kind: str, spec: Any, operand: Operand) -> None:
        if kind in ("user_input", "constant_input"):
            self.given.append(self._argument(_leaf(operand)))
        elif kind == "token":
            self.tokens.append(_tensor(operand).name)
        elif kind in _STATE_KINDS:
            state_kind = _STATE_KINDS[kind]
            if kind == "buffer" and not exactly(bool, spec["persistent"]):
                state_kind = StateKind.NON_PERSISTENT_BUFFER
            self.state[_tensor(operand).name] = exactly(str, spec[f"{kind}_name"]), state_kind
        elif kind == "custom_obj":
            name = exactly(str, spec["arg"]["class_fqn"])
            raise UnsupportedError(f"an object of `{name}` in an exported program")
        else:
            raise UnsupportedError(f"an input of the kind `{kind}`")

    def _argument(self, operand: Operand) -> Input:
        if not (isinstance(operand, Variable) and operand.type in (TENSOR, INT)):
            return Input(operand)
        if operand.type is INT:
            sizes = [self._graph["sym_int_values"][operand.name]]
        else:
            sizes = exactly(list, self._graph["tensor_values"][operand.name]["sizes"])
        bounds.check(len(sizes), bounds.DIMENSIONS, "the number of an argument's dimensions")
        take(_CHECK_BYTES * (len(sizes) + 1))
        return Input(operand, tuple(_size(*tagged(each)) for each in sizes))


def _size(tag: str, contents: Any) -> Expression:
    is_fixed = tag == "as_int"
    return exactly(int, contents) if is_fixed else parse_size(exactly(str, contents["expr_str"]))


def _leaf(operand: Operand) -> Operand:
    if not (operand is None or isinstance(operand, (Variable, int, float, str))):
        raise UnsupportedError("an argument or a result that is no tensor, number or string")
    return operand


def _tensor(operand: Operand) -> Variable:
    if not (isinstance(operand, Variable) and operand.type is TENSOR):
        raise ValueError("a weight or a changed input is no tensor")
    return operand


def _outputs(
    specs: Any, graph: Subgraph, inputs: _Inputs
) -> tuple[list[tuple[Variable, Variable]], list[Operand]]:
    """The inputs that change, with their new values; and the results."""
    variables = {each.name: each for each in graph.inputs if isinstance(each, Variable)}
    held = {path: variables[name] for name, (path, _) in inputs.state.items()}
    mutations, results = [], []
    for spec, output in zip(specs, graph.outputs, strict=True):
        kind, contents = tagged(spec)
        if kind.endswith("_mutation"):
            owners = variables if kind == "user_input_mutation" else held
            changed = owners[contents[f"{kind.removesuffix('_mutation')}_name"]]
            mutations.append((_tensor(changed), _tensor(output)))
        elif kind != "token":
            results.append(_leaf(output))
    return mutations, results


def _ranges(constraints: Any, inputs: list[Input]) -> Iterator[Range]:
    """Those of other sizes, which depend on data, are assertions in the graph."""
    # A range is of `s0 - 1`, where a size is `Add(Symbol('s0'), Integer(-1))`.
    sizes = {as_linear(size): size for each in inputs for size in each.sizes}
    for text, limits in constraints.items():
        take(_CHECK_BYTES)
        ends = limits["min_val"], limits["max_val"]
        least, most = (None if end is None else exactly(int, end) for end in ends)
        least = least if least is not None and least > _ASSUMED_LEAST else None
        if (key := as_linear(parse_size(text))) and key in sizes and (least, most) != (None, None):
            yield Range(sizes[key], least, most)


def _guard(text: Any, finder: LeafFinder) -> Guard:
    take(_CHECK_BYTES)
    shown = re.sub(r"\bL\['(\w+)'\]", r"\1", exactly(str, text))
    return Guard(parse_guard(text, finder.find), shown)
