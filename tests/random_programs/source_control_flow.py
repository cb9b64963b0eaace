"""Writes random Python that mixes jumps with changing types."""

import os
import random

COUNT = int(os.environ.get("RELIGHT_RANDOM_PROGRAMS", "60"))
HELPERS = """
class Box:
    def __init__(self):
        self.v: object = None
    def flip(self):
        self.v = 1 if self.v is None else None
        return self.v
    def __enter__(self):
        return self.flip()
    def __exit__(self, kind, error, traceback):
        return self.flip() is None
def risky(n):
    if n % 3 == 0:
        raise KeyError(n)
    return n if n % 2 else None
"""


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.is_generator = self.rng.random() < 0.2

    def pick(self, *options):
        return self.rng.choice(options)

    def place(self):
        return self.pick("a", "b", "c", "a", "b", "box.v", "cells[0]")

    def value(self, depth=0):
        simple = ["None", "0", "2", "0.5", "'s'", "n", "len(log)", self.place(), self.place()]
        if depth > 1 or self.rng.random() < 0.6:
            return self.pick(*simple)
        first, second = self.value(depth + 1), self.value(depth + 1)
        return self.pick(
            f"({first} or {second})",
            f"({first} and {second})",
            f"({first} if {self.test(depth + 1)} else {second})",
            f"({self.pick(*'abc')} := {first})",
            f"(lambda: {self.place()})()",
            "risky(n + len(log))",
            "box.flip()",
        )

    def test(self, depth=0):
        place = self.place()
        if depth < 2 and self.rng.random() < 0.35:
            return f"({self.pick('', 'not ')}({self.test(depth + 1)} {self.pick('and', 'or')} {self.test(depth + 1)}))"
        return self.pick(
            f"{place} is None",
            f"{place} is not None",
            f"isinstance({place}, {self.pick('int', 'str', '(float, str)')})",
            f"{place} == {self.value(2)}",
            self.value(depth + 1),
            f"(n + len(log)) % {self.pick(2, 3)} == 0",
            "0 < n < len(log)",
        )

    def block(self, depth, in_loop):
        count = self.rng.randint(1, 3 if depth else 5)
        return [" " + line for _ in range(count) for line in self.statement(depth, in_loop)]

    def clause(self, header, depth, in_loop, chance=1.0):
        return [header, *self.block(depth + 1, in_loop)] if self.rng.random() < chance else []

    def statement(self, depth, in_loop):
        if depth > 2 or self.rng.random() < 0.5:
            jumps = ["break", "continue"] * 2 * in_loop + [
                f"return {self.value()}",
                "raise KeyError(9)",
            ]
            return [
                self.pick(
                    *[f"{self.place()} = {self.value()}"] * 4,
                    *[f"{'yield' if self.is_generator else 'log.append'}(str({self.value()}))"] * 3,
                    f"if {self.test()}: {self.pick(*jumps)}",
                    self.pick(*jumps, "log.append('')") if depth else "pass",
                    f"log.append(str(any({self.test(2)} for _ in range(n))))",
                )
            ]
        kind, name = (
            self.pick("if", "if", "for", "while", "try", "with", "match"),
            self.pick(*"abc"),
        )
        if kind == "if":
            arms = [(f"if {self.test()}:", 1), (f"elif {self.test()}:", 0.3), ("else:", 0.5)]
            return [
                line
                for header, chance in arms
                for line in self.clause(header, depth, in_loop, chance)
            ]
        if kind == "for":
            source = self.pick(
                "range(n)", "[1, None]", "(0, 's', None)", "(k for k in range(n) if k)", "'xy'"
            )
            return self.clause(f"for {name} in {source}:", depth, True) + self.clause(
                "else:", depth, in_loop, 0.3
            )
        if kind == "while":
            header = f"while (fuel := fuel - 1) > 0 and {self.test()}:"
            return self.clause(header, depth, True) + self.clause("else:", depth, in_loop, 0.3)
        if kind == "with":
            return self.clause(f"with box as {name}:", depth, in_loop)
        if kind == "match":
            patterns = self.rng.sample(
                ["None", "0 | 's'", f"int({name})", f"{name} if {self.test()}"], 2
            )
            cases = [
                line for each in patterns for line in self.clause(f"case {each}:", depth, in_loop)
            ]
            return [f"match {self.value()}:", *(" " + line for line in cases)]
        handler = self.clause("except (KeyError, NameError):", depth, in_loop, 0.8)
        rest = self.clause("else:", depth, in_loop, 0.3 * bool(handler))
        rest += self.clause("finally:", depth, in_loop, 0.3 if handler else 1)
        return self.clause("try:", depth, in_loop) + handler + rest

    def program(self):
        start = [
            "a, b, box, cells, fuel = None, n, Box(), [n], 6",
            self.pick("c = 0", "c = 0", "if n > 1: c = 0"),
        ]
        body = [*(" " + line for line in start), *self.block(0, False), " return a, b, box.v"]
        driver = (
            "for item in g(n, log): log.append(item)" if self.is_generator else "return g(n, log)"
        )
        ending = [" yield ''"] * self.is_generator
        return "\n".join(
            [
                HELPERS,
                "def g(n, log):",
                *body,
                *ending,
                f"def f(n: int, log: list[str]):\n {driver}\n",
            ]
        )


def outcome(function, n):
    log = []
    try:
        return repr(function(n, log)), log
    except (KeyError, NameError) as error:
        return isinstance(error, KeyError), log
