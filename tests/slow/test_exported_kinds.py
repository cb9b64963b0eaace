"""Each kind of exported program, plain and decomposed, by every route out of `load`."""

import contextlib
import io
import pickle
import shutil

import numpy as np
import pytest
import torch
from support.archives.records import rewritten
from support.comparing import assert_same
from support.engines import ENGINES, load
from support.exported import models
from support.exported.answers import assert_answers, assert_answers_in_torch, check_without_torch
from support.exported.files import PROGRAM
from support.values import floats
from torch import randn

import relight

# Before 2.13, decomposing an LSTM gives its state one dimension too many, in PyTorch too.
FAULTY = {("recurrent", True)} if torch.__version__ < "2.13" else set()
KINDS = [(n, d) for n in models.CASES for d in (False, True) if (n, d) not in FAULTY]


def answers_of(name):
    return models.eager_answers(models.made(name))


def test_answers_with_no_torch(tmp_path):
    cases = {f"{n}-{d}": (models.file_of(n, d), answers_of(n)) for n, d in KINDS}
    check_without_torch(tmp_path, cases, *ENGINES)


@pytest.mark.parametrize(("name", "decomposed"), KINDS)
def test_a_program_is_pickled_saved_and_given_to_torch(name, decomposed):
    module, case = load(models.file_of(name, decomposed), "python"), models.made(name)
    assert_answers(pickle.loads(pickle.dumps(module)), answers_of(name))
    assert_answers_in_torch(torch.jit.load(io.BytesIO(module.save_to_buffer())), case)
    assert_answers_in_torch(relight.to_torch(module), case)


@pytest.mark.parametrize("name", ["layers", "guarded", "sizes_from_data"])
def test_strict_export(name):
    module = relight.trace(models.export(models.made(name), strict=True))
    assert_answers(module, answers_of(name))


def test_regions_that_only_advise_a_compiler():
    from torch._higher_order_ops.hints_wrap import hints_wrapper

    region = torch.compiler.nested_compile_region(lambda x: x.sin() + 1)

    def forward(self, x):
        return hints_wrapper(lambda x: x * 2, (region(region(x)),), {}, hints={"unroll": 1})

    case = models.Case(models.module_of(forward), [[randn(2)]])
    program = models.export(case, strict=True)
    assert "hints_wrapper" in str(program)
    assert_answers(relight.trace(program), models.eager_answers(case))


def test_guards_find_their_arguments():
    def starred(self, *args):
        return args[1].reshape(2, -1)

    def named(self, *, pair):
        return pair.second.reshape(2, -1)

    free, pair = {0: torch.export.Dim.AUTO}, models.Pair
    for forward, call, sizes in (
        (starred, lambda x: [1, x], {"args": (None, free)}),
        (named, lambda x: [models.Keywords(pair=pair(1, x))], {"pair": pair(None, free)}),
    ):
        case = models.Case(models.module_of(forward), [call(randn(4)), call(randn(6))], sizes)
        assert_answers(module := relight.trace(models.export(case)), models.eager_answers(case))
        args, keywords = models.split(call(floats(5)))
        with pytest.raises(ValueError, match="% 2"):
            module(*args, **keywords)


@pytest.fixture(scope="module")
def custom_operators():
    @torch.library.custom_op("exported::spread", mutates_args=[])
    def spread(xs: list[torch.Tensor], by: float) -> tuple[torch.Tensor, torch.Tensor]:
        return xs[0] - by, xs[1] + by

    @torch.library.custom_op("exported::bump", mutates_args=["x", "others"])
    def bump(x: torch.Tensor, others: list[torch.Tensor]) -> None:
        for each in (x, *others):
            each.add_(1)

    @relight.custom_op("exported::bump")
    def bump_in_numpy(x: np.ndarray, others: list[np.ndarray]) -> None:
        for each in (x, *others):
            each += 1

    spread.register_fake(lambda xs, by: tuple(map(torch.empty_like, xs)))

    @relight.custom_op("exported::spread")
    def spread_in_numpy(arrays: list[np.ndarray], width: float) -> tuple[np.ndarray, np.ndarray]:
        return arrays[0] - width, arrays[1] + width

    return spread, bump


@pytest.mark.parametrize("decomposed", [False, True])
def test_custom_operators(custom_operators, decomposed):
    spread, bump = custom_operators

    def forward(self, x):
        y, z = x + 1, x.outer(x)
        bump(y[1:], [z[:, 1], x])
        return spread([y, z], 2)

    case = models.Case(models.module_of(forward), [[randn(3)], [randn(3)]])
    program, answers = models.export(case, decomposed), models.eager_answers(case)
    is_older_form = "auto_functionalized(" in str(program)
    refusal = pytest.raises(NotImplementedError, match="without `run_decompositions")
    with refusal if is_older_form else contextlib.nullcontext():
        for engine in ENGINES:
            assert_answers(relight.trace(program, engine=engine), answers)


