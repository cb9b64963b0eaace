"""Tensors as eager PyTorch offers them: methods, properties, and the functions of `torch`."""

from __future__ import annotations

import functools
from dataclasses import replace
from types import FunctionType
from typing import NoReturn

from relight.errors import Label, UnsupportedError, suggestion
from relight.frontend.python.core import constants, handlers
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import containers, packing, truthiness
from relight.frontend.python.inference.bounds import DTYPE, is_numeric
from relight.frontend.python.pytorch import functional, gradients, lacking, overloads, tensor_data
from relight.frontend.python.source import torch_prelude
from relight.frontend.python.source.definitions import UnknownError
from relight.frontend.python.source.torch_names import (
    CONSTANTS,
    TENSOR_CLASSES,
    TORCH,
    TorchName,
    named,
    real_object,
    translated,
)
from relight.frontend.saved.sugared import TENSOR_PROPERTIES
from relight.ir.graph import Value
from relight.ops.registry import table
from relight.ops.registry.custom import how_to_register_operator
from relight.types.python import NESTED, SIZE
from relight.types.schema import Schema
from relight.types.structural import (
    DEVICE,
    NONE,
    STR,
    TENSOR,
    alternatives,
)
from relight.types.subtyping import is_generic

_FLAGS = (
    *("is_cpu", "is_mps", "is_xpu", "is_xla", "is_ipu", "is_mtia", "is_maia", "is_vulkan"),
    *("is_meta", "is_sparse", "is_sparse_csr", "is_mkldnn", "is_quantized", "is_nested"),
)
PROPERTIES = {
    **TENSOR_PROPERTIES,
    **{name: f"prim::{name}" for name in _FLAGS},
    **{name: f"aten::{name}" for name in ("is_leaf", "retains_grad")},
}
_CASTS = {
    **{
        name: name
        for name in ("int", "float", "double", "long", "short", "half", "bool", "bfloat16")
    },
    "cfloat": "complex64",
    "cdouble": "complex128",
    "byte": "uint8",
    "char": "int8",
}
_SYNONYMS = {"nelement": "numel", "ndimension": "dim", "_segment_reduce": "segment_reduce"}
_WRITTEN_IN_PYTHON = {
    "element_size": torch_prelude.element_size,
    "new": torch_prelude.new,
    "new_tensor": torch_prelude.new_tensor,
    "norm": torch_prelude.tensor_norm,
    "type": torch_prelude.tensor_type,
}
_COMPUTED_PROPERTIES = {"itemsize": torch_prelude.element_size, "nbytes": torch_prelude.nbytes}


# PyTorch writes these in Python, around operators that take other arguments.
_ONLY_FROM_SOURCE = (
    *("tensordot", "cdist", "unique", "unique_consecutive", "stft", "lu"),
    *("unravel_index", "align_tensors"),
)
# These take tensors either one by one or in a list, after so many other arguments.
_TAKE_SEVERAL = {
    **dict.fromkeys(("broadcast_tensors", "block_diag", "cartesian_prod", "chain_matmul"), 0),
    "meshgrid": 0,
    "einsum": 1,
}
# These may have a number on the left, though no schema of theirs says so.
_TAKE_NUMBER_FIRST = (
    *("add", "sub", "subtract", "mul", "multiply"),
    *("div", "divide", "true_divide", "floor_divide"),
)
_SHIFTS = {"__lshift__": "bitwise_left_shift", "__rshift__": "bitwise_right_shift"}


def _schemas(name: str) -> list[Schema]:
    """The overloads that eager PyTorch has. The others are for TorchScript's scalars and lists."""
    family = [each.schema for each in table.overloads(f"aten::{_SYNONYMS.get(name, name)}")]
    concrete = [s for s in family if not any(is_generic(each.type) for each in s.arguments)]
    if any(schema.overload == "eager" for schema in family):
        concrete = [schema for schema in concrete if schema.overload != "Scalar"]

    def has_tensor(schema: Schema) -> bool:
        return any(TENSOR in each.type.walk() for each in (*schema.arguments, *schema.returns))

    return list(filter(has_tensor, concrete)) or concrete


def _method_schemas(name: str) -> list[Schema]:
    return [s for s in _schemas(name) if s.arguments and s.arguments[0].type is TENSOR]


def has_method(name: str) -> bool:
    return name in (*_CASTS, *_WRITTEN_IN_PYTHON, *_ONLY_FROM_SOURCE, "tolist") or bool(
        _method_schemas(name)
    )


def missing(c: Compiler, owner: str, name: str) -> NoReturn:
    known = (each.schema.name.partition("::")[2] for each in table.all_operators())
    hint = suggestion(name, [*known, *PROPERTIES])
    path = f"{'torch.Tensor' if owner == 'Tensor' else owner}.{name}"
    lacking.refuse(c, named(path), UnsupportedError(f"`{owner}.{name}`", Label(c.span), hint))


def has_property(name: str) -> bool:
    return name in PROPERTIES or name in _COMPUTED_PROPERTIES


