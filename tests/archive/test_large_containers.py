"""Long lists and dicts, which are read in runs of opcodes and checked a column at a time."""

import itertools
import pickle
import random
import struct

import pytest
from support.archives.records import holding, integer, text
from support.engines import load, saved
from support.optional_torch import torch

import relight
from relight.archive import pickle_opcodes


def numbers(count):
    rng = random.Random(0)
    return [rng.randrange(-5, 1 << rng.choice([7, 15, 30, 62])) for _ in range(count)]


@pytest.mark.parametrize("window", [7, 50, 1 << 15])
def test_values_are_pytorchs_wherever_a_window_ends(window, monkeypatch):
    monkeypatch.setattr(pickle_opcodes, "_WINDOW", window)
    monkeypatch.setattr(pickle_opcodes, "_STRINGS_MISSED", 3)
    # These bytes are a surrogate in a string, and ordinary in a number.
    (odd,) = struct.unpack(">d", b"\x40\xed\xa0\x80\xed\xbf\xbf\x00")
    words = [f"{n}한é\n" + "X." * (n % 40) ** 2 for n in range(300)]
    values = {
        "ints": [*numbers(100), *range(200, 300), *[0x80A0ED] * 40],
        "floats": [odd, 0.5] * 40,
        "rows": [[*range(70)], [*range(250, 330)]] * 9,
        "words": words,
        "ids": {word: n for n, word in enumerate(words)},
        "records": [(n, word, (odd, True), [n] * (1 + n % 3)) for n, word in enumerate(words[:40])],
        "tables": [{"a": n, "b": -n} for n in range(20)],
    }
    module = torch.nn.Identity()
    vars(module).update(values)
    loaded = load(saved(module), "python")
    assert {name: getattr(loaded, name) for name in values} == values


@pytest.mark.parametrize(
    "data", [b"\xff", b"\xed\xa0\x80", b"a\xed\xb2\x80", b"\xc3", b"\xff" * 99]
)
def test_a_string_keeps_bytes_that_are_not_utf8(data):
    string = b"X" + struct.pack("<I", len(data)) + data
    archive = holding(b"](" + text("a") + string + text("é") + b"e", "List[str]")
    assert load(archive).held == ["a", data.decode(errors="surrogateescape"), "é"]


def opcodes_of(value):
    match value:
        case list():
            return b"](" + b"".join(map(opcodes_of, value)) + b"e"
        case tuple():
            return b"(" + b"".join(map(opcodes_of, value)) + b"t"
        case dict():
            return b"}(" + b"".join(map(opcodes_of, itertools.chain(*value.items()))) + b"u"
        case str():
            return text(value)
    return integer(value) if type(value) is int else pickle.dumps(value, 2)[2:-1]


@pytest.mark.parametrize(
    ("type_", "good", "bad"),
    [
        ("int", [1], [True, 1.0, None, [], "a"]),
        ("Optional[float]", [1.0, None], [1]),
        ("Tuple[int, str]", [(1, "a")], [("a", 1), (1,), (1, "a", 2), [1, "a"], (1, None)]),
        ("List[int]", [[1], []], [["a"], (1,), [[1]], {1: 1}]),
        ("Optional[List[int]]", [[1], None], [[None], 1]),
        ("Dict[str, List[int]]", [{"a": [1]}, {}], [{1: [1]}, {"a": [1.0]}, {"a": 1}]),
        ("Union[List[int], List[str]]", [[1], ["a"]], [[1, "a"]]),
    ],
)
def test_one_item_of_another_type_among_many_is_found(type_, good, bad):
    for items in (good * 20, good[:1] * 40):
        assert load(holding(opcodes_of(items), f"List[{type_}]")).held == items
        for wrong in itertools.chain(*(([*items, each], [each] * 40) for each in bad)):
            with pytest.raises(relight.ArchiveError, match="the attribute 'held' is"):
                load(holding(opcodes_of(wrong), f"List[{type_}]"))


def test_a_long_list_of_numbers_is_known_only_while_it_is_one(monkeypatch):
    monkeypatch.setattr(pickle_opcodes, "_WINDOW", 100)

    def held(ending, type_="Any"):
        call = b"ctorch.jit._pickle\nbuild_intlist\n(](" + b"K\x01" * 100
        return load(holding(call + ending + b"tR", type_)).held

    assert held(b"e", "List[int]") == [1] * 100
    assert held(b"t\x86") == ([], (1,) * 100)
    assert held(b"Ne", "List[Optional[int]]") == [1] * 100 + [None]
    for ending, type_ in ((b"e", "List[float]"), (b"eNa", "List[int]"), (b"\x88e", "List[int]")):
        with pytest.raises(relight.ArchiveError, match="the attribute 'held' is"):
            held(ending, type_)


def test_an_opcode_that_is_refused_may_follow_any_run():
    allowed = set(b"XJKMGjhqr\x8a\x80.tRc()]}eaQNusb\x81\x85\x86\x87\x88\x89")
    for opcode in set(range(256)) - allowed:
        for run in (b"K\x01" * 8, text("a") + b"q\x00"):
            with pytest.raises(ValueError, match="unexpected opcode"):
                pickle_opcodes.vetted(run + bytes([opcode]) + b"N" * 20 + b".", is_utf8=True)
