"""Writes a library's header: the common interface, and a typed function for each method.

No text of an archive's gets into it as it is. Identifiers keep only letters, digits and `_`,
comments only what cannot end one, and strings are escaped.
"""

from __future__ import annotations

import importlib.resources
import re
from collections.abc import Iterator, Sequence

from relight.native.library.signatures import Described, Signature
from relight.tensor import dtypes

# The first line of each file that may be written over.
NOTE = "Written by relight, which replaces this file when it compiles the library again."
_TRIGRAPH_START = re.compile(r"\?(?=\?)")
# What a library's name and a method's could spell, and the languages or their headers have taken.
_RESERVED = re.compile(
    r"(u?int\w*|s?size|ptrdiff|w?char\d*|max_align|nullptr|locale)_t|(and|or|xor|not)_eq"
    r"|(const|static|dynamic|reinterpret)_cast|static_assert|thread_local|co_(await|return|yield)"
)
_ELEMENTS = {
    **{dtypes.BY_NAME[name]: f"{name}_t" for name in ("uint8", "int8", "int16", "int32", "int64")},
    **dict.fromkeys((dtypes.FLOAT16, dtypes.BFLOAT16), "uint16_t"),
    **dict.fromkeys((dtypes.FLOAT32, dtypes.COMPLEX64), "float"),
    **dict.fromkeys((dtypes.FLOAT64, dtypes.COMPLEX128), "double"),
    dtypes.BOOL: "bool",
}
# The C type of each, the function that makes a value of it, and the field that has it.
_SCALARS = {
    "bool": ("bool ", "relight_of_bool", "integer != 0"),
    "int": ("int64_t ", "relight_of_int", "integer"),
    "float": ("double ", "relight_of_float", "real"),
    "str": ("const char *", "relight_of_string", "string.data"),
    "enum": ("const char *", "relight_of_string", "string.data"),
}


def binding(name: str) -> str:
    return importlib.resources.files(__package__).joinpath("bindings", name).read_text("utf-8")