def property_of(c: Compiler, tensor: Value, name: str) -> Value:
    if name in _COMPUTED_PROPERTIES:
        return c.call_static(_COMPUTED_PROPERTIES[name], Arguments([tensor]))
    if name == "shape":
        return containers.operator_result(c, c.op("aten::size", tensor), SIZE)
    if name == "dtype":
        return c.op("py::dtype", tensor, result=DTYPE)
    if name == "grad":
        return gradients.accumulated(c, tensor)
    return c.op(PROPERTIES[name], tensor)


def call_operator(c: Compiler, name: str, args: Arguments) -> Value:
    """A method of the tensor that is the first argument."""
    if not (schemas := _method_schemas(name)):
        missing(c, "Tensor", name)
    if name == "view" and not any(
        each.type == DTYPE for each in (*args.positional, *args.keywords.values())
    ):
        # Elsewhere an int may stand for a dtype, but here it is a size.
        schemas = [schema for schema in schemas if schema.overload != "dtype"]
    return overloads.emit_call(c, f"Tensor.{name}", schemas, args, receivers=1)


def call_method(c: Compiler, tensor: Value, name: str, args: Arguments) -> Value:
    if name.startswith("new_") and "requires_grad" in args.keywords:
        return gradients.construct(c, lambda rest: call_method(c, tensor, name, rest), args)
    if name in _CASTS and not args.positional:
        dtype = c.constant(CONSTANTS[_CASTS[name]], DTYPE)
        name, args = "to", replace(args, positional=[dtype])
    if name == "type" and args.lone and not {STR, NONE} & {*alternatives(args.lone.type)}:
        name = "to"
    if name == "tolist" and args.is_empty:
        return c.op("py::tolist", tensor, result=NESTED)
    if name == "where" and args.positional:
        condition, *rest = args.positional
        return _call_function(c, name, replace(args, positional=[condition, tensor, *rest]))
    if name in (*_ONLY_FROM_SOURCE, "nonzero"):
        return _call_function(c, name, args.after(tensor))
    if name in _WRITTEN_IN_PYTHON:
        return c.call_static(_WRITTEN_IN_PYTHON[name], args.after(tensor))
    return call_operator(c, name, args.after(tensor))


def _is_constructor(name: str) -> bool:
    return name == "tensor" or any(
        formal.name == "pin_memory" for schema in _schemas(name) for formal in schema.arguments
    )


def binary(c: Compiler, name: str, left: Value, right: Value) -> Value | None:
    """`name` is that of the operator for a tensor on the left."""
    if not all(each.type is TENSOR or is_numeric(each.type) for each in (left, right)):
        return None
    if left.type is TENSOR:
        return call_operator(c, name, Arguments([left, right]))
    if name == "div":
        return call_operator(c, "mul", Arguments([c.op("aten::reciprocal", right), left]))
    if name in ("add", "mul", "sub", "__and__", "__or__", "__xor__"):
        return call_operator(c, "rsub" if name == "sub" else name, Arguments([right, left]))
    name = _SHIFTS.get(name, name)
    return None if name == "matmul" else _call_function(c, name, Arguments([left, right]))


def _as_operand(c: Compiler, number: Value, other: Value) -> Value:
    dtype = _call_function(c, "result_type", Arguments([number, other]))
    return tensor_data.from_data(c, number, dtype, c.constant(None))


def _as_tensor(c: Compiler, args: Arguments) -> Value:
    """A tensor is given back if it will do, and anything else is copied."""
    data = args.positional[0] if args.positional else args.keywords.get("data")
    if not data or TENSOR not in alternatives(data.type):
        return handlers.call_handler(c, "torch.as_tensor", tensor_data.call_tensor, args)
    if c.must_split(data):
        return c.split(data, lambda one: _as_tensor(c, args.replacing(data, one)))
    return _call_by_schema(c, "as_tensor", args)


def _call_function(c: Compiler, name: str, args: Arguments) -> Value:
    if "requires_grad" in args.keywords and _is_constructor(name):
        return gradients.construct(c, lambda rest: _call_function(c, name, rest), args)
    if name == "tensor":
        return handlers.call_handler(c, "torch.tensor", tensor_data.call_tensor, args)
    if name == "as_tensor":
        return _as_tensor(c, args)
    if name in _TAKE_NUMBER_FIRST and len(args.positional) == 2:
        left, right = args.positional
        if is_numeric(left.type) and right.type is TENSOR:
            args = replace(args, positional=[_as_operand(c, left, right), right])
    if name == "device" and args.lone and args.lone.type is DEVICE:
        return args.lone
    if name == "device" and not args.positional and args.keywords.keys() == {"type"}:
        return _call_function(c, name, Arguments([args.keywords["type"]]))
    if name == "Tensor" or name in TENSOR_CLASSES:
        dtype = constants.from_python(c, TENSOR_CLASSES.get(name))
        return c.call_static(torch_prelude.legacy_tensor, args.after(dtype))
    if name in _ONLY_FROM_SOURCE:
        if not (function := real_object(getattr(TORCH, name))):
            raise UnknownError(f"`torch.{name}` without torch", help=f"use `torch.ops.aten.{name}`")
        return c.call_function(function, args)
    if name in _TAKE_SEVERAL or (name.startswith("atleast_") and len(args.positional) > 1):
        args = _listed(c, args, _TAKE_SEVERAL.get(name, 0))
    if name == "nonzero" and "as_tuple" in args.keywords:
        given = replace(args, keywords={k: v for k, v in args.keywords.items() if k != "as_tuple"})
        forms = (
            functools.partial(_call_by_schema, c, each, given) for each in ("nonzero_numpy", name)
        )
        return c.choose(truthiness.truth(c, args.keywords["as_tuple"]), *forms)
    if not _schemas(name) and isinstance(real := real_object(named(f"torch.{name}")), FunctionType):
        return c.call_function(real, args)
    return _call_by_schema(c, name, args)


