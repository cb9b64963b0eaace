"""An archive's operators on numbers, strings, lists and dicts, as templates."""

from __future__ import annotations

from relight.bridge.eager.syntax import fields
from relight.ir.graph import UNBOUNDED, Node
from relight.passes.magnitudes import bits_of, bits_of_result
from relight.types.schema import Schema
from relight.types.structural import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    NONE,
    NUMBER,
    STR,
    TENSOR,
    DictType,
    ListType,
)

COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
# No tensor that fits in memory has a size or a count of more bits than this.
_SIZE_BITS = 40

_ANY = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in COMPARISONS.items()},
    **{f"__{name}__": f"{{0}} {sign} {{1}}" for name, sign in zip(("and", "or", "xor"), "&|^")},
    **{name: f"{name}({{0}})" for name in ("bin", "oct", "hex")},
    "is_autocast_enabled": "False",
    "is_autocast_cpu_enabled": 'torch.is_autocast_enabled("cpu")',
    **dict.fromkeys(("has_torch_function", "_get_tracing_state", "is_vulkan_available"), "False"),
    **dict.fromkeys(("_nnpack_available", "_use_cudnn_rnn_flatten_weight"), "False"),
    "__not__": "not {0}",
    "__is__": "_same({0}, {1})",
    "__isnot__": "not _same({0}, {1})",
    "str": "_str({0})",
    "hash": "_int64(_hash({0}))",
    "is_scripting": "True",
    "is_grad_enabled": "torch.is_grad_enabled()",
    "set_grad_enabled": "torch.set_grad_enabled({0})",
    "manual_seed": "torch.manual_seed({0})",
    "unchecked_unwrap_optional": "{0}",
    "_unwrap_optional": "_present({0})",
    "EnumValue": "{0}.value",
    "EnumName": "{0}.name",
    "wait": "{0}.wait()",
    "awaitable_wait": "{0}.wait()",
    "awaitable_nowait": "_Await(lambda value: value, {0})",
    "warn": "warnings.warn(_printable({0}))",
    "type": "{0}.type",
    "index": "{0}.index",
    "dict": "dict()",
}
_NUMBERS = {
    "div": "_divide({0}, {1})",
    "floordiv": "_floor_divide({0}, {1})",
    "__round_to_zero_floordiv": "_truncating_divide({0}, {1})",
    "__range_length": "len(range({0}, {1}, {2}))",
    "__lshift__": "_int64({0} << {1} % 64)",
    "__rshift__": "{0} >> {1} % 64",
    **{name: f"_{name}({{0}}, {{1}})" for name in ("remainder", "max", "min", "pow")},
    **{name: f"_int(math.{name}({{0}}))" for name in ("floor", "ceil")},
    **{name: f"math.{name}({{0}})" for name in ("isnan", "isinf", "isfinite")},
    "sqrt": "_sqrt({0})",
    "Int": "_int({0})",
    "Float": "torch.sym_float({0})",
    "Bool": "bool({0})",
    "rangelist": "list(range({0}))",
    "chr": "_chr({0})",
}
# These may overflow.
_GROWING = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in ARITHMETIC.items()},
    "neg": "-{0}",
    "abs": "abs({0})",
    "__derive_index": "{1} + {0} * {2}",
}
_STRINGS = {
    **{
        name: f"_bytes({{0}}) {COMPARISONS[name]} _bytes({{1}})"
        for name in ("lt", "le", "gt", "ge")
    },
    **dict.fromkeys(("__getitem__", "StringIndex"), "_characters({0})[{1}]"),
    "len": "len(_bytes({0}))",
    "add": "_text(_bytes({0} + {1}))",
    "join": "_text(_bytes({0}.join({1})))",
    "list": "_characters({0})",
    "split": "_split({0}, {1}, {2})",
    "splitlines": "_split_lines({0}, {1})",
    "ord": "ord(_bytes({0}))",
    "count": "torch.ops.aten.count({0}, _nonzero({1}), {2}, {3})",
    "expandtabs": "torch.ops.aten.expandtabs({0}, _nonzero(max({1}, 0)))",
    "replace": "torch.ops.aten.replace({0}, _nonzero({1}), {2}, {3})",
    "rsplit": "torch.ops.aten.rsplit({0}, _nonzero({1}), {2})",
}
_CONTAINERS = {
    **dict.fromkeys(("__getitem__", "select"), "{0}[{1}]"),
    **{name: f"{{0}}.{name}()" for name in ("copy", "clear", "reverse")},
    **{name: f"{name}({{0}})" for name in ("len", "list", "dict", "any", "all")},
    "Delete": "{0}.pop({1})",
    "_set_item": "_set_item({0}, {1}, {2})",
}
_LISTS = {
    "add": "{0} + {1}",
    "mul": "{0} * {1}",
    "add_": "{0}.__iadd__({1})",
    "mul_": "{0}.__imul__({1})",
    "append": "_append({0}, {1})",
    "eq": "_lists_equal({0}, {1})",
    "ne": "not _lists_equal({0}, {1})",
    "__contains__": "any(_matches({0}, {1}))",
    "count": "sum(_matches({0}, {1}))",
    "index": "_matches({0}, {1}).index(True)",
    "remove": "{0}.pop(_matches({0}, {1}).index(True))",
    "sort": "{0}.sort(key=_order, reverse={1})",
    "sorted": "sorted({0}, key=_order)",
    "sum": "_int64(sum({0}))",
    "Size": "list({0})",
    "_infer_size": "list(torch.broadcast_shapes({0}, {1}))",
    "broadcast_shapes": "list(torch.broadcast_shapes({0}, {1}))",
}
# Where the items are ints or strings, Python's meaning is the same.
_SIMPLE_LISTS = {"eq": "{0} == {1}", "ne": "{0} != {1}", "__contains__": "{1} in {0}"}
_DICTS = {
    "__contains__": "{1} in {0}",
    "keys": "list({0})",
    **{name: f"list({{0}}.{name}())" for name in ("values", "items")},
    "popitem": "_pop_oldest({0})",
}
_METHODS = ("extend", "insert", "pop", "get", "setdefault", "update")
_VARIADIC = {"format": "_format", "percentFormat": "_percent", "Print": "_print"}


