"""Spells an operator as PyTorch's users would, wherever that is known to be the same operator."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch

from relight.bridge.eager.scalars import ARITHMETIC, COMPARISONS
from relight.bridge.eager.simplify import is_only_read
from relight.bridge.eager.support import c_arithmetic
from relight.bridge.eager.syntax import quoted
from relight.errors import unsupported
from relight.ir.graph import UNBOUNDED, Node, Value
from relight.ops.registry.custom import RESERVED_NAMESPACES
from relight.types.schema import Schema
from relight.types.structural import DEVICE, INT, NONE, TENSOR, ListType, without_none

# In a template, this stands for the module whose device new tensors go to.
# No identifier or literal holds it.
HOME = "\0"
_SIGNS = {**ARITHMETIC, **COMPARISONS, "div": "/", "matmul": "@"}
_CODED = {"ScalarType": "_DTYPES", "Layout": "_LAYOUTS", "MemoryFormat": "_FORMATS"}
_FLAGS = ("cpu", "cuda", "sparse", "sparse_csr", "mkldnn", "quantized", "meta", "nested", "leaf")
_PROPERTIES = (
    *(f"is_{flag}" for flag in _FLAGS),
    *("device", "itemsize", "nbytes", "data", "requires_grad", "retains_grad", "grad", "mT", "mH"),
)
_SPECIAL = {
    **{f"prim::{name}": f"{{0}}.{name}" for name in _PROPERTIES},
    "aten::is_leaf": "{0}.is_leaf",
    "aten::retains_grad": "{0}.retains_grad",
    "prim::dtype": "_DTYPES.index({0}.dtype)",
    "prim::layout": "_LAYOUTS.index({0}.layout)",
    "prim::abs": "{0}.abs()",
    "prim::NumToTensor": "_scalar_tensor({0})",
    "aten::Int.Tensor": "_int({0})",
    "aten::Float.Tensor": "torch.sym_float({0}.item())",
    "aten::Bool.Tensor": "bool({0})",
    "aten::IntImplicit": "_number({0}, is_int=True)",
    "aten::FloatImplicit": "torch.sym_float(_number({0}))",
    "aten::ComplexImplicit": "complex(_number({0}))",
    "aten::ScalarImplicit": "_number({0})",
    "aten::len.Tensor": "{0}.size(0)",
    "aten::size": "list({0}.shape)",
    "aten::size.int": "{0}.size({1})",
    "aten::stride.int": "{0}.stride({1})",
    "aten::neg": "-{0}",
    "aten::copy_.int": "{0}.copy_({1})",
    "aten::copy_.float": "{0}.copy_({1})",
    "aten::requires_grad_": "{0}.requires_grad_({1})",
    "aten::grad": "list(torch.autograd.grad({0}, {1}, {2}, {3}, {4}, allow_unused={5}))",
    "aten::backward": "torch.autograd.backward({0}, {1}, {2}, {3})",
    "aten::_pack_padded_sequence": "torch._pack_padded_sequence({0}, {1}.cpu(), {2})",
    "aten::_no_grad_embedding_renorm_": "torch.embedding_renorm_({0}.detach(), {1}, {2}, {3})",
    "relight::tolist": "_tolist({0}, {1}, {2})",
    "legacy::div": "torch.div({0}, {1}, rounding_mode=_old_rounding({0}, {1}))",
    "legacy::div.out": "torch.div({0}, {1}, rounding_mode=_old_rounding({0}, {1}, {2}), out={2})",
    "legacy::div_": "{0}.div_({1}, rounding_mode=_old_rounding({0}, {1}))",
    "legacy::list_with_default": "list({0})",
    "legacy::frobenius_norm": "torch.linalg.vector_norm({0})",
    "legacy::matrix_rank": "torch.linalg.matrix_rank({0}, hermitian={1})",
    "legacy::matrix_rank.tol": "torch.linalg.matrix_rank({0}, tol={1}, hermitian={2})",
    "legacy::fft": "_old_fourier(torch.fft.fftn, {0}, {1}, {2}, is_pairs=True)",
    "legacy::ifft": "_old_fourier(torch.fft.ifftn, {0}, {1}, {2}, is_pairs=True)",
    "legacy::rfft": "_old_fourier(torch.fft.rfftn if {3} else torch.fft.fftn, {0}, {1}, {2})",
    "legacy::irfft": "_old_irfft({0}, {1}, {2}, {3}, {4})",
    "legacy::symeig": "_old_symeig({0}, {1}, {2})",
    "legacy::solve": "(torch.linalg.solve({1}, {0}), torch.linalg.lu_factor({1})[0])",
}
# Python wrappers that take their operator's arguments, and pass them on.
_FUNCTIONAL = """
    pad silu mish relu6 leaky_relu hardswish hardsigmoid glu adaptive_avg_pool2d adaptive_avg_pool3d
