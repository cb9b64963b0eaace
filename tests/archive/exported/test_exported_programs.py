"""Programs of `torch.export` give eager PyTorch's answers. tests/slow has the other kinds."""

import collections
import io
import pickle
import zipfile

import numpy as np
import pytest
import torch
from support.archives.records import zipped
from support.comparing import assert_same
from support.engines import ENGINES, load
from support.exported import files, models
from support.exported.answers import assert_answers, assert_answers_in_torch, check_without_torch
from support.values import floats
from torch import randn

import relight

pytestmark = pytest.mark.filterwarnings("ignore:No complete tensor found")

QUICK = ["kinds_of_weight", "related_sizes", "sizes_from_data", "mutations", "nests"]


def answers_of(name):
    return models.eager_answers(models.made(name))


def test_answers_with_no_torch(tmp_path):
    check_without_torch(tmp_path, {n: (models.file_of(n), answers_of(n)) for n in QUICK}, "python")


def test_native_answers():
    assert_answers(load(models.file_of("guarded"), "native"), answers_of("guarded"))


@pytest.mark.parametrize("name", ["kinds_of_weight", "mutations", "nests"])
def test_a_program_is_pickled_saved_and_given_to_torch(name):
    module = load(models.file_of(name), "python")
    assert_answers(pickle.loads(pickle.dumps(module)), answers_of(name))
    assert_answers_in_torch(torch.jit.load(io.BytesIO(module.save_to_buffer())), models.made(name))
    assert_answers_in_torch(relight.to_torch(module), models.made(name))


@pytest.fixture(scope="module")
def weighted():
    return models.export(models.made("kinds_of_weight"))


@pytest.mark.parametrize("version", ["2.6", "2.8"])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_older_layouts(weighted, version, compression):
    file = models.written(weighted, extra_files={"labels/en.txt": "cat"})
    extra = {"labels/en.txt": "", "absent": ""}
    old = files.in_layout_of(version, weighted, file, compression=compression)
    assert_answers(load(old, "python", _extra_files=extra), answers_of("kinds_of_weight"))
    assert extra == {"labels/en.txt": b"cat", "absent": ""}


def test_extra_files_are_read_and_saved_again(weighted):
    module = load(models.written(weighted, extra_files={"constants.pkl": "é"}))
    torch.jit.load(
        io.BytesIO(module.save_to_buffer()), _extra_files=(extra := {"constants.pkl": ""})
    )
    assert extra == {"constants.pkl": "é".encode()}


def test_the_module_has_the_models_tree(weighted):
    module, model = relight.trace(weighted), models.made("kinds_of_weight").module
    assert_answers(module, answers_of("kinds_of_weight"))
    assert [*dict(module.named_parameters())] == [*dict(model.named_parameters())]
    assert module.encode.original_name == "Linear"
    assert np.shares_memory(module.row, module.table)
    assert np.shares_memory(module.encode.weight, module.decode.weight)


def test_a_new_weight_is_used(weighted):
    module, model = relight.trace(weighted), models.made("kinds_of_weight").module
    model.turned.data = randn(3, 3)
    module.load_state_dict(model.state_dict())
    assert_same(models.plain(module(x := randn(2, 3))), models.plain(model(x)))