def _on_numbers(node: Node, name: str) -> str | None:
    types = [value.type for value in node.inputs]
    if name in _GROWING:
        is_exact = node.output.type is FLOAT or bits_of_result(name, node.inputs, _SIZE_BITS) < 64
        return _GROWING[name] if is_exact else f"_int64({_GROWING[name]})"
    is_division = name in ("div", "floordiv") and node.inputs[1].is_constant
    is_divisor = is_division and node.inputs[1].constant > 0
    if name == "div" and is_divisor and FLOAT in types:
        return "{0} / {1}"
    if types == [INT, INT] and (name == "remainder" or (name == "floordiv" and is_divisor)):
        return "{0} % {1}" if name == "remainder" else "{0} // {1}"
    if name in COMPARISONS and {*types} == {INT, FLOAT}:
        # The int is rounded to a float first, where Python compares exactly.
        if bits_of(node.inputs[types.index(INT)], _SIZE_BITS) > 53:
            return f"torch.sym_float({{0}}) {COMPARISONS[name]} torch.sym_float({{1}})"
    return _NUMBERS.get(name)


def _slice(node: Node) -> str:
    def bound(position: int) -> str:
        value = node.inputs[position]
        if not value.is_constant:
            return f"_bound({{{position}}})"
        return "" if value.constant in (None, UNBOUNDED) else f"{{{position}}}"

    step = node.inputs[3]
    return f"[{bound(1)}:{bound(2)}{'' if step.is_constant and step.constant == 1 else ':{3}'}]"


def _on_containers(node: Node, name: str) -> str | None:
    type_, count = node.inputs[0].type, len(node.inputs)
    if name == "slice":
        return f"{{0}}{_slice(node)}"
    if name in _METHODS or (name == "append" and not node.output.uses):
        return f"{{0}}.{name}({fields(range(1, count))})"
    if isinstance(type_, DictType):
        return _DICTS.get(name) or _CONTAINERS.get(name)
    if name in ("max", "min"):
        sign = 1 if name == "max" else -1
        return (
            f"{name}({{0}})" if count == 1 else f"{{0}} if _beats({{0}}, {{1}}, {sign}) else {{1}}"
        )
    if name == "sum" and node.output.type is FLOAT:
        # Not `sum`, which compensates for rounding from Python 3.12 on.
        return "functools.reduce(lambda a, b: a + b, {0}, 0.0)"
    is_simple = type_.parts[0] in (INT, STR) and name in _SIMPLE_LISTS
    return _SIMPLE_LISTS[name] if is_simple else _LISTS.get(name) or _CONTAINERS.get(name)


def scalar_template(node: Node, schema: Schema) -> str | None:
    """None for an operator that PyTorch has to be asked for."""
    name = node.kind.partition("::")[2]
    types = [value.type for value in node.inputs]
    formals = [formal.type for formal in schema.arguments]
    first, found = formals[0] if formals else NONE, None
    if name in _VARIADIC:
        return f"{_VARIADIC[name]}({fields(range(len(types)))})"
    if name in ("__is__", "__isnot__") and NONE in types:
        if all(value.is_constant for value in node.inputs):
            return str(all(value.constant is None for value in node.inputs) == (name == "__is__"))
        if STR in types:  # An uninitialized one is spelled None.
            return str(name == "__isnot__")
        return "{0} is {1}" if name == "__is__" else "{0} is not {1}"
    if name == "device" and first is STR:
        return f"torch.device({fields(range(len(types)))})"
    if name == "mul" and isinstance(formals[1], ListType):
        return _LISTS[name]
    if isinstance(first, (ListType, DictType)):
        # `sum` of a list of tensors is no list operator, but `index` and `count` are.
        is_tensor_operator = name not in _CONTAINERS and TENSOR in schema.result.walk()
        return None if is_tensor_operator else _on_containers(node, name)
    if any(TENSOR in type_.walk() for type_ in (*formals, schema.result)):
        return None
    if first is STR and name in ("slice", "index"):
        return f"_text(_bytes({{0}}){_slice(node)})" if name == "slice" else None
    if first is STR:
        found = _STRINGS.get(name)
    elif first in (INT, FLOAT, BOOL, NUMBER) and COMPLEX not in types:
        found = _on_numbers(node, name)
    return found or _ANY.get(name)
