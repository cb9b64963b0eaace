"""No name of a method, a parameter or a field can break a library's header."""

import re
from typing import NamedTuple

import pytest
from support.hosts import build, needs_linux, run

import relight
from relight.native.library.header import header_text
from relight.native.library.signatures import Described, Signature
from relight.types import structural as types
from relight.types.schema import Argument

pytestmark = needs_linux
NAMES = [
    *(
        'say "hi"',
        "it's",
        "*/ #error /*",
        "two\nlines\r",
        "back\\",
        "??/",
        "???)",
        "%s %n",
        "\x011",
    ),
    *("int", "class", "cast", "assert", "model", "create", "instance", "result", "status", "NULL"),
    *(
        "a.b",
        "a_b",
        "a__b",
        "a b",
        "a_b_4",
        "_",
        "9",
        "größe",
        "名前",
        "\u202e",
        "x" * 70,
        "x" * 71,
    ),
]


def functions_in(header):
    """The typed functions of the methods, each of which follows its signature in a comment."""
    return re.findall(r"\*/\nstatic inline relight_status (\w+)\(relight_instance \*inst", header)


def run_as_c_and_cpp(program, *inputs, folder):
    outputs = set()
    for source in (folder / "host.c", folder / "host.cpp"):
        source.write_text(program)
        outputs.add(run(build(source, *inputs, folder=folder), folder=folder))
    (output,) = outputs
    return output


class Größe(NamedTuple):
    default: int
    名前: int


@relight.script
def spelt(int: int, größe: Größe, größe_default: int, result: int) -> Größe:
    return Größe(int * 10 + größe.default, größe.名前 * 100 + größe_default * 10 + result)


def test_a_library_with_odd_names_is_called_by_its_typed_functions(tmp_path):
    names = ['"*/\n??/', "create", "名前"]
    examples = [(name, (1, Größe(1, 1), 1, 1)) for name in names]
    relight.compile(dict.fromkeys(names, spelt), tmp_path / "lib9 lives.so", examples)
    functions = functions_in((tmp_path / "lib9 lives.h").read_text("ascii"))
    calls = "".join(
        f'if (!{each}(it, 1, 2, 3, 4, 5, &a, &b)) printf("%d %d,", (int)a, (int)b);\n'
        for each in functions
    )
    program = f"""#include <stdio.h>\n#include "lib9 lives.h"\nint main(void) {{
        relight_instance *it; int64_t a, b; model_9_lives_create(&it);\n{calls}}}\n"""
    assert run_as_c_and_cpp(program, "./lib9 lives.so", folder=tmp_path) == "12 345," * 3


@pytest.mark.parametrize("library", ["static", "in"])
def test_each_typed_function_calls_its_own_method(library, tmp_path):
    """The library is a stand-in, which prints the bytes of the name that it is called with."""
    number = Described("int", types.INT)
    record = Described("tuple", types.ANY, [number] * len(NAMES), fields=NAMES)
    formals = [Argument(name, types.INT) for name in NAMES]
    nothing = Described("none", types.NONE)
    signatures = [Signature(name, [], [], nothing, frozenset()) for name in NAMES]
    signatures.append(Signature("parameters", formals, [number] * len(NAMES), record, frozenset()))
    signatures.append(Signature("fields", formals[:1], [record], nothing, frozenset()))
    header = header_text(library, signatures)
    calls = "".join(f"{each}(NULL);\n" for each in functions_in(header)[: len(NAMES)])
    program = f"""#include <stdio.h>\n{header}
        static relight_status show(relight_instance *i, const char *name, const relight_value *v, int64_t n, relight_value *r) {{
            while (*name) printf("%02x", (unsigned char)*name++);
            return puts("") < 0 || i || v || n || !r;
        }}
        const relight_model *{library}_model(void) {{ static relight_model it; it.call = show; return &it; }}
        int main(void) {{\n{calls}}}\n"""
    printed = run_as_c_and_cpp(program, folder=tmp_path).split()
    assert printed == [name.encode().hex() for name in NAMES]
