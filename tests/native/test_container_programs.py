"""Whole programs on strings, dicts and sets, as host code, against CPython and torch.jit."""

import io
import textwrap
from collections import OrderedDict
from unittest import mock

import pytest
import torch
from support.against_cpython import define, outcome
from support.engines import load, no_fallback, saved

import relight
from relight.native.host.program import Draft, draft

TEXTS = ["the cat, the hat and THE end\n1 22 -333", "naïve café, 😀 naïve", " a "]
# Each is the body of `f(text: str)`, in the language that TorchScript and Python share.
SHARED = {
    "counts words": """
        counts: Dict[str, int] = {}
        for word in text.split(" "):
            key = word.strip(",")
            counts[key] = counts.get(key, 0) + 1
        ranked = [(-counts[key], key) for key in counts.keys()]
        ranked.sort()
        return ranked, list(counts.keys()), list(counts.values())""",
    "builds text by the character": """
        out = ""
        for _ in range(300):
            for letter in text:
                out += "_" if letter == " " else letter
        return out, len(out), out.find("a_"), out[-9:].count("_")""",
    "formats": """
        lines: List[str] = []
        for number, word in enumerate(text.split(" ")):
            lines.append("{} {}".format(number, word) + " %d:%s" % (-number, word) + str(number / 8))
        return "|".join(lines), int(str(len(lines))), float("-12.5e1")""",
    "outlives collections": """
        table: Dict[str, List[str]] = {}
        for number in range(20000):
            table.setdefault(text + str(number % 700), [""]).append(text + str(number))
            if number % 3 == 0:
                table.pop(text + str(number * 7 % 700), [""])
        return table""",
}
PYTHON_ONLY = {
    "searches a graph of sets": """
        graph = {}
        for a, b in zip(text, text[1:] + "t"):
            graph.setdefault(a, set()).add(b)
        seen, frontier, order = set(), {text[0]}, []
        while frontier:
            following = set()
            for node in frontier:
                order.append(node)
                following |= graph.get(node, set()) - seen
            seen |= frontier
            frontier = following - seen
        return order, list(seen), sorted(seen & set("ate"))""",
    "changes a set as it loops": """
        members, order = {8 * ord(c) for c in text}, []
        for member in members:
            order.append(member)
            if len(order) < 4:
                members.discard(member)
                members.add(-member)
        return order, [members.pop() for _ in range(len(members))]""",
    "has tuples as keys": """
        cells = {(0, 0.0): text}
        for step in range(3000):
            cells[step % 50, step % 7 / 2] = f"{step:5d}|{step / 7:.2f}|{text[step % len(text)]}"
        return cells, (0, 0) in cells, max(cells), sorted(cells.values(), reverse=True)[:3]""",
    "takes the oldest key": """
        cache = {}
        for word in text.split() * 9:
            cache[word] = cache.pop(word, 0) + 1
            if len(cache) > 2:
                del cache[next(iter(cache))]
        return [f"{key}={count!r}" for key, count in cache.items()], 1 in cache.values()""",
}
# These go to Python for some step, and must then carry on.
DECLINING = {
    "needs Unicode's tables": "return [w.upper() for w in text.split() if not w.isalpha()]",
    "has lone surrogates": 'return {c + chr(0xDCC3) + "\\udca9": len(c + "\\ud800") for c in text}',
    "misses a key": 'd = {"t": 1}\nreturn [d[c] for c in text]',
    "grows a dict as it loops": 'd = {text: 1}\nfor key in d:\n    d[key + "x"] = 2',
    "grows a set as it loops": 's = {text}\nfor key in s:\n    s.add(key + "x")',
    "has NaN as a key": """
        d = {1.0: 0}
        for c in text:
            d[float("nan") if c == "a" else 1.0] = len(d)
        return list(d.values())""",
    "shows a dict in mid-loop": """
        d, shown = {c: 0 for c in text}, []
        del d[text[1]]
        for key, count in d.items():
            d[key] = count + len(format(0.5, "e" if len(shown) % 2 else ""))
            shown.append(key)
        return shown, d""",
}


def source_of(body):
    lines = textwrap.dedent(body).strip().splitlines()
    return "def f(text: str):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("name", SHARED)
def test_an_archive_gives_torch_jits_answer_with_no_python(name):
    archive = saved(source_of(SHARED[name]))
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    for text in TEXTS:
        with no_fallback():
            found = ours(text)
        assert repr(found) == repr(theirs(text))


@pytest.mark.parametrize("name", SHARED | PYTHON_ONLY)
def test_source_gives_cpythons_answer_with_no_python(name):
    plain = define(source_of((SHARED | PYTHON_ONLY)[name]))["f"]
    script = relight.script(plain, engine="native")
    for text in TEXTS:
        with no_fallback():
            found = script(text)
        assert repr(found) == repr(plain(text))


@pytest.mark.parametrize("name", DECLINING)
def test_python_takes_over_one_step_where_a_routine_declines(name):
    plain = define(source_of(DECLINING[name]))["f"]
    script = relight.script(plain, engine="native")
    assert not draft(script._shown().unit.function, None).outside
    for text in [*TEXTS, "\udcffa\ud800"]:
        assert outcome(script, [text]) == outcome(plain, [text])


def test_a_callers_containers_are_changed_in_place():
    def tally(words: list[str], counts: dict[str, int], seen: set[str]) -> None:
        for word in words:
            counts[word] = counts.pop(word, 0) + 1
            seen.add(word + "!")
            seen.discard(word)

    script = relight.script(tally, engine="native")
    for kind in (dict, OrderedDict):
        ours, theirs = ([[*"abcabd"], kind(z=1, b=2, y=3), set("bxyz")] for _ in range(2))
        script(*ours)
        tally(*theirs)
        assert repr(ours) == repr(theirs)


@pytest.mark.parametrize(
    "expression",
    ["{frozenset(c) for c in text}", "[str([c]) for c in text]", "{1j * ord(c): c for c in text}"],
)
def test_what_always_declines_counts_as_outside(expression):
    script = relight.script(define(source_of(f"return {expression}"))["f"])
    outside = {node.kind for node in draft(script._shown().unit.function, None).outside}
    assert outside & {"py::set_add", "py::str", "py::setitem"}


@pytest.mark.parametrize(
    "body",
    [
        "return len({frozenset(c) for c in text})",
        "return [c for c in reversed(dict.fromkeys(text))]",
    ],
)
def test_a_loop_that_would_copy_its_container_on_each_trip_stays_in_python(body):
    plain = define(source_of(body))["f"]
    script = relight.script(plain, engine="native")
    with mock.patch.object(Draft, "executable") as compiled:
        assert [script(text) for text in TEXTS] == [plain(text) for text in TEXTS]
    assert not compiled.called