"""
# The calls that are not their operator's name.
_CALLEES = {
    "aten::tensor": "_tensor",
    "aten::as_tensor": "torch.as_tensor",
    "aten::__interpolate": "_old_interpolate",
    "aten::stft.center": "functools.partial(_stft, center=True)",
    "aten::stft": "_stft",
    "aten::istft": "_istft",
    "aten::einsum": "torch.einsum",
    "aten::split.Tensor": "torch.split",
    **{f"aten::{name}": f"F.{name}" for name in _FUNCTIONAL.split()},
    **{f"legacy::{name}": f"torch.{name}" for name in ("full", "linspace", "logspace")},
}
# Their Python functions or methods take other arguments, or mean something else.
_MISLEADING = (
    *("numel", "range", "where", "new_tensor", "histogramdd"),
    *("normal", "set_", "lu", "resize"),
)
# People write these as methods.
_METHODS = """
    reshape permute transpose squeeze unsqueeze flatten chunk unbind select narrow detach clone t
    sum mean masked_fill is_floating_point
"""


def _public_function(name: str) -> str | None:
    """A Python function that is the C++ one itself, and not a wrapper around it."""
    package, _, rest = name.partition("_")
    native: Any = torch._C
    places = [("torch", name, native._VariableFunctions), ("F", name, native._nn)]
    if package in ("linalg", "special", "fft"):
        places.insert(0, (f"torch.{package}", rest, getattr(native, f"_{package}")))
    for path, member, origin in places:
        owner = torch.nn.functional if path == "F" else getattr(torch, path[6:], torch)
        if getattr(origin, name, None) is vars(owner).get(member, ...):
            return f"{path}.{member}"
    return None


@functools.cache
def _spelling(name: str, has_receiver: bool) -> str | None:
    """A function, or with a leading dot, a method."""
    if name.startswith("__"):
        return None
    native = getattr(torch._C.TensorBase, name, None)
    is_method = has_receiver and callable(native) and getattr(torch.Tensor, name) is native
    function = None if name in _MISLEADING else _public_function(name)
    if is_method and (name.endswith("_") or name in _METHODS.split() or not function):
        return f".{name}" if name == "numel" or name not in _MISLEADING else None
    return function


def _their_schema(schema: Schema) -> Any:
    """PyTorch's declaration of the same overload, if it has one."""
    namespace, _, name = schema.name.replace("legacy::", "aten::").partition("::")
    packet = getattr(getattr(torch.ops, namespace), name, None)
    if packet is None:
        raise unsupported(f"`{schema.name}` in eager PyTorch, which has no such operator")
    names = [formal.name for formal in schema.arguments]
    for overload in (schema.overload or "default", *packet.overloads()):
        found = getattr(packet, overload)._schema if overload in packet.overloads() else None
        if found and [formal.name for formal in found.arguments][: len(names)] == names:
            return found
    return None


def _is(value: Value, constant: Any) -> bool:
    is_plain = value.is_constant and type(value.constant) is type(constant)
    return is_plain and bool(value.constant == constant)


def is_placed(node: Node) -> bool:
    """Whether it puts a tensor on a device that the program does not take from a value."""
    formals = node.schema.arguments if node.schema else ()
    for formal, value in zip(formals, node.inputs):
        if formal.name == "device" and without_none(formal.type) is DEVICE:
            has_example = formals[0].type is TENSOR
            return not has_example if value.type is NONE else value.is_constant
    return False


def coded(table: str, value: Value, position: int) -> str:
    """A dtype, layout or memory format, from its code."""
    members = dict(enumerate(getattr(c_arithmetic, table))) | {None: None}
    if value.is_constant and value.constant in members:
        return str(members[value.constant])
    return f"_decoded({table}, {{{position}}})"


def _arguments(node: Node, schema: Schema, theirs: Any) -> Iterator[tuple[str, str]]:
    """The keyword, if one is called for, and the text of each argument that has to be given."""
    by_keyword = False
    for position, (formal, value) in enumerate(zip(schema.arguments, node.inputs)):
        other = theirs.arguments[position] if theirs else None
        kind = str(other.real_type) if other else ""
        table = next((table for key, table in _CODED.items() if key in kind), None)
        if formal.name == "dtype" and without_none(formal.type) is INT:
            table = "_DTYPES"
        text = coded(table, value, position) if table else f"{{{position}}}"
        by_keyword |= formal.keyword_only or (other.has_default_value() if other else False)
        is_default = other and other.has_default_value() and _is(value, other.default_value)
        # PyTorch's Python bindings misread this one default as 0.
        is_default = is_default and formal.name != "reduction"
        is_usual = text == "torch.strided" or (formal.name == "pin_memory" and _is(value, False))
        keyword = formal.name if by_keyword else ""
        if formal.name == "device" and is_placed(node):
            yield keyword, f"{HOME}._device"
        elif not (is_default or (is_usual and formal.keyword_only)):
            yield keyword, text