@pytest.mark.parametrize("decomposed", [False, True])
def test_effects(decomposed, capsys):
    def forward(self, x):
        torch.ops.aten._print("inverting")
        torch._assert_async((x != 0).any(), "all zero")
        return torch.linalg.inv(x)

    case = models.Case(models.module_of(forward), [[randn(2, 2)]])
    module, answers = relight.trace(models.export(case, decomposed)), models.eager_answers(case)
    capsys.readouterr()
    assert_answers(module, answers)
    assert capsys.readouterr().out == "inverting\n"
    with pytest.raises(RuntimeError, match="all zero"):
        module(np.zeros((2, 2), np.float32))
    # In decomposing, PyTorch 2.9 drops this check.
    if not decomposed or torch.__version__ >= "2.13":
        with pytest.raises(RuntimeError, match="singular"):
            module(np.ones((2, 2), np.float32))


def test_gradients_stop_at_no_grad():
    case = models.made("modes")
    (x,) = case.calls[0]
    for model in (case.module, relight.to_torch(load(models.file_of("modes")))):
        assert [model(x)[i].requires_grad for i in (2, 3)] == [True, False]


def test_vmap_is_refused_until_it_is_decomposed():
    case = models.Case(
        models.module_of(lambda self, x: torch.vmap(torch.dot)(x, x)), [[randn(2, 3)]]
    )
    assert_answers(relight.trace(models.export(case, True)), answers := models.eager_answers(case))
    if "_add_batch_dim" in str(plain := models.export(case)) and torch.__version__ >= "2.13":
        with pytest.raises(NotImplementedError, match=r"torch.vmap.*run_decompositions"):
            assert_answers(relight.trace(plain), answers)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
@pytest.mark.parametrize("name", ["attention", "branches", "while_loop", "scan", "mutations"])
def test_a_program_becomes_a_library(name, tmp_path):
    pytest.importorskip("ziglang")
    answers = answers_of(name)
    examples = [("forward", args) for (args, _), _ in answers_of(name)]
    relight.compile(load(models.file_of(name)), path := tmp_path / "libmodel.so", examples)
    library = relight.load_library(path)
    for (args, _), (result, *_) in answers:
        assert_same(library(*args), result)
    with pytest.raises(relight.Error):
        library(np.concatenate([args[0]] * 30, 1), *args[1:])


@pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
@pytest.mark.parametrize(
    "options",
    [[1, True, 2.0, None], {"n": 3, "scale": 0.5, "mask": None, "mode": "x", "is_on": True}],
)
def test_a_library_takes_a_container_of_several_types(options, tmp_path):
    pytest.importorskip("ziglang")
    case = models.Case(models.module_of(lambda self, x, options: -x), [[randn(2), options]])
    examples = [("forward", (x := floats(2), options))]
    relight.compile(relight.trace(models.export(case)), path := tmp_path / "libmixed.so", examples)
    assert_same(relight.load_library(path)(x, options), -x)


def test_verify_needs_none_of_the_classes_among_the_results(cli, tmp_path):
    def forward(self, x):
        return {"all": [models.Output(-x, hidden=(models.Pair(x * 2, None),))]}

    file = models.written(models.export(models.Case(models.module_of(forward), [[randn(2)]])))
    renamed = rewritten(file, {PROGRAM: lambda data: data.replace(b"models.", b"absent.")})
    (tmp_path / "m.pt2").write_bytes(renamed)
    assert cli.json("verify", "m.pt2", "randn:2")["agrees"]


def test_commands_that_compare_compile_and_export(cli, tmp_path):
    from torch.export.pt2_archive._package import package_pt2

    programs = {name: models.export(models.made(name)) for name in ("layers", "mutations")}
    torch.export.save(programs["layers"], "one.pt2")
    package_pt2("two.pt2", exported_programs=programs)
    methods = cli.json("inspect", "two.pt2")["methods"]
    assert [each["name"] for each in methods] == ["layers.forward", "mutations.forward"]
    assert "mutations.count" in [each["name"] for each in cli.json("inspect", "two.pt2")["state"]]
    for words in (["one.pt2"], ["two.pt2", "--method", "layers"]):
        words = [*words, "randn:3x2x4x4"]
        assert cli.json("verify", *words)["agrees"]
        runtimes = cli.json("bench", *words, "--seconds", 0.01)["runtimes"]
        assert [(r["name"], r["agrees"]) for r in runtimes] == [
            ("relight", True),
            ("torch.export", True),
        ]
        assert "conv" in cli.out("profile", *words).lower()
    cli.out("export-python", "one.pt2", "source")
    assert "conv2d" in (tmp_path / "source/model.py").read_text()
    pytest.importorskip("ziglang")
    cli.out("compile", "one.pt2", "randn:Nx2x4x4", "--output", "libone.so")
    library = relight.load_library(tmp_path / "libone.so")
    for (args, _), (result, *_) in answers_of("layers"):
        assert_same(library(*args), result)
