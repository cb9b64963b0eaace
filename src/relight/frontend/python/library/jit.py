"""The names of `relight` and `torch.jit`, and what else of `torch` is no operator."""

from __future__ import annotations

import ast
import dataclasses
import functools
import typing

from relight.frontend import markers
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import PathEnded
from relight.frontend.python.core.handlers import CONSUMER, RAW, SYNTAX, handles
from relight.frontend.python.core.items import Source, as_items
from relight.frontend.python.datamodel import containers, conversions
from relight.frontend.python.inference import global_reads
from relight.frontend.python.inference.bounds import DTYPE
from relight.frontend.python.objects import methods, type_tests
from relight.frontend.python.operators import comparisons
from relight.frontend.python.pytorch import overloads
from relight.frontend.python.source.torch_names import TORCH, real_object
from relight.frontend.python.syntax import assignments
from relight.frontend.saved.forking import close_graph
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Graph, Value
from relight.types.python import SIZE
from relight.types.structural import INT, NEVER, NONE, AwaitType, FutureType, ListType, alternatives

JIT = TORCH.jit


def _two_arguments(c: Compiler, node: ast.Call) -> list[ast.expr]:
    if len(node.args) != 2 or node.keywords:
        raise c.error(f"`{ast.unparse(node.func)}` takes a type and a value")
    return node.args


@handles(markers.annotate, JIT.annotate, style=SYNTAX)
def _annotate(c: Compiler, node: ast.Call) -> Value:
    annotation, given = _two_arguments(c, node)
    if c.definition.is_library:
        return c.evaluate(given)
    return assignments.annotated_value(
        c, given, c.annotations.read(annotation), "the annotated value"
    )


@handles(typing.cast, style=SYNTAX)
def _cast(c: Compiler, node: ast.Call) -> Value:
    """`cast` checks nothing in Python, so a type that it rules out fails only if it turns up."""
    value = c.evaluate(_two_arguments(c, node)[1])
    value = c.emit(kinds.CAST, [value], [value.type]).output if c.must_split(value) else value
    c.lenient.update([value] * (not value.is_constant))
    return value


@handles(JIT._unwrap_optional)
def _unwrap(c: Compiler, value: Value, /) -> Value:
    c.fail_if(
        comparisons.identical(c, value, c.constant(None)),
        AssertionError,
        "Unwrapping null optional",
    )
    return c.reachable(
        c.cast(value, c.facts.unify(p for p in alternatives(value.type) if p is not NONE))
    )


handles(markers.is_scripting, JIT.is_scripting)(lambda c: c.constant(True))
handles(markers.isinstance, JIT.isinstance)(type_tests.isinstance_)
handles(markers.wait, JIT.wait, JIT._wait, JIT._awaitable_wait)(methods.wait)
handles(TORCH.is_tensor)(lambda c, obj: type_tests.is_instance(c, obj, [TORCH.Tensor]))


@handles(TORCH.get_default_dtype)
def _default_dtype(c: Compiler) -> Value:
    """Read from a new tensor, since TorchScript has no operator for it."""
    sample = c.op("py::tensor", c.constant(0.0), c.constant(None), c.constant(None))
    return c.op("py::dtype", sample, result=DTYPE)


@handles(TORCH.backends.mha.get_fastpath_enabled)
def _is_fast_path_enabled(c: Compiler) -> Value:
    """PyTorch's own function says yes to any script."""
    if not (settings := real_object(TORCH.backends.mha)):
        return c.constant(True)
    switch = global_reads.note(c.program, vars(settings), "_is_fastpath_enabled")
    return c.constant(bool(switch.value))


handles(
    *(
        markers.is_tracing,
        JIT.is_tracing,
        TORCH.compiler.is_compiling,
        TORCH.onnx.is_in_onnx_export,
        TORCH.cuda.is_available,
        TORCH.backends.cudnn.is_acceptable,
        TORCH.compiler.is_exporting,
        TORCH._are_functorch_transforms_active,
    ),
    *(
        getattr(home, f"{mark}has_torch_function{form}")
        for home, mark in ((TORCH, "_"), (TORCH._C, "_"), (TORCH.overrides, ""))
        for form in ("", "_unary", "_variadic")
    ),
    style=RAW,
)(lambda c, args: c.constant(False))
# TorchScript's operator of this name gives a bool, which is never None.
handles(TORCH._get_tracing_state, TORCH._C._get_tracing_state)(lambda c: c.constant(None))


def _limits(name: str, c: Compiler, type: Value | None = None) -> Value:
    dtype = overloads.as_dtype(c, type) if type else _default_dtype(c)
    dtype = c.op("py::dtype_of_code", dtype, result=DTYPE) if dtype.type is INT else dtype
    dtype = conversions.as_type(c, dtype, DTYPE, f"what `{name}` takes")
    return c.emit(
        kinds.TUPLE_CONSTRUCT, [dtype], [c.program.classes.record(name, ["of"], [DTYPE], name)]
    ).output


handles(TORCH.finfo)(functools.partial(_limits, "finfo"))
handles(TORCH.iinfo)(functools.partial(_limits, "iinfo"))


@handles(TORCH.Size, style=CONSUMER)
def _size(c: Compiler, sizes: Source | None = None, /) -> Value:
    result = containers.Collector(c, ListType)
    if sizes:
        as_items(sizes).each(c, lambda size: result.add(conversions.as_index(c, size)), ())
    return containers.frozen(c, result.finish(), SIZE)


def _fork(kind: type[FutureType], c: Compiler, args: Arguments) -> Value:
    if not args.positional:
        raise c.error("a fork or an await needs a function to call")
    (callee, *rest), graph, scope = args.positional, Graph(), c.scope.copy()
    try:
        with c.inside(graph):
            try:
                result = c.call_value(callee, dataclasses.replace(args, positional=rest))
            except PathEnded:
                # Not the function's pooled one, which would become an argument of the task.
                result = c.emit(kinds.UNINITIALIZED, (), [NEVER]).output
        graph.add_return(result)
    finally:
        captured = close_graph(graph)
    c.scope = scope
    c.doubt()
    node = c.emit(kinds.FORK, captured, [kind(result.type)])
    node.attributes.set("Subgraph", Kind.GRAPH, graph)
    return node.output


handles(markers.fork, JIT.fork, JIT._fork, style=RAW)(functools.partial(_fork, FutureType))
handles(JIT._awaitable, style=RAW)(functools.partial(_fork, AwaitType))


@handles(JIT._awaitable_nowait)
def _ready(c: Compiler, o: Value) -> Value:
    return c.op("prim::awaitable_nowait", o)
