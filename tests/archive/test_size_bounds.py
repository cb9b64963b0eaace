"""The limits on an archive's size, each met before the memory is taken."""

import io
import struct
import tracemalloc
import zipfile

import pytest
from support.archives.records import handwritten, holding, integer, records_of, text, zipped
from support.engines import load

import relight
from relight.archive import bounds
from relight.ir.parser import parse_graph

PLAIN = records_of(handwritten())


def refused(action, error, cause, most_bytes=4 << 20):
    # What is imported on first use is not the archive's doing.
    load(handwritten(), "python")(1)
    tracemalloc.start()
    try:
        with pytest.raises(error, match=cause):
            action()
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()


def claiming(records, name, size):
    """A deflated archive whose directory gives one record another size."""
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as archive:
        for each, data in records.items():
            archive.writestr(each, data)
        archive.getinfo(name).file_size = size
    return result.getvalue()


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("data/0", 1 << 30, "inflated size in bytes is past the limit of 1,073,741,824"),
        ("data/0", 1 << 62, "inflated size"),
        ("code/__torch__.py", (16 << 20) + 1, "its code in bytes is past the limit of 16,777,216"),
        ("data.pkl", (64 << 20) + 1, "data.pkl in bytes is past the limit of 67,108,864"),
    ],
)
def test_inflated_sizes(name, size, cause):
    archive = claiming(PLAIN | {"data/0": b""}, name, size)
    refused(lambda: load(archive), relight.LimitError, cause)


def test_a_large_file_may_inflate_in_proportion():
    archive = bytes(12 << 20) + claiming(PLAIN | {"data/0": b""}, "data/0", 1 << 30)
    assert load(archive)(1) == 1


def test_a_record_is_not_inflated_past_what_it_claims():
    archive = claiming(PLAIN | {"data.pkl": bytes(32 << 20)}, "data.pkl", 100)
    refused(lambda: load(archive), relight.ArchiveError, "CRC")


def test_a_record_that_is_shorter_than_it_claims():
    with pytest.raises(relight.ArchiveError, match="ends too soon"):
        load(claiming(PLAIN, "data.pkl", 1000))


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_compression_that_cannot_be_bounded(method):
    with pytest.raises(relight.ArchiveError, match="neither stored nor deflated"):
        load(zipped(PLAIN, method))


@pytest.mark.parametrize(
    ("count", "cause"), [(100_001, "entries is past the limit of 100,000"), (800_000, "directory")]
)
def test_entries_are_counted_whatever_the_file_claims(count, cause):
    directory = (b"PK\x01\x02" + bytes(42)) * count
    archive = directory + struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, len(directory), 0, 0)
    refused(lambda: load(archive), relight.LimitError, cause, 8 << 20)


@pytest.mark.parametrize(
    "opcodes",
    [
        b")" + b"\x85" * 30_000,
        b"(" * 30_000 + b"t" * 30_000,
        b"]" * 200 + b"a" * 199,
        b"]q\x00h\x00a",
    ],
    ids=["tuples", "marks", "lists", "cycle"],
)
def test_nesting(opcodes):
    archive = holding(opcodes)
    refused(lambda: load(archive), relight.LimitError, "nesting of its values .* limit of 100")


def test_values_are_counted_before_any_is_made(monkeypatch):
    monkeypatch.setattr(bounds, "LOADING_BYTES", 32 << 20)
    archive = holding(b")" + b"\x85" * 1_000_000)
    refused(lambda: load(archive), relight.LimitError, "more memory")


def test_an_index_of_the_memo_cannot_size_it():
    archive = holding(b"Nr\xff\xff\xff\x7f")
    refused(lambda: load(archive), relight.ArchiveError, "index of its memo")


