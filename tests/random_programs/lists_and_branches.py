"""Writes random methods with lists, branches and loops, for a module that has state."""

import random

import torch

HELPERS = """
def pick(self, v: Optional[int], w: int) -> int:
  return w if v is None else v + 0
def grow(self, items: List[int], v: int) -> List[int]:
  items.append(v)
  return items
def swap(self, pair: Tuple[int, int]) -> Tuple[int, int]:
  return pair[1], pair[0]
"""
START = """def forward(self, n: int, m: int, x: Tensor):
  i, j, k = 0, 1, n
  p, q, r = [1, 2], [m, 2], [3, 0, 1]
  s, t, u = torch.ones(2), torch.zeros(2), x
  lists, tensors, table = [p, r], [t, s], {0: s}
"""


def stateful_module():
    """Its attributes share memory. A class of its own keeps PyTorch from sharing its methods."""
    module = type("Stateful", (torch.nn.Module,), {})()
    module.count, module.ints, module.weight, module.spare = 1, [2, 1], torch.ones(2), torch.ones(2)
    module.view, module.held = module.weight.view(2), [module.spare]
    return module


class Writer:
    """Few names and many constants, so that aliases and repeated expressions are common."""

    def __init__(self, seed):
        self.choose = random.Random(seed).choice

    def int_(self, depth=1):
        if not depth:
            return self.choose([*"ijkn0012", "self.count"])
        a, b, items = self.int_(depth - 1), self.int_(depth - 1), self.choose("pqr")
        return self.choose(
            [
                *(a, f"({a} + {b})", f"({a} * {b} % 5)", f"({a} - {b})", f"len({items})"),
                *(f"{items}[{self.choose('01')}]", f"sum({items})", f"self.swap(({a}, {b}))[0]"),
                *(
                    f"self.pick(None, {a})",
                    f"self.pick({a}, {b})",
                    f"int({self.choose('stu')}.sum())",
                ),
                self.choose([a, a, f"({a} // {b})", f"{items}[{a}]"]),
            ]
        )

    def list_(self):
        a, b, item = self.choose("pqr"), self.choose("pqr"), self.int_(0)
        return self.choose(
            [a, f"[{item}, 1]", f"({a} + {b})[:3]", f"{a}.copy()", f"self.grow({a}, {item})",
             "lists[0]", "lists[:][-1]", "self.ints"]
        )  # fmt: skip

    def tensor(self):
        a, b = self.choose("stu"), self.choose("stu")
        return self.choose(
            [a, f"{a} + {b}", f"{a}.neg()", f"{a}.view(2)", f"{a}.type_as({b})", "torch.ones(2)",
             f"torch.dropout({a}, 0.5, False)", f"torch.broadcast_tensors([{a}, {b}])[1]",
             "tensors[0]", "tensors.copy()[-1]", "table[0]", f"table.get(1, {a})",
             "self.weight", "self.spare", f"self.view * 2 - {a}", "self.held[0]"]
        )  # fmt: skip

    def block(self, indent, length):
        return "".join(self.statement(indent) for _ in range(length))

    def statement(self, indent):
        choose, inner = self.choose, indent + "  "
        kind = choose(["plain"] * 5 + ["if", "loop"] * (len(indent) < 6))
        if kind == "if":
            yes, no = self.block(inner, 2), self.block(inner, 1)
            return f"{indent}if {self.int_()} > {self.int_(0)}:\n{yes}{indent}else:\n{no}"
        if kind == "loop":
            return f"{indent}for _ in range({choose('02m')}):\n{self.block(inner, 2)}"
        line = choose(
            [
                *[f"{choose('ijk')} = {self.int_()}"] * 4,
                *[f"{choose('pqr')} = {self.list_()}", f"{choose('stu')} = {self.tensor()}"] * 3,
                *(f"{choose('pqr')}[0] = {self.int_()}", f"{choose('pqr')}.reverse()"),
                *(f"{choose('stu')}.add_(1)", f"lists.append({self.list_()})"),
                *(f"self.count = {self.int_()}", f"self.spare = {self.tensor()}"),
                *(f"tensors.append({self.tensor()})", f"table[{choose('01')}] = {self.tensor()}"),
            ]
        )
        return f"{indent}{line}\n"

    def program(self):
        results = ", ".join(self.choose([*"pqrstu", "s + t", "p + r"]) for _ in range(2))
        return f"{HELPERS}{START}{self.block('  ', 9)}  return i, j, k, {results}\n"