def identifier(text: str) -> str:
    """C++ reserves any name with two underscores in a row."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:64]


def _comment(text: str) -> str:
    harmless = re.sub(r"[^A-Za-z0-9 _.,:|()\[\]>?-]", "_", text)
    return f"/* {_TRIGRAPH_START.sub('? ', harmless)} */"


def _literal(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    shown = (chr(byte) if re.match(rb"[\w.]", bytes([byte])) else f"\\{byte:03o}" for byte in data)
    return f'"{"".join(shown)}"'


class _Names:
    def __init__(self, *taken: str) -> None:
        self._taken = {*taken}

    def new(self, prefix: str, text: str = "") -> str:
        wanted = name = f"{prefix}_{identifier(text)}".rstrip("_")
        while name in self._taken or _RESERVED.fullmatch(name):
            name = f"{wanted}_{len(self._taken)}" if name == wanted else f"{name}x"
        self._taken.add(name)
        return name


class _TypedFunction:
    def __init__(self, library: str, signature: Signature) -> None:
        self._library, self._signature = library, signature
        self._names = _Names(f"{library}_model")
        self._formals = ["relight_instance *instance"]
        self._lines: list[str] = []

    def text(self, name: str) -> Iterator[str]:
        signature, lines = self._signature, self._lines
        values = [
            self._argument(kind, self._names.new("in", formal.name), position in signature.written)
            for position, (formal, kind) in enumerate(zip(signature.formals, signature.parameters))
        ]
        given = self._array("relight_value", values) if values else "NULL"
        call = f"model->call(instance, {_literal(signature.name)}, {given}, {len(values)}, &result)"
        lines += ["relight_value result;", f"relight_status status = {call};"]
        self._result(signature.result, "out", "result")
        yield _comment(str(signature))
        yield f"static inline relight_status {name}({', '.join(self._formals)}) {{"
        yield f"    const relight_model *model = {self._library}_model();"
        yield from (f"    {line}" for line in lines)
        yield "    return status;\n}\n"

    def _array(self, type_: str, items: Sequence[str]) -> str:
        name = self._names.new("shape" if type_ == "int64_t" else "items")
        self._lines.append(f"const {type_} {name}[] = {{{', '.join(items)}}};")
        return name

    def _tensor(self, kind: Described, data: str, sizes: Sequence[str]) -> str:
        dtype = kind.shapes[0].dtype
        code = "RELIGHT_BOOL8" if dtype is dtypes.BOOL else f"RELIGHT_{dtype.name.upper()}"
        shape = self._array("int64_t", sizes) if sizes else "NULL"
        return f"relight_of_tensor({data}, {code}, {len(sizes)}, {shape})"

    def _argument(self, kind: Described, name: str, is_written: bool) -> str:
        if kind.kind in _SCALARS:
            type_, make, _ = _SCALARS[kind.kind]
            self._formals.append(type_ + name)
            return f"{make}({name})"
        if kind.kind == "tensor" and len(kind.shapes) == 1:
            dtype, sizes = kind.shapes[0]
            self._formals.append(f"{'' if is_written else 'const '}{_ELEMENTS[dtype]} *{name}")
            free = {
                dim: self._names.new(name, f"size{dim}") for dim, n in enumerate(sizes) if n is None
            }
            self._formals += (f"int64_t {each}" for each in free.values())
            return self._tensor(kind, name, [free.get(dim, str(n)) for dim, n in enumerate(sizes)])
        if kind.kind == "tuple" and kind.parts:
            parts = [
                self._argument(each, self._names.new(name, label), is_written)
                for label, each in _labelled(kind)
            ]
            items = self._array("relight_value", parts)
            return f"relight_of_items(RELIGHT_TUPLE, {items}, {len(parts)})"
        self._formals.append(f"relight_value {name}")
        return name

    def _result(self, kind: Described, name: str, value: str) -> None:
        """Any of these pointers may be null."""
        start = f"if (status == RELIGHT_OK && {name})"
        if kind.kind == "tuple":
            for position, (label, part) in enumerate(_labelled(kind)):
                self._result(
                    part, self._names.new(name, label), f"{value}.as.items.data[{position}]"
                )
        elif kind.kind in _SCALARS:
            type_, _, field = _SCALARS[kind.kind]
            self._formals.append(f"{type_}*{name}")
            self._lines.append(f"{start} *{name} = {value}.as.{field};")
        elif kind.kind == "tensor" and len(kind.shapes) == 1 and None not in kind.shapes[0].sizes:
            self._formals.append(f"{_ELEMENTS[kind.shapes[0].dtype]} *{name}")
            made, target = (
                self._tensor(kind, name, [*map(str, kind.shapes[0].sizes)]),
                self._names.new("target"),
            )
            self._lines.append(f"const relight_value {target} = {made};")
            self._lines.append(
                f"{start}\n        status = "
                f"model->copy_tensor(instance, &{value}.as.tensor, &{target}.as.tensor);"
            )
        elif kind.kind != "none":
            type_, field = ("tensor", ".as.tensor") if kind.kind == "tensor" else ("value", "")
            self._formals.append(f"relight_{type_} *{name}")
            self._lines.append(f"{start} *{name} = {value}{field};")


def _labelled(kind: Described) -> Iterator[tuple[str, Described]]:
    return zip(kind.fields or map(str, range(len(kind.parts))), kind.parts)


def header_text(name: str, signatures: Sequence[Signature]) -> str:
    """`name` is an identifier, which starts those of the library's own."""
    names = _Names(*(f"{name}_{each}" for each in ("model", "create", "destroy", "error")))
    functions = (
        line
        for each in signatures
        for line in _TypedFunction(name, each).text(
            names.new(name, identifier(each.name) or "method")
        )
    )
    guard, body = f"RELIGHT_LIBRARY_{name}_H", "\n".join(functions)
    return f"""\
/* {NOTE}
 * This library's own functions are at the end. A size that is shown as ? is free. */
{binding("relight.h")}
#ifndef {guard}
#define {guard}

#ifdef __cplusplus
extern "C"
#endif
const relight_model *{name}_model(void);

static inline relight_status {name}_create(relight_instance **made) {{
    return {name}_model()->create({name}_model(), made);
}}

static inline void {name}_destroy(relight_instance *instance) {{
    {name}_model()->destroy(instance);
}}

static inline const char *{name}_error(const relight_instance *instance) {{
    return {name}_model()->error(instance);
}}

{body}
#endif
"""
