"""What loading may take by default, and under the caller's limits."""

import ast
import io
import itertools
import struct
import sys
import time
import zipfile
from unittest import mock

import pytest
from support.archives.records import handwritten, holding, integer, records_of, text, zipped
from support.engines import load, saved
from support.optional_torch import torch

import relight
from relight import LimitError, Limits
from relight.archive import bounds, parsing
from relight.tensor.dtypes import BFLOAT16


@pytest.fixture
def small_allowance(monkeypatch):
    monkeypatch.setattr(bounds, "LOADING_BYTES", 4 << 20)


@pytest.fixture
def racing_clocks(monkeypatch):
    """Each reading is a tenth of a second later."""
    readings = itertools.count(time.monotonic(), 0.1)
    for name in ("monotonic", "thread_time"):
        monkeypatch.setattr(time, name, readings.__next__)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("x=x;" * 700_000, "tokens in its code"),
        ("'''\n'''," + "1," * 1_300_000, "tokens in its code"),
        ("#'\n" + "()" * 1_300_000, "tokens in its code"),
        ("return [" + "1," * 300_000 + "]", "tokens in one statement"),
    ],
    ids=range(4),
)
def test_dense_code_is_refused_before_it_is_parsed(body, cause):
    archive = handwritten(body)
    with mock.patch.object(ast, "parse", pytest.fail), pytest.raises(LimitError, match=cause):
        load(archive)


def test_text_in_a_string_is_not_taken_for_tokens():
    assert load(handwritten(f'return torch.len("{"," * 2_600_000}")'))(0) == 2_600_000


@pytest.mark.parametrize("code", ['y = f"{x}"', "y = '''\n''' + rF'{x}'", "import a" + ".a" * 9000])
def test_what_python_parses_in_quadratic_time_is_refused(code):
    with pytest.raises(relight.ArchiveError, match="does not parse"):
        load(handwritten(before=code))


CODE = '''\
def f(a: int,
    b: int) -> int:
  c = [a,
  b]  # (
  if a:
    a = ")"
    b = 1
  elif b:
    pass
  else:
    for _0 in c:
      a = 2

  d = """
e = 1
"""
  g = 1 + \\
  2
  return a
class A(Module):
  n : int
  def f(self):
    x = 1
    def inner():
      y = 2
      return y
    return inner
  def g(self):
    return 1
class B:
  pass
'''


@pytest.mark.parametrize("tokens", [0, 3, 10, 25])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_in_pieces_has_the_tree_of_the_whole(tokens, newline, monkeypatch):
    monkeypatch.setattr(parsing, "_PIECE_TOKENS", tokens)
    code = CODE.replace("\n", newline)
    with mock.patch.object(ast, "parse", wraps=ast.parse) as parse:
        actual = parsing.parse("file", code)
    expected = ast.dump(ast.parse(code), include_attributes=True)
    assert parse.call_count > 2 and ast.dump(actual, include_attributes=True) == expected


def with_records(records):
    return zipped(records_of(handwritten()) | records, zipfile.ZIP_DEFLATED)


def restoring(body):
    lines = "".join(f"  {line}\n" for line in body.splitlines())
    members = (
        "def __getstate__(self: __torch__.Model) -> int:\n  return 1\n"
        f"def __setstate__(self: __torch__.Model, state: int) -> NoneType:\n{lines}  return None"
    )
    return handwritten(members=members, state=b"K\x01")


@pytest.mark.parametrize(
    "make",
    [
        lambda: handwritten("x = x\n" * 3000),
        lambda: holding(b"](" + b"N" * 50_000 + b"e"),
        lambda: holding(b"](" + b"]" * 50_000 + b"e"),
        lambda: holding(text("\N{GRINNING FACE}" + "x" * (1 << 20))),
        lambda: handwritten(constants=b"(" + b"}" * 50_000 + b"t"),
        lambda: with_records({"code/__torch__.py.debug_pkl": bytes(5 << 20)}),
        lambda: with_records({"extra/notes": bytes(5 << 20)}),
        lambda: with_records({f"code/{n}.py": b"" for n in range(1000)}),
        lambda: restoring('s = "ab"\nfor _0 in range(23):\n  s = torch.add(s, s)'),
        lambda: restoring("x = torch.ones([2000000])"),
    ],
    ids=range(10),
)
def test_every_part_counts_towards_one_allowance(make, small_allowance):
    archive = make()
    with pytest.raises(LimitError, match="more memory"):
        relight.load(io.BytesIO(archive), _extra_files={"notes": b""})
    assert load(archive, "python", limits=Limits(memory=1 << 28))(1) in (1, None)


