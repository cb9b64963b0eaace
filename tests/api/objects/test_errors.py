"""Bad files, bad arguments and failing programs each get a `relight.Error` that names the cause."""

import io
import pickle
import random
import zipfile

import numpy as np
import pytest
import torch
from support.archives.records import rewritten
from support.engines import ENGINES, load, saved
from support.values import floats
from torch import nn

import relight

LINEAR = saved(nn.Linear(3, 2))


def zipped(**records):
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w") as archive:
        for name, data in records.items():
            archive.writestr(name, data)
    return result.getvalue()


def checkpoint():
    result = io.BytesIO()
    torch.save({"weight": torch.ones(2)}, result)
    return result.getvalue()


def with_record(name, change):
    return rewritten(LINEAR, {name: change})


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "the file is empty"),
        (b"Not found", "not a TorchScript archive"),
        (LINEAR[:-40], "truncated or damaged"),
        (zipped(readme="hello"), "a zip file, but not a TorchScript archive"),
        (checkpoint(), "`torch.save` checkpoint"),
        (with_record("data/0", None), "'data/0' is missing"),
        (with_record("data/0", lambda data: data[:-4]), "holds 20 bytes, not 6 of float32"),
        (with_record("data.pkl", lambda data: data[:-30]), "data.pkl is malformed"),
        (
            with_record("data.pkl", lambda data: data.replace(b"K\x02K\x03", b"K\x03K\x03")),
            "reaches outside its storage",
        ),
        (with_record("data.pkl", lambda _: b"\x80\x02cos\ngetcwd\n)R."), "needs 'os.getcwd'"),
        (with_record("data.pkl", lambda _: pickle.dumps(1, 2)), "does not hold a module"),
        (with_record("version", lambda _: b"11\n"), "format version is .*11"),
        (with_record("byteorder", lambda _: b"big"), "big-endian"),
        (
            rewritten(saved("def f(x):\n  return x"), {"code/__torch__.py": None}),
            "does not define the class",
        ),
        (
            rewritten(saved("def f(x):\n  return x"), {"code/__torch__.py": lambda _: b"class (:"}),
            "does not parse",
        ),
        (
            rewritten(
                saved("def f(x):\n  return x"),
                {"code/__torch__.py": lambda c: c.replace(b": bool", b": str")},
            ),
            "'training' is `bool`, not `str`",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file(tmp_path, contents, cause):
    path = tmp_path / "model.pt"
    path.write_bytes(contents)
    with pytest.raises(relight.ArchiveError, match=f"cannot load .*model.pt: .*{cause}"):
        relight.load(path)


def test_what_is_no_readable_file(tmp_path):
    for file, cause in [
        (tmp_path / "absent.pt", "absent.pt: No such file"),
        (tmp_path, "directory"),
        (io.StringIO("text"), "binary mode"),
        (LINEAR, "a path or a binary file, not bytes"),
    ]:
        with pytest.raises(relight.Error, match=cause):
            relight.load(file)


def test_a_flipped_bit_in_the_weights_fails_the_checksum():
    weights = zipfile.ZipFile(io.BytesIO(LINEAR)).read("archive/data/0")
    with pytest.raises(relight.ArchiveError, match="CRC"):
        load(LINEAR.replace(weights, bytes([weights[0] ^ 1]) + weights[1:]))


@pytest.mark.parametrize("engine", ENGINES)
def test_random_damage_gives_only_relight_errors(engine):
    archive, rng = (
        saved(nn.Sequential(nn.Linear(3, 2), nn.ELU(), nn.GRUCell(2, 2))),
        random.Random(0),
    )
    records = [name.partition("/")[2] for name in zipfile.ZipFile(io.BytesIO(archive)).namelist()]

    def damage(data):
        data = bytearray(data)
        data[rng.randrange(len(data))] = rng.choice([rng.randrange(256), rng.choice(data)])
        return bytes(data)

    refusals = 0
    for _ in range(400):
        record = rng.choice([None, "data.pkl", "data.pkl", *records])
        try:
            load(rewritten(archive, {record: damage}) if record else damage(archive), engine)(
                floats(rng.choice([3, 3, 4]))
            )
        except relight.Error as error:
            refusals += bool(str(error))
    assert refusals > 100


@pytest.mark.parametrize("engine", ENGINES)
def test_an_unknown_operator_fails_only_where_it_is_reached(engine):
    archive = saved("def f(x, rare: bool):\n  if rare:\n    x = x.sin() + 1\n  return x * 2")
    module = load(
        rewritten(
            archive,
            {"code/__torch__.py": lambda code: code.replace(b"torch.sin", b"ops.mine.fancy")},
        ),
        engine,
    )
    assert module(np.ones(1), False).tolist() == [2]
    with pytest.raises(
        relight.ExecutionError, match="does not support the operator `mine::fancy`"
    ) as caught:
        module(np.ones(1), True)
    assert isinstance(caught.value, NotImplementedError)


def test_an_unknown_overload_shows_the_known_ones():
    with pytest.raises(
        relight.Error,
        match=r"(?s)the call `aten::round\(Tensor, fraction=int\)`.*aten::round\(Tensor self\)",
    ):
        changes = {"code/__torch__.py": lambda code: code.replace(b"decimals", b"fraction")}
        load(rewritten(saved("def f(x):\n  return torch.round(x, decimals=2)"), changes))(
            np.ones(1)
        )


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("args", "keywords", "cause"),
    [
        ((), {}, r"forward\(x: Tensor, sizes: List\[int\], gain: float\) is missing `x`"),
        ((np.ones(1), [1], 1.0, 2), {}, "takes 3 arguments, not 4"),
        ((np.ones(1), [1]), {"gian": 1}, "has no argument `gian`"),
        ((np.ones(1), [1]), {"x": 1}, "got `x` twice"),
        (([1.0], [1], 1.0), {}, "`x` must be a tensor, not list"),
        ((torch.ones(1, device="meta"), [1], 1.0), {}, "to_torch"),
        ((np.array(["a"]), [1], 1.0), {}, "`x` cannot be a tensor: an array of <U1"),
        ((np.ones(1, np.uint16), [1], 1.0), {}, "an array of uint16"),
        ((np.ma.ones(1), [1], 1.0), {}, "masked array"),
        ((np.ones(1), [1.0], 1.0), {}, r"`sizes\[0\]` must be int, not float"),
        ((np.ones(1), [2**63], 1.0), {}, "does not fit in a 64-bit int"),
        ((np.ones(1), [1], "1"), {}, "`gain` must be float, not str"),
    ],
)
def test_a_wrong_argument(args, keywords, cause, engine):
    module = load(
        "def f(x, sizes: List[int], gain: float = 1.0):\n  return x * gain + sizes[0]", engine
    )
    module(np.ones(1), [1], 1.0)
    with pytest.raises(relight.ExecutionError, match=cause):
        module(*args, **keywords)


