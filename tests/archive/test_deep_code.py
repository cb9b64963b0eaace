"""Code that is nested past Python's 100 levels, as a long `elif` chain is once it is saved."""

import ast
import random

import pytest
from support.archives.records import elif_chain, handwritten
from support.engines import load
from support.graphs import verify_graph

import relight
from relight.archive import bounds, parsing
from relight.ir import flattening


def random_block(rng, depth, loops=0):
    """Python that is TorchScript too. Each step changes `a`, so that their order shows."""
    lines = []
    for _ in range(rng.randint(1, 2)):
        step = f"a = (a * 3 + t{depth} + {rng.randrange(9)}) % 1009"
        lines += [f"t{depth} = a % 7", "log.append(a)"]
        if depth and loops < 2 and rng.random() < 0.15:
            lines += [
                "for _ in range(2):",
                *(f"  {s}" for s in random_block(rng, depth - 1, loops + 1)),
            ]
        elif depth:
            depths = rng.sample([depth - 1, rng.randrange(depth)], 2)
            for head, inner in zip((f"if a % {rng.randint(2, 3)} == 0:", "else:"), depths):
                lines += [head, *(f"  {s}" for s in random_block(rng, inner, loops))]
        lines.append(step)
    return lines


def random_source(seed):
    body = ["log = [0]", *random_block(random.Random(seed), 4), "return a, log"]
    return "def f(a: int):\n" + "".join(f"  {line}\n" for line in body)


@pytest.mark.parametrize("levels", [2, 3])
def test_a_file_in_bands_has_the_tree_of_the_whole(levels, monkeypatch):
    monkeypatch.setattr(parsing, "_BAND_LEVELS", levels)
    monkeypatch.setattr(parsing, "_PIECE_TOKENS", 100)
    code = random_source(0) + random_source(1).replace(
        "log.append(a)", "b = [\n1, '''\n''']\n\n# c"
    )
    code += "def g():\n if a:\n  if b:\n   pass\n  else:\n   if c:\n    pass"
    trees = parsing.parse("file", code), ast.parse(code)
    assert ast.dump(trees[0]) == ast.dump(trees[1])
    actual, expected = ([getattr(node, "lineno", 0) for node in ast.walk(t)] for t in trees)
    assert actual == expected


@pytest.mark.parametrize("seed", range(4))
def test_flattened_branches_mean_what_python_says(seed, monkeypatch):
    monkeypatch.setattr(flattening, "_MOST_LEVELS", seed % 2)
    exec(source := random_source(seed), names := {})
    module = load(source, "python")
    verify_graph(module.forward._function.graph)
    assert [module(a) for a in range(20)] == [names["f"](a) for a in range(20)]


def test_a_chain_past_pythons_limit():
    module = load(handwritten(elif_chain(101)), "python")
    assert [module(n) for n in (0, 60, 100, 101)] == [0, 3600, 10_000, -1]
    assert module.code.count("else:") == 101


def test_the_limits_on_nesting(monkeypatch):
    monkeypatch.setattr(bounds, "BLOCK_NESTING", 90)
    with pytest.raises(relight.LimitError, match="nesting of its code is past the limit of 90"):
        load(handwritten(elif_chain(89)))

    def loops(count):
        heads = [f"{' ' * level}for i in range(1):" for level in range(count)]
        return load(handwritten("\n".join([*heads, " " * count + "pass", "return x"])), "python")

    assert loops(20)(1) == 1
    with pytest.raises(relight.LimitError, match="nesting of its loops is past the limit of 20"):
        loops(21)(1)