def test_tensors_do_not_count(small_allowance):
    count = 2 << 20
    storage = b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text("0") + text("cpu")
    layout = b"tQK\x00" + integer(count) + b"\x85K\x01\x85"
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + integer(count) + layout + b"tR"
    assert load(holding(tensor, "Tensor", **{"data/0": bytes(4 * count)})).held.shape == (count,)


@pytest.mark.parametrize("body", ["while True:\n  pass", "for _0 in range(1000000):\n  pass"])
def test_setstate_is_bounded_by_default(body, racing_clocks):
    with pytest.raises(LimitError, match="processor time"):
        load(restoring(body))


def test_the_time_of_importing_bfloat16_is_not_the_archives(monkeypatch):
    module, bfloat16, now = torch.nn.Linear(2, 1).bfloat16(), BFLOAT16.numpy.type, [0.0]
    archive = saved(module)

    class SlowImport:
        @property
        def bfloat16(self):
            now[0] += 100
            return bfloat16

    for name in ("monotonic", "thread_time"):
        monkeypatch.setattr(time, name, lambda: now[0])
    monkeypatch.setitem(sys.modules, "ml_dtypes", SlowImport())
    monkeypatch.delitem(vars(BFLOAT16), "numpy")
    assert load(archive, "python").weight.tolist() == module.weight.tolist()
    assert now == [100]


def test_limits_hold_while_code_is_parsed(request):
    archive = handwritten("x = x\n" * 50_000)
    with mock.patch.object(ast, "parse", wraps=ast.parse) as parse:
        with pytest.raises(LimitError, match="memory"):
            load(archive, limits=Limits(memory=50 << 20))
        assert 0 < parse.call_count < 4
        request.getfixturevalue("racing_clocks")
        with pytest.raises(LimitError, match="seconds"):
            load(archive, limits=Limits(seconds=100))


def test_debug_records_share_an_allowance(monkeypatch):
    source = b"(K\x00tK\x01K\x01\x87"
    record = b"K\x00" + source + integer(0) + integer(1) + b"\x87\x86"
    debug = text("FORMAT") + text("mine") + text("mine.py") + b"\x86" + record + b"\x85\x87."
    archive = handwritten("return [1][2]", **{"code/__torch__.py.debug_pkl": b"N" * 9000 + debug})
    for most, place in [(1 << 20, "mine.py:1"), (1 << 19, "code/__torch__.py:3")]:
        monkeypatch.setattr(bounds, "DEBUG_BYTES", most)
        with pytest.raises(IndexError, match=place):
            load(archive, "python")(1)


@pytest.mark.parametrize("words", [["inspect"], ["graph"], ["code", "--passes"]])
def test_looking_is_bounded(words, cli, monkeypatch, racing_clocks):
    monkeypatch.setattr(bounds, "LOADING_SECONDS", 1e6)
    with open("m.pt", "wb") as file:
        file.write(handwritten("x = x\n" * 1000 + "return x"))
    assert "processor time" in cli.error(*words, "m.pt")


@pytest.mark.parametrize("ending", [b")\x81", b"\x85"])
def test_an_error_does_not_spell_out_a_value_that_doubles(ending):
    with pytest.raises(relight.ArchiveError) as caught:
        load(holding(b")" + b"q\x00h\x00\x86" * 20 + ending, "int"))
    assert len(str(caught.value)) < 500


def test_records_cannot_share_their_bytes():
    archive = bytearray(handwritten())
    for start in (n for n in range(len(archive)) if archive.startswith(b"PK\x01\x02", n)):
        struct.pack_into("<I", archive, start + 20, len(archive) // 2)
    with pytest.raises(relight.ArchiveError, match="overlap"):
        load(bytes(archive))