def test_a_buffer_that_is_not_persistent_is_converted():
    class Scales(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", randn(3), persistent=False)

        def forward(self, x):
            return x * self.scale

    model, x = Scales(), randn(3)
    module = load(models.written(torch.export.export(model, (x,))), "python").half()
    assert [*dict(module.named_buffers())] == ["scale"]
    assert not module.state_dict()
    torch.testing.assert_close(module(x.half()), model.half()(x.half()))


def test_several_programs(weighted):
    from torch.export.pt2_archive._package import package_pt2

    programs = {"other": models.export(models.made("guarded")), "model": weighted}
    package_pt2(file := io.BytesIO(), exported_programs=programs)
    for module in (load(file.getvalue()), load(load(file.getvalue()).save_to_buffer())):
        assert_answers(module.other, answers_of("guarded"))
        assert_answers(module.model, answers_of("kinds_of_weight"))
        assert_same(module(x := floats(2, 3)), module.model(x))


def test_classes_among_arguments_and_results():
    def forward(self, given, ordered):
        return models.Output(given.logits + torch.cat([*ordered.values()]), given.hidden[0])

    given = models.Output(randn(2), hidden=(randn(1),))
    ordered = collections.OrderedDict(a=randn(1), b=randn(1))
    module = relight.trace(
        models.export(models.Case(models.module_of(forward), [[given, ordered]]))
    )
    result, expected = module(given, ordered), forward(None, given, ordered)
    assert_same(
        models.plain((result.logits, result.loss)), models.plain((expected.logits, expected.loss))
    )
    with pytest.raises(ValueError, match=r"the keys \['a', 'b'\], in that order"):
        module(given, dict(reversed(ordered.items())))


def nested(**changes):
    (x, table, scale, *rest), keywords = answers_of("nests")[0][0]
    table, scale = table | changes.pop("table", {}), changes.pop("scale", scale)
    return x, table, scale, *rest, models.Keywords(keywords | changes)


@pytest.mark.parametrize(
    ("name", "make_call", "error", "cause"),
    [
        ("kinds_of_weight", lambda: [floats(3, 3)], ValueError, r"`x.shape\[0\]` must be 2, not 3"),
        ("kinds_of_weight", lambda: [floats(3)], ValueError, "`x.ndim` must be 2, not 1"),
        ("related_sizes", lambda: [floats(8), floats(6), floats(4, 2)], ValueError, "be 5, not 6"),
        ("related_sizes", lambda: [floats(9), floats(5), floats(4, 2)], ValueError, "be 8, not 9"),
        ("related_sizes", lambda: [floats(4), floats(3), floats(2, 2)], ValueError, "at least"),
        ("related_sizes", lambda: [floats(42), floats(22), floats(21, 2)], ValueError, "at most"),
        ("guarded", lambda: [floats(5), {"items": [floats(3)]}], ValueError, "% 2"),
        ("guarded", lambda: [floats(20), {"items": [floats(5)]}], ValueError, "< 100` must hold"),
        ("guarded", lambda: [floats(4), {"other": [floats(3)]}], ValueError, "the key 'items'"),
        ("guarded", lambda: [floats(4), {"items": []}], ValueError, "must be 1, not 0"),
        ("sizes_from_data", lambda: [floats(4), np.array(10)], RuntimeError, "<= 9"),
        ("sizes_from_data", lambda: [floats(4), np.array(1)], RuntimeError, ">= 2"),
        ("nests", lambda: nested(scale=4), ValueError, "`scale` must be 3, not 4"),
        ("nests", lambda: nested(mode="slow"), ValueError, "`mode` must be 'fast', not slow"),
        ("nests", lambda: nested(mask=floats(2)), TypeError, "`mask` must be None"),
        ("nests", lambda: nested(table={"factor": 0.25}), ValueError, "must be 0.5, not 0.25"),
        ("nests", lambda: nested(table={"list": 0.5}), ValueError, r"must be List\[Tensor\]"),
        ("nests", lambda: nested(table={"more": 0.5}), ValueError, "must be 3, not 4"),
        ("nests", lambda: [*nested()[:-1], "fast"], TypeError, "takes 5 arguments"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(name, make_call, error, cause):
    for engine in ENGINES:
        args, keywords = models.split(make_call())
        with pytest.raises(error, match=cause):
            load(models.file_of(name), engine)(*args, **keywords)


def test_a_guard_on_what_the_example_was_a_view_of_is_dropped():
    guards = ["L['x']._base.size()[0] != L['x'].size()[0]"]
    assert_same(load(files.packed(files.program(guards_code=guards)))(x := floats(3)), -x)


def test_an_error_shows_the_models_line():
    with pytest.raises(RuntimeError, match=r"models.py:\d+, in Model.forward\n.*self.encode\(x\)"):
        load(models.file_of("kinds_of_weight"))(floats(2, 3, dtype=np.float64))


def test_what_is_missing_fails_only_when_it_is_reached_and_is_all_named():
    def branch(*nodes):
        return {"as_graph": {"graph": files.graph(list(nodes))}}

    absent = [files.node(f"torch.ops.ours.{y}.default", [y], self=x) for x, y in ("xa", "ay")]
    operands = "x", branch(*absent), branch(files.NEGATION), {"as_tensors": [{"name": "x"}]}
    choice = files.node("torch.ops.higher_order.cond", ["y"], None, *operands)
    module = load(files.packed(files.program([choice])))
    assert module(np.zeros(1, np.float32)) == 0
    with pytest.raises(NotImplementedError, match=r"(?s)`ours::a`.*custom_op.*`ours::y`"):
        module(np.ones(1, np.float32))


def with_weight(meta, **records):
    return files.packed(files.program(weight="w"), {"w": meta}, **records)


def test_a_weight_of_a_dtype_that_is_lacking_fails_only_when_it_is_used():
    float8, product = (
        files.meta([4], dtype=29),
        files.node("torch.ops.aten.mul.Tensor", self="x", other="w"),
    )
    assert_same(load(with_weight(float8))(x := floats(4)), -x)
    with pytest.raises(NotImplementedError, match="float8_e4m3fn, which `w` has"):
        load(files.packed(files.program([product], weight="w"), {"w": float8}))(x)


@pytest.mark.parametrize(
    ("file", "sentence"),
    [
        (files.packed(files.program(schema_version={"major": 9})), "version 9 .* update relight"),
        (files.packed({"schema_version": {"major": 7}}), "version 7 .* PyTorch 2.6 or later"),
        (zipped({"serialized_exported_program.json": "", "version": "5.1"}), "version 5 of the"),
        (files.packed("", archive_version="1"), "version 1 of the .pt2 container"),
        (zipped({"archive_format": "pt2", "data/aotinductor/m/a.so": ""}), "only AOTInductor's"),
        (zipped({"archive_format": "pt2"}), "holds no exported program"),
        (zipped({"model.pt2": ""}), "unzip it"),
        (with_weight(files.meta([4], dtype=99)), "the dtype number 99 of `w`"),
        (with_weight(files.meta([4]), **{"data/weights/weight_0": ""}), "no values for `w`"),
        (files.packed(files.program(weight="w")), "the tensor 'w' is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_gets_one_sentence(file, sentence):
    with pytest.raises(relight.ArchiveError, match=rf"^cannot load the archive: .*{sentence}.*\Z"):
        load(file)


def test_commands_look_at_a_program_and_run_it(cli, tmp_path):
    (tmp_path / "m.bin").write_bytes(models.file_of("related_sizes"))
    facts = cli.json("inspect", "m.bin")
    assert (facts["format"], facts["is_supported"]) == ("torch.export", True)
    symbol = facts["methods"][0]["arguments"][2]["exported_for"][8:-4]
    text = cli.out("inspect", "m.bin")
    assert f"x: float32[2*{symbol}], y: float32[{symbol} + 1], z: float32[{symbol}, 2]" in text
    assert f"where 3 <= {symbol} <= 20" in text
    assert "torch.slice(x" in cli.out("code", "m.bin")
    assert "aten::slice" in cli.out("graph", "m.bin", "--passes")
    cli.out("run", "m.bin", "ones:6", "ones:4", "zeros:3x2", "--output", "out.npz")
    assert [each.sum() for each in np.load("out.npz").values()] == [6, 0]


def test_inspect_names_what_is_missing(cli, tmp_path):
    absent = files.node("torch.ops.ours.absent.default", self="x")
    (tmp_path / "m.pt2").write_bytes(files.packed(files.program([absent])))
    assert cli.json("inspect", "m.pt2")["operators"] == [
        {"name": "ours::absent", "is_missing": True}
    ]
