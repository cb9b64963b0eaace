"""Writes random typed Python over numbers and lists, and runs it in CPython with 64-bit ints."""

import ast
import os
import random

from support.against_cpython import define
from support.optional_torch import torch

PROGRAMS = int(os.environ.get("RELIGHT_RANDOM_PROGRAMS", "15"))
# Each kind's variables. A `real` is an int at first, and then any number.
VARIABLES = {
    "int": ["a", "b"],
    "float": ["x", "y"],
    "bool": ["p"],
    "real": ["r"],
    "optional": ["o"],
    "ints": ["xs", "ys"],
    "reals": ["rs"],
    "pair": ["t"],
}
LITERALS = {
    "int": [*map(str, range(-3, 8)), "1", "2", "3", "2**53 + 1", "2**62"],
    "float": ["0.5", "-2.25", "0.1", "3.0", "0.0", "-0.0", "1e308"],
    "bool": ["True", "False"],
    "optional": ["None"],
}
# A name in braces stands for an expression of that kind, and after `=` for a variable.
EXPRESSIONS = {
    "int": [
        *(f"{{int}} {sign} {{int}}" for sign in ("+", "+", "-", "*", "//", "%", "&", "|", "^")),
        *("-{int}", "~{int}", "abs({int})", "{int} << ({int} % 70)", "{int} >> {index}"),
        *("{int} ** 2", "int({real})", "round({float})", "{bool} + {int}", "min({int}, {int})"),
        *("len({ints})", "{ints}[{index}]", "sum({ints})", "max({ints})", "{=ints}.pop()"),
        *("{pair}[0]", "{ints}.count({int})", "{int} or {int}", "{optional} or {int}"),
        *("{int} if {bool} else {int}", "sum(e * {int} for e in {ints}[:4] if {bool})"),
        *("helper({=ints}, {int})", "{int} if o is None else o", "divmod({int}, {int})[1]"),
    ],
    "float": [
        *(f"{{float}} {sign} {{real}}" for sign in ("+", "-", "*", "/", "//", "%")),
        *("{int} / {int}", "{real} * {float}", "-{float}", "float({real})", "{pair}[1]"),
        *("math.sqrt(abs({real}))", "math.log({float})", "math.sin({real})", "{float} ** 2"),
        *("max({float}, {float})", "{float} if {bool} else {float}"),
    ],
    "real": [
        *("{int}", "{float}", "{bool}", "{reals}[{index}]", "sum({reals})", "min({reals})"),
        *(f"{{real}} {sign} {{real}}" for sign in ("+", "-", "*", "//", "%")),
        *("abs({real})", "max({real}, {real})", "{index} ** {index}", "{real} and {real}"),
        *("{real} if {bool} else {real}", "{pair}[{int} % 2]"),
    ],
    "bool": [
        *(f"{{real}} {sign} {{real}}" for sign in ("<", "<=", "==", "!=")),
        *("{int} > {int}", "{int} % 2 == 0", "{int} < {float} <= {real}", "not {real}"),
        *("{bool} and {bool}", "{bool} or {bool}", "{bool} ^ {bool}", "o is None"),
        *("{int} in {ints}", "{ints} == {ints}", "{ints} < {ints}", "{pair} < ({int}, 0.5)"),
        *("isinstance({real}, float)", "isinstance(r, int)", "any(e > {int} for e in {ints}[:4])"),
    ],
    "optional": ["{int}", "{int} if {bool} else None"],
    "ints": [
        *("[{int}, {int}, {int}]", "({ints} + {ints})[:6]", "{ints}[{index}:]", "{ints}[::-1]"),
        *("[{int}] * {index}", "sorted({ints})", "[e + {int} for e in {ints}[:5] if e % 3]"),
        "{=ints} if {bool} else {=ints}",
    ],
    "reals": ["[{real}, {real}]", "[e * {real} for e in {reals}[:4]]"],
    "pair": ["({int}, {float})", "{pair} if {bool} else {pair}"],
    "index": ["0", "1", "-1", "{int} % 3", "{int} % 4 - 2"],
}
STATEMENTS = [
    *(f"{{={kind}}} = {{{kind}}}" for kind in (*VARIABLES, "int", "float", "real")),
    *("{=int} += {int}", "{=float} *= {real}", "r += {real}", "a, b = b, {int}", "b, y = {pair}"),
    *("{=ints}[{index}] = {int}", "{=ints}[{index}] += {int}", "{=ints}.append({int})"),
    *("{=ints}.insert({index}, {int})", "{=ints}.sort()", "rs.append({real})", "xs, ys = ys, xs"),
]
# `u` and `v` are overlapping views of `m`. Sums of small dyadic numbers round in no order.
ELEMENT_STATEMENTS = [
    *("u[{index}] = {int} % 9", "v[{index}] += u[{index}]", "m[{index}, {index}] -= 0.5"),
    *("x = v[{index}].item() + {float}", "r = m[{index}][{index}].item()", "m[1, 1] = {bool}"),
    "p = bool(u[{index}] > v[{index}])",
]
TENSOR_STATEMENTS = [
    *("u += {int} % 5", "v.neg_()", "m[{index}] = v * 2", "u, v = v, u", "u = u + v"),
    *("v = m[{index}]", "u = m[:, {index}]", "u[1:] = v[:2].clone()", "y = m.sum().item()"),
]
RESULTS = ", ".join(name for names in VARIABLES.values() for name in names)
JUMPS = [f"return {RESULTS}, {{real}}", "raise ValueError('stop')", "assert {bool}"]
CAUGHT = ["ZeroDivisionError", "IndexError", "(ValueError, OverflowError)", "Exception"]
HEAD = """
def helper(items: list[int], n: int) -> int:
    items.append(n % 5)
    return n // len(items)

def f(a: int, b: int, x: float, y: float, p: bool, o: Optional[int], xs: list[int], ys: list[int]{}):
    r, t = 1, (a, x)
    rs = [1, 0.5, True]
"""


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        tensor_statements = [[], [], ELEMENT_STATEMENTS, ELEMENT_STATEMENTS + TENSOR_STATEMENTS]
        self.on_tensors = self.rng.choice(tensor_statements)
        self.loops = 0

    def fill(self, template, depth=2):
        head, *rest = template.split("{")
        holes = (part.split("}") for part in rest)
        return head + "".join(self.expression(kind, depth) + after for kind, after in holes)

    def expression(self, kind, depth):
        rng = self.rng
        if kind.startswith("="):
            return rng.choice(VARIABLES[kind[1:]])
        if kind == "index" or (depth > 0 and rng.random() < 0.6):
            return f"({self.fill(rng.choice(EXPRESSIONS[kind]), depth - 1)})"
        is_literal = kind in LITERALS and rng.random() < 0.35
        return f"({rng.choice(LITERALS[kind])})" if is_literal else rng.choice(VARIABLES[kind])

    def suite(self, header, depth, in_loop, first=()):
        count = self.rng.randint(1, 3)
        lines = [*first, *(line for _ in range(count) for line in self.statement(depth, in_loop))]
        return [self.fill(header), *(f"    {line}" for line in lines)]

    def statement(self, depth, in_loop):
        rng = self.rng
        if depth and rng.random() < 0.45:
            return rng.choice([self.branch, self.loop, self.attempt])(depth - 1, in_loop)
        if rng.random() < 0.15:
            jump = rng.choice(JUMPS + ["break", "continue"] * 3 * in_loop)
            return [self.fill("if {bool}:"), f"    {self.fill(jump)}"]
        is_on_tensors = self.on_tensors and rng.random() < 0.4
        return [self.fill(rng.choice(self.on_tensors if is_on_tensors else STATEMENTS))]

    def perhaps(self, header, depth, in_loop):
        return self.suite(header, depth, in_loop) if self.rng.random() < 0.35 else []

    def branch(self, depth, in_loop):
        lines = self.suite("if {bool}:", depth, in_loop)
        return lines + self.perhaps("elif r:", 0, in_loop) + self.perhaps("else:", depth, in_loop)

    def loop(self, depth, in_loop):
        self.loops += 1
        trips = f"trips{self.loops}"
        header, first = self.rng.choice(
            [
                ("for {=int} in range({int} % 5):", []),
                ("for {=int} in range(4, {index}, -2):", []),
                ("for a, r in enumerate({reals}[:3]):", []),
                # The body may make this very list longer.
                ("for b in {=ints}:", [f"{trips} += 1", f"if {trips} > 5: break"]),
                (f"while {trips} < 4 and {{bool}}:", [f"{trips} += 1"]),
                ("while True:", [f"{trips} += 1", f"if {trips} > 3: break"]),
            ]
        )
        lines = self.suite(header, depth, True, first)
        return [f"{trips} = 0", *lines, *self.perhaps("else:", 0, in_loop)]

    def attempt(self, depth, in_loop):
        lines = self.suite("try:", depth, in_loop)
        if self.rng.random() < 0.2:
            return lines + self.suite("finally:", 0, in_loop)
        lines += self.suite(f"except {self.rng.choice(CAUGHT)}:", depth, in_loop)
        return lines + self.perhaps("else:", 0, in_loop) + self.perhaps("finally:", 0, in_loop)

    def program(self):
        lines = ["u, v = m[0], m[:, 1]"] * bool(self.on_tensors)
        lines += [*self.statement(2, False), *self.loop(2, False), *self.statement(2, False)]
        last = "u[0].item() + v[1].item()" if self.on_tensors else "0"
        lines.append(f"return {RESULTS}, {last}")
        head = HEAD.format(", m: Tensor" * bool(self.on_tensors))
        return head + "".join(f"    {line}\n" for line in lines)

    def arguments(self):
        rng = self.rng

        def whole():
            return rng.choice([*range(-4, 12), 2**31, -(2**63), 2**63 - 1][: rng.choice([16, 19])])

        xs, ys = ([whole() for _ in range(rng.choice([0, 3, 4, 4, 5]))] for _ in range(2))
        x, y = (rng.choice([0.0, -0.0, 0.3, 1.5, -2.0, 7.25, 1e200]) for _ in range(2))
        tensors = [torch.arange(9.0, dtype=torch.float64).reshape(3, 3)] * bool(self.on_tensors)
        scalars = whole(), whole(), x, y, rng.random() < 0.5, rng.choice([None, 0, 5])
        return (*scalars, xs, rng.choice([xs, ys, ys]), *tensors)