def _call(callee: str, arguments: list[tuple[str, str]]) -> str:
    texts = [f"{keyword}={text}" if keyword else text for keyword, text in arguments]
    if callee.startswith("."):
        callee = texts.pop(0) + callee
    return f"{callee}({', '.join(texts)})"


def _subscript(node: Node) -> str | None:
    """`x[:, 1:]` and the like. Python's indexing skips a whole slice, which is no new view."""
    dim = node.inputs[1].constant if node.inputs[1].is_constant else None
    if dim not in (-1, 0, 1, 2, 3):
        return None
    key = "{2}"
    if node.kind == "aten::slice":
        start, end, step = node.inputs[2:]
        key = "" if start.type is NONE or _is(start, 0) else key
        key += ":" if end.type is NONE or _is(end, UNBOUNDED) else ":{3}"
        key += "" if _is(step, 1) else ":{4}"
    return f"{{0}}[{'..., ' if dim < 0 else ':, ' * dim}{key}]"


def _legacy(node: Node, arguments: list[tuple[str, str]]) -> None:
    if node.kind == "legacy::full":
        if "dtype" not in dict(arguments):
            arguments.append(("dtype", "torch.get_default_dtype()"))
        elif not node.inputs[2].is_constant:
            arguments[2] = "dtype", f"{arguments[2][1]} or torch.get_default_dtype()"
    elif node.inputs[2].type is NONE:
        arguments[2] = "", "100"
    elif node.inputs[2].type is not INT:
        arguments[2] = "", "100 if {2} is None else {2}"


def _with_operator_sign(node: Node, schema: Schema, name: str) -> str | None:
    first, *rest = schema.arguments
    if first.type is not TENSOR or not rest or rest[0].name != "other":
        return None
    is_bare = all(_is(value, f.default) for value, f in zip(node.inputs[2:], rest[1:]))
    return f"{{0}} {_SIGNS[name]} {{1}}" if is_bare else None


def operator_template(node: Node, schema: Schema) -> str:
    """An operator's name comes from relight's own table, never from the archive's text."""
    namespace, _, name = node.kind.partition("::")
    if node.kind == "prim::data" and is_only_read(node.output):
        return "{0}.detach()"  # `torch.export` cannot follow `.data`.
    if schema.full_name == "aten::heaviside" and node.inputs[0] is node.inputs[1]:
        return "_without_backward({0})"
    if special := _SPECIAL.get(schema.full_name) or _SPECIAL.get(node.kind):
        return special
    if namespace not in RESERVED_NAMESPACES:
        found = f"_custom({quoted(namespace)}, {quoted(schema.full_name.partition('::')[2])})"
        return _call(found, list(_arguments(node, schema, None)))
    if namespace not in ("aten", "prim") and node.kind not in _CALLEES:
        raise unsupported(f"`{node.kind}` in eager PyTorch")
    if name in _SIGNS and (signed := _with_operator_sign(node, schema, name)):
        return signed
    if name in ("slice", "select") and (indexed := _subscript(node)):
        return indexed
    theirs = _their_schema(schema)
    arguments = list(_arguments(node, schema, theirs))
    if namespace == "legacy":
        _legacy(node, arguments)
        namespace = "aten"
    takes_tensors = any(TENSOR in a.type.walk() for a in (*schema.arguments, *schema.returns))
    # Only `torch.ops` takes None among indices, and several `out` tensors by their names.
    is_usual = theirs and not any(
        formal.is_out or "List[Optional" in str(formal.type) for formal in theirs.arguments
    )
    callee = _CALLEES.get(schema.full_name) or _CALLEES.get(node.kind)
    if any(formal.name == "out" for formal in schema.arguments):
        callee = None
    if name == "elu" and {keyword for keyword, _ in arguments} <= {"", "alpha"}:
        callee = "F.elu"
    if name == "as_tensor" and schema.arguments[0].type is not TENSOR:
        callee = "_tensor"
    if not callee and is_usual and (takes_tensors or name in ("promote_types", "can_cast")):
        callee = _spelling(name, bool(schema.arguments) and schema.arguments[0].name == "self")
        if callee and callee[0] == "." and schema.arguments[0].type is not TENSOR:
            callee = None
    if not callee:
        callee = f"torch.ops.{namespace}.{name}"
        if name.startswith("__") and not name.endswith("__"):
            callee = f"getattr(torch.ops.{namespace}, {quoted(name)})"
        if theirs and (theirs.overload_name or not takes_tensors):
            callee += f".{theirs.overload_name or 'default'}"
    call = _call(callee, arguments)
    if theirs and len(theirs.returns) == 1 and not callee.startswith("torch.ops"):
        if "ScalarType" in str(theirs.returns[0].real_type):
            return f"_DTYPES.index({call})"
    return f"list({call})" if isinstance(schema.result, ListType) else call