def test_many_mentions_of_a_value_that_doubles(monkeypatch):
    monkeypatch.setattr(bounds, "VALUES", 1 << 16)
    archive = holding(b"](N" + b"q\x00h\x00\x86" * 60 + b"q\x00" + b"h\x00" * 100 + b"e")
    with pytest.raises(relight.LimitError, match="values, with repeats"):
        load(archive)


def test_values_may_be_nested_up_to_the_limit():
    # The module is one level, and the empty tuple another.
    value = load(holding(b")" + b"\x85" * (bounds.NESTING - 2))).held
    assert repr(value).count("(") == bounds.NESTING - 1


def test_a_value_that_doubles_by_reference():
    archive = holding(b")" + b"q\x00h\x00\x86" * 60)
    refused(lambda: load(archive), relight.LimitError, "values, with repeats")


def test_modules_that_double_by_reference():
    data, new = b"NNq\x00", b"c__torch__\nModel\n)\x81}("
    for _ in range(60):
        data += new + text("a") + b"h\x00" + text("b") + b"h\x00ubq\x00"
    archive = handwritten(members="a : Any\nb : Any", **{"data.pkl": data + b"."})
    refused(lambda: load(archive), relight.LimitError, "values, with repeats")


@pytest.mark.parametrize(
    "body",
    [
        "return " + "(" * 1000 + "x" + ")" * 1000,
        "return " + "-" * 10_000 + "1",
        "return x" + ".a" * 10_000,
        "return x" + ".a" * 600,
        "".join(f"{' ' * depth}for i in range(1):\n" for depth in range(200)) + " " * 200 + "pass",
        'return "' + '\\"' * 200_000,
        "x = (x, x)\n" * 60 + "return x",
        "if True:\n  x = [x]\nelse:\n  x = (x,)\n" * 60 + "return x",
        "def f():\n  return 1\n" + "def f():\n  return torch.add(f(), f())\n" * 60 + "return f()",
        "return 0x" + "f" * 10_000,
    ],
    ids=range(10),
)
def test_code_that_is_deep_or_doubles(body):
    with pytest.raises((relight.ArchiveError, relight.CompileError, relight.LimitError)):
        load(handwritten(body), "python")(1)


def test_showing_a_signature_that_is_too_deep():
    method = f"def deep(self: __torch__.Model, a: int = {'-' * 900}1) -> int:\n  return 1"
    with pytest.raises(relight.LimitError):
        repr(load(handwritten(members=method)).deep)


def test_named_tuples_that_double():
    before = "class T0(NamedTuple):\n  a : int\n" + "".join(
        f"class T{n + 1}(NamedTuple):\n  a : __torch__.T{n}\n  b : __torch__.T{n}\n"
        for n in range(60)
    )
    with pytest.raises(relight.ArchiveError, match="more than 20,000 parts"):
        load(handwritten(before=before, members="held : __torch__.T60"))


def test_a_debug_record_that_repeats_its_text_is_ignored():
    source = b"(" + b"K\x00" * 10_000 + b"tK\x00K\x01\x87"
    record = b"K\x00" + source + integer(0) + integer(1) + b"\x87\x86"
    debug = text("FORMAT") + text("x" * 100_000) + b"\x85" + record + b"\x85\x87."
    archive = handwritten("return [1][2]", **{"code/__torch__.py.debug_pkl": debug})
    refused(lambda: load(archive, "python")(1), IndexError, "code/__torch__.py:3")


@pytest.mark.parametrize(
    "attribute",
    [
        "ival(" + "(" * 5000,
        "<graph(): = a::b[c=" * 5000,
        '"' + '\\"' * 200_000,
        "ival({[1]: 2})",
        "int[\N{SUPERSCRIPT TWO}]",
        'tensor("int8", [1], [' + "9" * 30 + "])",
        "ival(complex(" + "9" * 400 + ", 1))",
    ],
    ids=range(7),
)
def test_damaged_graph_text(attribute):
    with pytest.raises(relight.CompileError):
        parse_graph(f"graph(): = a::b[c={attribute}]() return ()")