class Inner(nn.Module):
    def forward(self, x):
        if x.size(0) > 2:
            raise ValueError(f"too many rows: {x.size(0)}")
        return x


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Inner()

    def forward(self, x):
        doubled = x * 2
        return self.inner(doubled) + 1


@pytest.mark.parametrize("engine", ENGINES)
def test_an_exception_shows_the_models_own_stack_and_source(engine):
    with pytest.raises(ValueError) as caught:
        load(Outer(), engine)(floats(3))
    assert isinstance(caught.value, relight.ExecutionError)
    message, _, _, outer, outer_line, _, inner, inner_line, _ = str(caught.value).splitlines()
    assert message == "too many rows: 3"
    assert outer == f"  {__file__}:{Outer.forward.__code__.co_firstlineno + 2}, in Outer.forward"
    assert outer_line.endswith("|         return self.inner(doubled) + 1")
    assert inner == f"  {__file__}:{Inner.forward.__code__.co_firstlineno + 2}, in Inner.forward"
    assert "raise ValueError(" in inner_line
    restored = pickle.loads(pickle.dumps(caught.value))
    assert (type(restored), str(restored)) == (type(caught.value), str(caught.value))


def test_without_debug_records_the_stack_shows_the_archives_code():
    archive = saved(Outer())
    records = [name.partition("/")[2] for name in zipfile.ZipFile(io.BytesIO(archive)).namelist()]
    with pytest.raises(
        ValueError, match=r"(?s)code/__torch__/test_errors.*, in Inner.forward.*RaiseException"
    ):
        load(rewritten(archive, {name: None for name in records if name.endswith("debug_pkl")}))(
            floats(3)
        )


def test_a_traced_model_names_the_line_that_was_traced():
    with pytest.raises(
        relight.Error, match=r"(?s)last dimension must be 3.*linear.py:\d+, in Linear.forward"
    ):
        load(torch.jit.trace(nn.Linear(3, 2), torch.zeros(3)))(floats(4))


def test_text_from_an_archive_cannot_drive_the_terminal(capsys):
    module = load("def f(s: str):\n  print(s)\n  raise RuntimeError(s)")
    with pytest.raises(relight.Error) as caught:
        module("\x1b[2Jgone")
    assert "\x1b" not in str(caught.value) + capsys.readouterr().out


def test_endless_recursion_is_a_limit():
    archive = rewritten(
        saved("def f(x):\n  return x.sin()"),
        {"code/__torch__.py": lambda code: code.replace(b"torch.sin(x)", b"(self).forward(x)")},
    )
    for engine in ENGINES:
        with pytest.raises(relight.LimitError, match="nested too deeply"):
            load(archive, engine)(np.ones(1))
