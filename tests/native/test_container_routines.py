"""Each routine on strings, dicts, sets and lists gives its Python operator's answer, or declines."""

import copy
import math
import os
import random
import re
import struct
from collections import OrderedDict

import pytest
from support.routine_calls import (
    DECLINED,
    Heap,
    Members,
    TrackedFrozenSet,
    TrackedSet,
    fits,
    prepare,
)

import relight.ops.python  # noqa: F401
from relight.ir import kinds
from relight.native.host.operators import table
from relight.native.host.operators.iterators import advance_in_set, member_at
from relight.ops.registry.table import overloads

TRIALS = int(os.environ.get("RELIGHT_ROUTINE_TRIALS", "50"))
LOWEST, HIGHEST = -(2**63), 2**63 - 1
ALPHABETS = (
    *("ab", "ab ", "aB1_ .", "a \t\n\r\x0b\x1c\x1f\0", "+-019", "Zz@[`{\x7f", "a'\"\\"),
    *("aéß ", "é€😀a\u2028\x85\xa0\u3000", "a\udcc3\udca9\udc80é", "a\ud800\udfff"),
)
INTS = (LOWEST, LOWEST + 1, HIGHEST, HIGHEST - 1, 2**53 + 1, 2**31, 0xD800, 0x10FFFF, 0x110000)
FLOATS = (0.0, -0.0, 1.0, 2.0, 0.5, 2.5, 2.0**53, 2.0**63, -(2.0**63), math.inf, 5e-324, 1e16, 1e-4)