def _listed(c: Compiler, args: Arguments, leading: int) -> Arguments:
    tensors = Arguments(args.positional[leading:], rest=args.rest)
    is_listed = len(tensors.positional) == 1 and tensors.positional[0].type is not TENSOR
    if is_listed or len(args.positional) < leading:
        return args
    listed = [*args.positional[:leading], packing.all_positional(c, tensors)]
    return replace(args, positional=listed, rest=None)


def _call_by_schema(c: Compiler, name: str, args: Arguments) -> Value:
    if not (schemas := _schemas(name)):
        if real_object(named(f"torch._C.{name}")) or any(lacking.schemas_in_torch(f"aten::{name}")):
            c.defer(UnsupportedError(f"`torch.{name}`"))
        missing(c, "torch", name)
    return overloads.emit_call(c, f"torch.{name}", schemas, args)


def call_named(c: Compiler, target: TorchName, args: Arguments) -> Value:
    home, _, name = target.path.rpartition(".")
    if target.path == "torch.autograd.grad":
        return gradients.call_grad(c, args)
    if target.path == "torch.spmm":
        return _call_function(c, "mm", args)
    real = real_object(target)
    if home == "torch._VF" or home.endswith("._VariableFunctions"):
        return _call_by_schema(c, name, args)
    if target.path == "torch.autograd.backward":
        return _call_function(c, name, args)
    if home in ("torch._C", "torch.autograd", "torch.profiler") and (other := _other_name(target)):
        return c.call_static(other, args)
    if home in ("torch", "torch._C", "torch._C._nn"):
        return _call_function(c, name, args)
    if home == "torch.Tensor" and args.positional:
        receiver, *rest = args.positional
        return c.call_method(receiver, name, replace(args, positional=rest))
    if home in ("torch.linalg", "torch.special", "torch.fft"):
        return _call_function(c, f"{home.removeprefix('torch.')}_{name}", args)
    if home == "torch.sparse" and name in ("mm", "addmm", "softmax"):
        return _call_by_schema(c, f"_sparse_{name}", args)
    if home.startswith("torch.ops."):
        return _call_registered(
            c, target.path.removeprefix("torch.ops.").replace(".", "::", 1), args
        )
    if home == "torch.nn.functional":
        # A module may be saved or trained, so it gets the operators that PyTorch itself uses.
        if isinstance(own := vars(functional).get(name), FunctionType) and not c.program.modules:
            return c.call_static(own, args)
        if name in functional.OPERATORS or (real and not isinstance(real, FunctionType)):
            return _call_function(c, functional.OPERATORS.get(name, name), args)
    if isinstance(real, FunctionType):
        return c.call_function(real, args)
    if other := _other_name(target):
        return c.call_static(other, args)
    if isinstance(real, type) and translated(real) is real:
        with c.deferring_errors():
            return c.call_static(real, args)
    if not real_object(TORCH):
        raise UnknownError(f"`{target}` without torch")
    missing(c, home, name)


def _other_name(target: TorchName) -> TorchName | None:
    """`torch.profiler.record_function` is known by the name of the module that defines it."""
    other = translated(real_object(target))
    is_other = isinstance(other, TorchName) and other is not target
    return other if is_other else None


def _call_registered(c: Compiler, written: str, args: Arguments) -> Value:
    name, _, overload = written.partition(".")
    schemas = [each.schema for each in table.overloads(name)]
    schemas = [s for s in schemas if not any(is_generic(each.type) for each in s.arguments)]
    schemas = [s for s in schemas if overload in ("", s.overload or "default")]
    if not schemas or name.startswith(("py::", "relight::")):
        is_custom = not name.startswith(("aten::", "prim::", "py::", "relight::"))
        error = (UnknownError if is_custom else UnsupportedError)(
            f"the operator `{written}`",
            help=how_to_register_operator(name).replace("before loading, ", ""),
        )
        if any(lacking.schemas_in_torch(name)):
            c.defer(error)
        raise error
    return overloads.emit_call(c, written, schemas, args)