def within_64_bits(value):
    for part in value if isinstance(value, tuple) else [value]:
        if type(part) is int and not -(2**63) <= part < 2**63:
            raise OverflowError
    return value


class Checked(ast.NodeTransformer):
    """Gives CPython relight's one difference: an int that leaves 64 bits raises."""

    def checked(self, node):
        return ast.Call(ast.Name("within_64_bits", ast.Load()), [self.generic_visit(node)], [])

    visit_BinOp = visit_UnaryOp = checked

    def visit_Call(self, node):
        is_over_generator = any(isinstance(each, ast.GeneratorExp) for each in node.args)
        if is_over_generator and node.func.id == "sum":
            # Such a sum is a loop of additions, each of which has to fit.
            node.func.id = "sum_within_64_bits"
        return self.checked(node)

    def visit_AugAssign(self, node):
        node = self.generic_visit(node)
        target = ast.unparse(node.target)
        if not isinstance(node.op, ast.Add) or target[0] in "uvm":
            return node
        setup = ""
        if isinstance(node.target, ast.Subscript):
            setup = f"place = {ast.unparse(node.target.slice)}\n"
            target = f"{ast.unparse(node.target.value)}[place]"
        total = f"within_64_bits({target} + ({ast.unparse(node.value)}))"
        return ast.parse(f"{setup}{target} = {total}").body


def sum_within_64_bits(items):
    total = 0
    for item in items:
        total = within_64_bits(total + item)
    return total


def reference(source):
    text = ast.unparse(Checked().visit(ast.parse(source)))
    return define(text, within_64_bits=within_64_bits, sum_within_64_bits=sum_within_64_bits)["f"]
