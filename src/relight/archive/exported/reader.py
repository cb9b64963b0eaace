"""Makes a module of the programs in a `.pt2` file."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from relight.archive.code import INTERNAL_NAMESPACES
from relight.archive.container import Container
from relight.archive.exported.documents import decoding, read_json
from relight.archive.exported.modules import module_of, new_module
from relight.archive.exported.package import MAIN_PROGRAM, programs_in
from relight.archive.exported.schema import decode_program
from relight.archive.exported.weights import Weights
from relight.frontend.context import Context
from relight.frontend.exported.method import ExportedFunction
from relight.frontend.exported.names import ClassNames
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function, method_of
from relight.ir.graph import Graph, Node
from relight.ops.registry.table import overloads
from relight.types.nominal import ClassType
from relight.types.schema import Argument, Schema
from relight.values.garbage import collector_paused
from relight.values.objects import Object
from relight.values.traversal import fix_weights

Runner = Callable[[Function, tuple[Any, ...]], Any]


@collector_paused(then_collect=False)
def read_programs(container: Container, runner: Runner) -> Object:
    """One program is the module itself. Several are submodules, of which a call runs `model`."""
    weights, names = Weights(container), ClassNames()
    modules: dict[str, Object] = {}
    for name, records in programs_in(container).items():
        with decoding(records.program):
            program = decode_program(read_json(container, records.program), records.program)
        state_dict, constants = weights.read(records.state_dict), weights.read(records.constants)
        modules[name] = module = module_of(program, state_dict, constants, names)
        context = Context(program.span.source, lambda name: None, _overloads, runner)
        module.type.methods["forward"] = ExportedFunction(context, program, module.type, names)
    if len(modules) > 1:
        module = new_module(names.qualify("Programs"), modules)
        if MAIN_PROGRAM in modules:
            module.type.methods["forward"] = _calling(
                module.type, modules[MAIN_PROGRAM].type, runner
            )
    fix_weights(module)
    return module


def _overloads(name: str) -> list[Schema]:
    is_internal = name.partition("::")[0] in INTERNAL_NAMESPACES
    return [] if is_internal else [each.schema for each in overloads(name)]


def _calling(owner: ClassType, main: ClassType, runner: Runner) -> Function:
    """A `forward` that hands its arguments to the main program's."""
    inner = method_of(main, "forward").schema
    formals = (Argument("self", owner), *inner.arguments[1:])
    schema = dataclasses.replace(inner, name=f"{owner}.forward", arguments=formals)
    graph = Graph()
    root, *arguments = (graph.add_parameter(each.type, each.name) for each in formals)
    read = graph.append(Node(kinds.GET_ATTR, [root], [main]))
    read.attributes.set("name", Kind.STRING, MAIN_PROGRAM)
    call = graph.append(Node(kinds.CALL_METHOD, [read.output, *arguments], [schema.result]))
    call.attributes.set("name", Kind.STRING, "forward")
    graph.add_return(call.output)
    return Function(schema.name, lambda: schema, lambda _: graph, runner)
