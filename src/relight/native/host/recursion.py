"""Recursive functions, which cannot be inlined, and so become native functions of their own.

Each is `(context, variant, held, depth, *words of arguments) -> (status, *words of the result)`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from relight.ir import kinds
from relight.ir.function import Function as GraphFunction
from relight.ir.graph import Node
from relight.native.host.cells import unflatten
from relight.native.host.emitter import Emitter, Trouble, read
from relight.native.host.joins import Join
from relight.native.host.steps import Steps
from relight.native.host.values import word_types
from relight.native.llvm.builder import I64, PTR, VOID, Function, Ty, Val
from relight.native.routines.language import emit_call
from relight.native.runtime.context import Context, Status, Variant
from relight.native.runtime.sites import is_stack_full
from relight.passes.inlining import compiled_callee
from relight.types.structural import Type

# Emits a function's body for these arguments, and gives its result unless it always raises.
Body = Callable[[GraphFunction, Sequence[Any]], Sequence[Any] | None]
Begin = Callable[[Emitter], tuple[Steps, Body]]
_NODES_PER_NANOSECOND = 4
_MOST_UNROLLED = 40
_MOST_SMALL_FRAME_WORDS = 32
# A loop outweighs a call, and the compiler can be within a `py::try` only once at a time.
_NEVER_UNROLLED = (kinds.LOOP, kinds.TRY)


def _parameters(callee: GraphFunction) -> list[Type]:
    return [value.type for value in callee.graph.parameters]


def may_unroll(steps: Steps, callee: GraphFunction) -> bool:
    """Whether to inline a small function in itself, once. That spares half of its calls."""
    if not steps.emitter.depth or [each.function for each in steps.activations] != [callee]:
        return False
    nodes = [*callee.graph.walk()]
    return len(nodes) <= _MOST_UNROLLED and all(node.kind not in _NEVER_UNROLLED for node in nodes)


def _has_small_frame(callee: GraphFunction) -> bool:
    """Whether the depth alone bounds its stack. A test of that would slow it by a tenth."""
    nodes = [node for node in callee.graph.walk() if node.kind != kinds.CONSTANT]
    if any(node.kind in kinds.CALLS and compiled_callee(node) is not callee for node in nodes):
        return False
    types = [*_parameters(callee), *(value.type for node in nodes for value in node.outputs)]
    return sum(len(word_types(type_)) for type_ in types) <= _MOST_SMALL_FRAME_WORDS


def call(steps: Steps, node: Node, callee: GraphFunction, begin: Begin) -> Any:
    """Past the context's depth or stack, Python goes on, and says what is too deep."""
    emitter, function, context = steps.emitter, steps.function, steps.emitter.context
    target = steps.program.recursive.get(callee) or _define(steps, callee, begin)
    function.included[target.name] = target
    result = Join(emitter, steps.cells, callee.schema.result)
    too_deep, raised, after = function.labels(3)
    depth = emitter.depth or read(context, Context, "depth_left")
    levels = sum(each.function is callee for each in steps.activations)
    function.jump_if(depth < levels, too_deep)
    if not _has_small_frame(callee):
        function.jump_if(emit_call(function, is_stack_full, context), too_deep)
    given = zip(node.inputs, _parameters(callee))
    words = [w for value, type_ in given for w in steps.cells.flatten(steps.values[value], type_)]
    with emitter.holding(steps.roots()):
        leading = context, emitter.variant, emitter.held, depth - levels
        packed = function.call(target.result, target.name, *leading, *words)
    status, *results = (
        function.emit(word, f"extractvalue {packed}, {position}")
        for position, word in enumerate([I64, *word_types(callee.schema.result)])
    )
    function.jump_if(status.differs(Status.DONE), raised)
    steps.note_others_ran()
    if steps.elements:
        steps.elements.has_other_writes = True
    result.supply(unflatten(iter(results), callee.schema.result))
    with emitter.aside(too_deep), emitter.leaving_no_garbage():
        result.supply(*steps.in_python([node]))
        function.jump(after)
    with emitter.aside(raised):
        sites = read(emitter.variant, Variant, "sites", PTR)
        site = sites.at(PTR, emitter.pool.site(steps.excerpt([node]))).load(PTR)
        function.call(VOID, read(context, Context, "on_unwind", PTR), context, site)
        function.jump(emitter.label(Trouble.RAISED))
    function.place(after)
    return result.read()


def _define(caller: Steps, callee: GraphFunction, begin: Begin) -> Function:
    program, parameters, result = caller.program, _parameters(callee), callee.schema.result
    packed_type = Ty(f"{{{', '.join(map(str, [I64, *word_types(result)]))}}}")
    taken = [PTR, PTR, PTR, I64, *(word for type_ in parameters for word in word_types(type_))]
    name = f"recursive{len(program.recursive)}"
    function = program.recursive[callee] = Function(name, packed_type, taken, is_private=True)

    def give(*words: Val) -> None:
        packed = Val(function, packed_type, "zeroinitializer")
        for position, word in enumerate(words):
            packed = function.emit(packed_type, f"insertvalue {packed}, {word}, {position}")
        function.return_(packed)

    emitter = Emitter(function, caller.emitter.pool, held=function.parameters[2])
    emitter.depth = function.parameters[3]
    (steps, body), given, nodes = begin(emitter), iter(function.parameters[4:]), program.node_count
    args, start = [unflatten(given, type_) for type_ in parameters], function.section()
    if (results := body(callee, args)) is not None:
        words = steps.cells.flatten(results[0], result)
        emitter.hand_back_fuel()
        give(function.word(Status.DONE), *words)
    with function.within(start):
        if emitter.allocations:
            with emitter.collecting() as roots:
                roots += steps.cells.roots(args)
        emitter.spend(1 + (program.node_count - nodes) // _NODES_PER_NANOSECOND)
        emitter.poll(has_called=True)
    if raised := emitter.close_handler(list):
        with emitter.aside(raised):
            give(function.word(Status.RAISED))
    emitter.finish()
    return function
