"""A loop over a dict or a set does the same once it counts items in place of an iterator."""

from collections import OrderedDict

import pytest
from support.against_cpython import define

import relight
from relight.interpreter.engine import PythonEngine
from relight.ir.verifier import verify
from relight.native.host.iterator_lowering import lower_iterators
from relight.ops.registry.matching import operator_of

COUNTED = {
    "items": "return [k * v for k, v in d.items()]",
    "nested": "return [a + b for a in d for b in d.values()]",
    "values change": "for k in d.keys():\n  d[k] += sum(d.values())\n return list(d.items())",
    "grows": "for k in d:\n  d[k + 10] = 0",
    "shrinks": "for k in d:\n  del d[k]",
    "shrinks at the end": "for k in d:\n  if k == 3:\n   del d[3]\n return len(d.keys())",
    "first": "return next(iter(d), -1)",
    "stays finished": "i = iter(d)\n n = [next(i, 0) for _ in range(5)]\n d[9] = 9\n return next(i, 7)",
    "stays broken": (
        "i = iter(d)\n d[9] = 9\n try:\n  next(i)\n except RuntimeError:\n  pass\n return next(i, 7)"
    ),
    "live view": "keys = d.keys()\n d[9] = 9\n return 9 in keys, sorted(keys)",
    "moves keys between others": (
        "a, b = {5: 5, 6: 6}, {7: 7}\n for k in d:\n  b[k] = a.pop(k, 0)\n return a, b"
    ),
    "set": "return [k for k in {8 * k for k in d}]",
    "set grows": "s = set(d)\n for k in s:\n  s.add(k + 10)",
}
KEPT = {
    "renames": "for k in d:\n  if k < 10:\n   d[k + 10] = d.pop(k)",
    "renames in a call": "def g(e, k):\n  e[k + 10] = e.pop(k)\n for k in d:\n  g(d, k)",
    "renames by another name": "e = [d]\n for k in d:\n  e[0][k + 10] = e[0].pop(k)",
    "escapes": "i = iter(d)\n next(i, 0)\n return list(i)",
}


def outcome(function, entries):
    try:
        return function(entries), entries
    except (RuntimeError, StopIteration) as error:
        return str(error).partition("\n")[0], entries


@pytest.mark.parametrize("name", [*COUNTED, *KEPT])
def test_counting_gives_what_cpythons_iterator_gives(name):
    source = define(f"def f(d: dict[int, int]):\n {(COUNTED | KEPT)[name]}")["f"]
    function = relight.script(source)._shown().unit.function
    graph = function.graph.copy()
    lower_iterators(graph)
    verify(graph, lambda node: operator_of(node).schema)
    assert graph.has("py::iter") == (name in KEPT)
    lowered = PythonEngine().compiled(function.derived(function.schema, graph))
    for kind in (dict, OrderedDict):
        for entries in ({}, {3: 4}, {1: 2, 2: 5, 3: 4}):
            assert outcome(lowered, kind(entries)) == outcome(source, kind(entries))