class Values:
    """Random values that are alike, so that they often meet as keys, parts and equals."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.alphabet = self.pick(ALPHABETS)
        self.kind = self.pick((self.int, self.float, self.str, self.str, self.pair, self.key))

    def some(self, make):
        return [make() for _ in range(self.pick((0, 1, 2, 3, 5, 12, 40)))]

    def bool(self):
        return self.pick((False, True))

    def int(self):
        return self.pick(INTS) if self.random.random() < 0.1 else self.random.randint(-4, 9)

    def width(self):
        return self.pick((LOWEST, HIGHEST, *range(-1, 12)))

    def optional(self):
        return self.pick((None, self.int()))

    def float(self):
        if self.random.random() < 0.02:
            return math.nan
        real = self.random.uniform(-1, 1) * 10 ** self.random.randint(-5, 17)
        return self.pick((self.pick(FLOATS), real, round(real, self.random.randint(0, 5))))

    def str(self):
        return "".join(self.random.choices(self.alphabet, k=self.pick((0, 1, 1, 2, 3, 7, 20))))

    def letter(self):
        return self.pick((*self.alphabet, "", "ab"))

    def part(self):
        return self.pick((self.letter(), self.letter(), self.str()))

    def code(self):
        return self.pick((self.int(), self.random.randrange(1 << self.random.randint(6, 21))))

    def atom(self):
        return self.pick((self.int, self.float, self.str, self.bool, lambda: None))()

    def pair(self):
        return self.pick((0, 1.5)) if self.kind == self.key else self.random.randrange(
            3
        ), self.str()

    def key(self):
        if self.random.random() < 0.2:
            return tuple(self.key() for _ in range(self.random.randrange(3)))
        return self.pick((self.atom(), self.pick((0, 1, True, False, 1.0, -0.0))))

    def item(self):
        return self.kind()

    def list(self):
        return self.some(self.item)

    def tuple(self):
        return tuple(self.list())

    def dict(self):
        return self.pick((dict, dict, OrderedDict))(self.some(lambda: (self.item(), self.atom())))

    def set(self):
        keys = [key for key in self.list() if not re.search(r"nan|\\ud", ascii(key))]
        return self.pick((TrackedSet, TrackedSet, TrackedFrozenSet))(keys)

    def mutable(self):
        return TrackedSet(self.set().history)

    def any(self):
        return self.pick((self.item, self.item, self.list, self.tuple, self.dict, self.set))()

    def strs(self):
        return self.some(self.str)

    def affixes(self):
        return self.pick((self.part(), (self.part(), self.part())))

    def separator(self):
        return self.pick((None, self.part()))

    def pairs(self):
        return self.some(lambda: (self.item(), self.atom()))

    def numeral(self):
        text = self.pick((repr(self.int()), repr(self.float()), f"{self.float():.17g}"))
        place = self.random.randint(0, len(text))
        return text[:place] + self.pick(("", "", "", *"+-._eE0 \n\x1c")) + text[place:]

    def spec(self):
        parts = (*"<>^=", "*<", "0>", "é^"), "+- ", "0", ("1", "7", "12"), (".0", ".3", ".", ".20")
        options = "".join(self.pick(part) for part in parts if self.random.random() < 0.25)
        return options + self.pick(("", "", *"ddffsxobeg%,"))

    def braces(self):
        pieces = "{}", "{}", f"{{:{self.spec()}}}", self.str(), self.pick(("{", "}", "{0}", "a"))
        return "".join(self.random.choices(pieces, k=3))

    def percents(self):
        pieces = "%s", "%d", "%f", f"%{self.spec()}", "%%", self.str()
        return self.str() + self.pick(pieces) + self.pick(pieces)

    def atoms(self):
        return self.atom(), self.atom()

    def nothing(self):
        return ()

    def arguments(self, shapes):
        """`member` is often in the first argument, and `similar` is often much like it."""
        args = []
        for shape in shapes.split():
            if shape == "member":
                args.append(self.pick([*args[0], self.item()]))
            elif shape == "similar":
                alike = args[0][:-1] if isinstance(args[0], (str, list, tuple)) else self.any()
                args.append(
                    self.pick(
                        (
                            TrackedSet(args[0].history[::-1])
                            if hasattr(args[0], "history")
                            else copy.deepcopy(args[0]),
                            alike,
                            self.any(),
                        )
                    )
                )
            elif shape == "keys":
                args.append(self.pick((None, [self.item() for _ in args[0]])))
            elif shape == "state":
                args.append([self.random.randint(-1, 3), len(args[0]) + (self.int() == 0)])
            elif shape.endswith("[]"):
                args.append(self.some(getattr(self, shape[:-2])))
            else:
                args.append(getattr(self, shape)())
        return args


def _table():
    """The shapes of the arguments to try on each operator."""
    shapes = {}

    def add(names, *alternatives):
        for name in names.split():
            full = name.replace("a:", "aten::").replace("p:", "py::")
            shapes.setdefault(full, []).extend(alternatives)

    def methods(names, in_archive, in_python=None):
        for name in names.split():
            add(f"a:{name}", f"str {in_archive}")
            add(f"p:str_{name.partition('.')[0]}", f"str {in_python or in_archive}")

    methods("lower upper swapcase capitalize title isalnum isalpha isdecimal isdigit", "")
    methods("isnumeric islower isupper isspace istitle isprintable isidentifier", "")
    methods("find rfind index.str rindex count", "part int int", "part optional optional")
    methods("startswith endswith", "part int int", "affixes optional optional")
    methods("strip lstrip rstrip", "part", "separator")
    methods("split.str", "separator int")
    methods("rsplit", "part int", "separator int")
    methods("partition rpartition", "part")
    methods("splitlines", "bool")
    methods("replace", "part str int")
    methods("ljust rjust center", "width letter")
    methods("zfill", "width")
    methods("join", "strs")
    add("p:str_casefold p:str_isascii a:len.str p:len a:list p:list p:set", "str")
    add("p:str_removeprefix p:str_removesuffix p:contains", "str part")
    add("a:add.str p:concat p:concatenate", "str str")
    add("p:concatenate", "str str str")
    add("a:__getitem__.str prim::StringIndex p:getitem", "str int")
    add("a:slice.str", "str optional optional int")
    add("p:slice", "str optional optional optional")
    add("p:repeat", "str width")
    add("a:ord p:ord", "letter")
    add("a:chr p:chr a:bin a:oct a:hex", "code")
    add("a:str p:str p:repr", "atom", "float")
    add("p:format p:format_atom", "atom spec", "float spec", "int spec")
    add("a:format", "braces atom atom")
    add("p:str_format", "braces atoms nothing nothing")
    add("a:percentFormat p:percent", "percents atoms", "percents atom")
    add("a:Int.str a:Float.str p:int p:float", "numeral")
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        add(f"a:{name}.str", "str str", "str part")
        add(f"p:{name}", "str str", "set set", "item item", "any similar")
    for kind in ("int", "float", "bool", "str"):
        add(f"a:eq.{kind}_list a:ne.{kind}_list", f"{kind}[] {kind}[]")
        add(
            f"a:remove.{kind} a:index.list_{kind} a:count.{kind}", f"{kind}[] {kind}", "list member"
        )
        add(f"a:any.{kind}" + f" a:all.{kind}" * (kind != "str"), f"{kind}[]")
        add(f"a:__contains__.{kind}_list" * (kind != "bool"), f"{kind}[] {kind}")
        add(f"prim::min.{kind}_list prim::max.{kind}_list" * (kind != "str"), f"{kind}[] {kind}[]")
    add("p:contains p:count p:index_of", "list member", "tuple member")
    add("p:index_of", "list member int")
    add("p:remove", "list member")
    add("p:min p:max a:sorted.any p:set", "list")
    add("a:sort.any", "list bool")
    add("p:sort", "list keys bool")
    add("a:len.Dict a:clear.Dict a:popitem.Dict a:copy.Dict a:dict.Dict", "dict")
    add("a:keys.Dict a:values.Dict a:items.Dict p:len p:clear p:popitem p:copy p:list", "dict")
    add("a:__contains__.Dict a:__getitem__.Dict a:get.Dict a:Delete.Dict a:pop.Dict", "dict member")
    add("p:contains p:getitem p:get p:delitem p:pop", "dict member")
    add(
        "a:get.Dict_default a:pop.Dict_default a:_set_item.Dict a:setdefault.Dict",
        "dict member any",
    )
    add("p:get p:pop p:setitem p:setdefault", "dict member any")
    add("p:popitem", "dict bool")
    add("p:is_ordered", "dict")
    add("p:move_to_end", "dict member bool")
    add("a:update.Dict", "dict dict")
    add("a:dict.Dict_pairs", "pairs")
    add("a:dict p:dict p:set", "")
    add(kinds.DICT_CONSTRUCT, "", "item any item any item any")
    add("p:len p:clear p:list p:pop p:set", "set")
    add("p:copy p:frozenset", "mutable")
    add("p:set", "dict")
    add("p:contains p:set_add p:discard p:remove", "set member")
    add("p:update p:union p:intersection p:difference", "set list")
    add("p:issubset p:issuperset p:isdisjoint", "set list")
    add("p:set", "tuple")
    add("p:issubset p:issuperset p:isdisjoint p:union p:intersection p:difference", "set set")
    add("p:or p:and p:sub p:xor p:symmetric_difference", "set set")
    add("p:update p:intersection_update p:difference_update", "set set")
    add("p:advance", "dict state")
    add("p:key_at p:value_at", "dict int")
    return shapes


SHAPES = _table()
FAMILIES = ("strings", "string_search", "string_splitting", "string_letters", "formatting")
FAMILIES += ("dicts", "sets", "iterators", "sequences")


def routines(name):
    """Those of the families that this file covers."""
    found = table.routines_for(name)
    return [each for each in found if each.source.__module__.rpartition(".")[2] in FAMILIES]


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    prepare(each for name in SHAPES for each in routines(name))


def definition(name):
    if name == kinds.DICT_CONSTRUCT:
        return lambda *parts: dict(zip(parts[::2], parts[1::2]))
    kind, _, overload = name.partition(".")
    return next(each.function for each in overloads(kind) if each.schema.overload == overload)


def exactly(value):
    if isinstance(value, (set, frozenset)):
        value = Members(set if isinstance(value, set) else frozenset, list(value))
    if isinstance(value, (tuple, list, dict)):
        return type(value), [*map(exactly, value.items() if isinstance(value, dict) else value)]
    return type(value), repr(value)


def answer(heap, chosen, cells):
    results = heap.call(chosen, cells)
    if results is DECLINED:
        return DECLINED
    values = tuple(heap.value(*cell) for cell in results)
    return values if len(values) > 1 else values[0] if values else None


def native(name, *args):
    with Heap() as heap:
        chosen = next(each for each in routines(name) if fits(each, args))
        return answer(heap, chosen, [heap.cell(arg) for arg in args])


def check(name, chosen, args, is_lasting=False):
    """Whether the routine answered."""
    before, described = exactly(args), f"{name}{args!a}"
    with Heap() as heap:
        cells = [heap.cell(arg) for arg in args]
        if is_lasting := is_lasting and args and isinstance(args[0], (list, dict, set)):
            heap.make_lasting(cells[0])
        result = answer(heap, chosen, cells)
        left = [heap.value(*cell) for cell in cells]
        for cell, now, then in zip(cells, left, args):
            assert heap.is_changed(cell) or exactly(now) == exactly(then), described
        assert not is_lasting or exactly(left[0]) == exactly(args[0]), described
        if result is DECLINED:
            assert exactly(left) == before or name == "py::update", described
            return False
    assert exactly(result) == exactly(definition(name)(*args)), described
    assert exactly(left) == exactly(args), described
    return True


def test_every_operator_with_a_routine_is_tried():
    table.routines_for("")
    assert {name for name in table.ROUTINES if routines(name)} == SHAPES.keys()


@pytest.mark.parametrize("name", SHAPES)
def test_a_routine_gives_its_operators_answer_or_declines(name):
    # The numbers of a set's members are not Python's, so whole loops test those.
    silent = {each for each in routines(name) if each not in (advance_in_set, member_at)}
    for shapes in SHAPES[name]:
        for trial in range(TRIALS):
            args = Values(f"{name} {shapes} {trial}").arguments(shapes)
            chosen = next((each for each in routines(name) if fits(each, args)), None)
            if check(name, chosen, args, is_lasting=trial % 8 == 0):
                silent.discard(chosen)
    assert not silent


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("py::getitem", ("naïve 😀", -1)),
        ("py::slice", ("naïve 😀", None, None, -1)),
        ("py::str_split", ("naïve\u3000café", None, -1)),
        ("py::str_find", ("naïve café", "é", 3, None)),
        ("py::str_strip", ("«naïve»", "«»")),
        ("aten::lower", ("NAÏVE",)),
        ("aten::add.str", ("\udcc3", "\udca9")),
        ("py::getitem", ({1: "a", (2.0, True): "b"}, (2, 1))),
        ("py::getitem", ({0: "a"}, -0.0)),
        ("py::contains", ({2.0**53: 0}, 2**53 + 1)),
        ("py::contains", ({"\ud800": 0}, "\ud800")),
        ("py::contains", ([1.0, math.nan], math.nan)),
        ("py::eq", (math.nan, math.nan)),
        ("aten::count.float", ([math.nan], math.nan)),
        ("py::lt", (2.0**53, 2**53 + 1)),
        ("py::sort", ([0.0, -0.0, -1.5, 0.0, -0.0], None, True)),
        ("py::sort", ([(1, None, "b"), (1, None, "a")], None, False)),
        ("py::format_atom", (-2.675, "08.2f")),
        ("py::str", (0.1 + 0.2,)),
        ("py::str", (LOWEST,)),
        ("py::str", ([],)),
        ("py::repr", ([7],)),
        ("aten::str", ([LOWEST, 0, -12, HIGHEST],)),
        ("py::float", ("0.30000000000000004",)),
        ("py::percent", ("%5d%% of %s", (12, "all"))),
    ],
    ids=ascii,
)
def test_common_cases_are_answered_natively(name, args):
    assert check(name, next(each for each in routines(name) if fits(each, args)), list(args))


def test_floats_are_written_and_read_as_python_does():
    generator = random.Random(0)
    for _ in range(5 * TRIALS):
        bits = generator.getrandbits(52) >> (cut := generator.randrange(53)) << cut
        (real,) = struct.unpack("d", struct.pack("q", bits | generator.randint(1010, 1075) << 52))
        assert native("py::str", real) == repr(real)
        assert native("py::float", repr(real)) == real
        assert native("aten::str", real) == definition("aten::str")(real)
        assert native("py::format_atom", real, ".2f") == f"{real:.2f}"
        assert native("py::format_atom", real / 2**30, ".11f") == f"{real / 2**30:.11f}"


@pytest.mark.parametrize("length", [63, 64, 128, 129, 192, 700])
def test_any_index_of_a_long_string_is_found(length):
    text = "".join(random.Random(length).choices("aé€😀", k=length))
    with Heap() as heap:
        (made,) = heap.call(routines("py::concat")[0], [heap.cell(text[:9]), heap.cell(text[9:])])
        for cell in (heap.cell(text), made):
            found = [
                answer(heap, routines("py::getitem")[0], [cell, heap.cell(n)])
                for n in range(length)
            ]
            assert found == [*text]


@pytest.mark.parametrize(
    "key", [lambda n: n << 40, lambda n: n * 2.0**-60, "{:0>30}".format, lambda n: (n, -n)]
)
def test_the_slots_of_keys_depend_on_the_secret(key):
    homes = []
    for seed in (1, 2):
        with Heap(seed=random.Random(seed).getrandbits(63)) as heap:
            homes.append(heap.homes(heap.cell(dict.fromkeys(map(key, range(1000))))))
    # At random, 1,000 keys take about 790 of 2,048 slots, and one in 2,048 stays in its place.
    assert min(len(set(each)) for each in homes) > 700
    assert sum(first == second for first, second in zip(*homes)) < 10


def test_a_dict_follows_pythons_through_a_long_history():
    generator, expected = random.Random(0), OrderedDict()
    with Heap() as heap:
        cell = heap.cell(expected)
        for step in range(50 * TRIALS):
            key = generator.randrange(5 if step % 1000 > 800 else 200)
            name, *args = generator.choice(
                [
                    *[("py::setitem", key, step)] * 3,
                    *[("py::pop", key, None), ("py::get", key), ("py::key_at", key % 9)],
                    *[("py::move_to_end", key, True), ("py::popitem", key % 2 == 0)],
                ]
            )
            chosen = next(each for each in routines(name) if fits(each, [expected, *args]))
            found = answer(heap, chosen, [cell, *map(heap.cell, args)])
            try:
                assert found == definition(name)(expected, *args)
            except (KeyError, StopIteration):
                assert found is DECLINED
        assert heap.value(*cell) == expected


@pytest.mark.parametrize("alphabet", ["ab", "aé", "a\udcc3\udca9", "\udcf0\udc9f\udc98\udc80"])
def test_adding_to_a_string_leaves_those_that_share_its_bytes_alone(alphabet):
    generator, (add,) = random.Random(0), routines("aten::add.str")
    with Heap() as heap:
        made = [("é" * 120, heap.cell("é" * 120))]
        for step in range(600):
            text, cell = generator.choice(made[-1 if step % 200 > 40 else -3 :])
            more = alphabet[step % len(alphabet)] if step < 300 else generator.choice(alphabet) * 9
            more = definition("aten::add.str")(more, "")
            made.append(
                (definition("aten::add.str")(text, more), *heap.call(add, [cell, heap.cell(more)]))
            )
        assert [heap.value(*cell) for _, cell in made] == [text for text, _ in made]


@pytest.mark.parametrize("key", [int, float, str, "é{}".format, lambda n: (n, "€😀", None)])
def test_sets_keep_cpythons_order_through_a_long_history(key):
    generator, expected = random.Random(0), [set(), set(), set()]
    with_key = ("set_add",) * 30 + ("discard",) * 8
    with_set = [
        "or",
        "and",
        "sub",
        "xor",
        "union",
        "update",
        "difference_update",
        "intersection_update",
    ]
    with Heap() as heap:
        cells = [heap.cell(TrackedSet([])) for _ in expected]
        for _ in range(20 * TRIALS):
            name = generator.choice((*with_key, "pop", "copy", generator.choice(with_set)))
            first, second = generator.choices(range(3), (5, 3, 1), k=2)
            args, given = [expected[first]], [cells[first]]
            if name in with_set:
                args, given = [*args, expected[second]], [*given, cells[second]]
            elif name in with_key:
                args.append(key(generator.randint(-40, 40) << generator.choice((0, 5, 56))))
                given.append(heap.cell(args[1]))
            elif not args[0]:
                continue
            found = heap.call(next(r for r in routines(f"py::{name}") if fits(r, args)), given)
            if isinstance(result := definition(f"py::{name}")(*args), set):
                first, (cells[2],), expected[2] = 2, found, result
            assert heap.value(*cells[first]).keys == list(expected[first]), name


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("aten::sort.any", ([*range(3000)][::-1], False)),
        ("py::repeat", ("a", 10**6)),
        ("py::contains", ([*range(3000)], -1)),
        ("py::contains", ({}, tuple(range(3000)))),
        ("py::str_split", ("a " * 3000, None, -1)),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_long_work_stops_when_interrupted(name, args):
    with Heap(fuel=1000) as heap:
        cells = [heap.cell(arg) for arg in args]
        assert (
            heap.call(next(each for each in routines(name) if fits(each, args)), cells) is DECLINED
        )
        assert heap.is_stopping
        assert heap.value(*cells[0]) == args[0]


def test_what_would_overflow_or_be_slow_is_declined():
    nested = ()
    for _ in range(100):
        nested = (nested,)
    assert native("py::contains", {}, nested) is DECLINED
    assert native("py::eq", nested, nested) is DECLINED
    assert native("py::repeat", "abcd", 2**62) is DECLINED
    assert native("aten::center", "a", HIGHEST, " ") is DECLINED
    assert native("py::contains", "a" * 9000, "a" * 500 + "b" + "a" * 500) is DECLINED
