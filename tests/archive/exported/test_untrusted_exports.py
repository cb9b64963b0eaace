"""SECURITY.md's promises and limits, for `.pt2` files."""

import contextlib
import io
import json
import math
import re
import zipfile
from unittest import mock

import numpy as np
import pytest
from support.archives.records import text, zipped
from support.auditing import outward_events
from support.engines import ENGINES, load
from support.exported.files import (
    LEAF,
    NEGATION,
    PROGRAM,
    graph,
    meta,
    nest,
    node,
    packed,
    program,
)
from support.optional_torch import torch

import relight
from relight.interpreter import writer
from relight.native.llvm import builder as llvm

X = np.arange(4, dtype=np.float32)


@pytest.mark.parametrize(
    "guard",
    [
        "__import__('os').mkdir('ran') is None",
        "open('ran', 'w')",
        "L['x'].tofile('ran')",
        "L['x'].__class__.__base__",
        "[open('ran', 'w') for _ in 'a']",
        "max(open('ran', 'w'), 1) == 1",
        "True\nopen('ran', 'w')",
        "L['self'].weight.size()[0] == 4",
    ],
)
def test_a_guard_or_a_size_never_runs_as_python(guard, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NotImplementedError, match="does not support the guard"):
        load(packed(program(guards_code=[guard])))(X)
    ranges = {guard: {"min_val": 9, "max_val": 9}}
    assert list(load(packed(program(size=guard, range_constraints=ranges)))(X)) == list(-X)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "condition",
    [
        *("n % 3 == 1", "-n // 3 == -2", "n / 8 <= 0.5", "2 ** n > 20", "n - 5 < 0", "not n > 4"),
        *("n == 3 or 12 // (n - 3) == 6", "n != 3 and 12 % (n - 3) == 0", "max(n, 4, 1) == 4"),
        *("math.ceil(n / 4) == 1", "math.trunc(n * 0.7) == 2", "round(n / 2) == 2", "3 < n <= 5"),
        *("(n if n > 4 else 0) == 5", "abs(3 - n) < 2", "n << 1 | 1 == 9", "math.log2(n) < 2.1"),
        *("n < 9223372036854775808 * 4 and n > 3", "-math.inf < n - 4.5 < 0", "n ^ 1 == 4"),
    ],
)
def test_a_guard_means_what_it_does_in_python(condition):
    guard = re.sub(r"\bn\b", "L['x'].size()[0]", condition)
    module = load(packed(program(guards_code=[guard])), "python")
    for n in range(2, 8):
        holds = eval(condition, {"n": n, "math": math})
        with contextlib.nullcontext() if holds else pytest.raises(ValueError, match="must hold"):
            module(np.zeros(n, np.float32))


@pytest.mark.parametrize(
    "target",
    [
        *("builtins.eval", "os.system", "torch.load", "_operator.attrgetter", "_operator.getitem"),
        *("torch.ops.py.getattr.default", "torch.ops.relight.unsupported.default"),
        *("torch.ops.legacy.div.default", "torch.ops.prim.GetAttr.default"),
        *("torch.ops.aten.save.default", "torch.ops.aten.from_file.default"),
    ],
)
def test_a_node_reaches_nothing_of_python_and_no_file(target):
    call = node(target, item="x", filename={"as_string": "real"})
    with pytest.raises(NotImplementedError, match="does not support"):
        load(packed(program([call])))(X)


def marked(mark):
    """A program with `mark` in each place that takes any text."""
    stack = {
        "stack_trace": f'  File "{mark}", line 1, in f\n    {mark}',
        "nn_module_stack": f",,{mark}",
    }
    positive = {"as_sym_bool": {"as_bool": True}}
    check = node(
        "torch.ops.aten._assert_scalar.default", [], self=positive, assert_msg={"as_string": mark}
    )
    nodes = [check, node("torch.ops.aten.add.Tensor", [mark], stack, self="x", other="w")]
    nodes.append(node("torch.ops.aten.neg.default", self=mark))
    keyed = nest("builtins.dict", LEAF, context=[mark])
    record = nest(mark, nest("marked.Marked", keyed, context=["marked_field"]), context=[mark])
    document = program(nodes, argument=keyed, result=record, weight=f"{mark}.{mark}")
    document["graph_module"]["module_call_graph"][0]["signature"]["forward_arg_names"] = [mark]
    return packed(document, {f"{mark}.{mark}": meta([4])})


def test_no_text_of_a_program_becomes_python_or_llvm_source():
    sources, definition = [], llvm.Function.definition

    def compile_python(source, *args):
        sources.append(source)
        return compile(source, *args)

    def write_llvm(*args):
        sources.append(definition(*args))
        return sources[-1]

    with (
        mock.patch.object(writer, "compile", compile_python, create=True),
        mock.patch.object(llvm.Function, "definition", write_llvm),
    ):
        for engine in ENGINES:
            result = load(marked("marked"), engine)({"marked": X})
            assert list(result.marked.marked_field["marked"]) == list(-X)
    assert any("def " in each for each in sources)
    assert not any("marked" in source.lower() for source in sources)


@pytest.mark.parametrize(
    "mark",
    [
        "'''\"\"\"\nraise SystemExit #\\",
        "{0} {x} %s \x1b[2J",
        "class",
        "\uff49\uff46",
        "torch",
        "0",
    ],
)
@pytest.mark.filterwarnings("ignore::relight.SaveWarning")
def test_its_text_stays_text_in_saved_and_exported_source(mark, cli, tmp_path):
    module, x = load(marked(mark)), torch.from_numpy(X)
    saved = module.save_to_buffer()
    for other in (module, load(saved), torch.jit.load(io.BytesIO(saved)), relight.to_torch(module)):
        assert other({mark: x})[0][0][mark].equal(-x)
        with pytest.raises(Exception, match="must have the key"):
            other({"other": x})
    (tmp_path / "m.pt2").write_bytes(marked(mark))
    assert not any("\x1b" in cli.out(command, "m.pt2") for command in ("inspect", "code", "graph"))


def old_layout(pickle, compression=zipfile.ZIP_STORED, **records):
    inner = zipped({"data.pkl": b"\x80\x02" + pickle + b".", **records}, compression)
    pickles = {"data/weights/model.pt": inner, "data/constants/model.pt": b""}
    return packed(program(), **pickles)


@pytest.mark.parametrize("callee", [b"os\nsystem", b"builtins\neval", b"__torch__\nModel"])
def test_its_pickles_import_nothing(callee):
    with pytest.raises(relight.ArchiveError, match="does not support"):
        load(old_layout(b"c" + callee + b"\n" + text("exit(1)") + b"\x85R"))


def test_loading_and_calling_open_nothing_but_the_file(tmp_path):
    path = tmp_path / "model.pt2"
    for file, given in ((marked("/outside"), {"/outside": X}), (old_layout(b"}"), X)):
        path.write_bytes(file)
        # relight imports its own parts on first use.
        relight.load(path, engine="python")(given)
        with outward_events() as reached:
            relight.load(path, engine="python")(given)
        assert reached == [("open", str(path))]


@pytest.mark.parametrize(
    "layout",
    [([5], [1]), ([2], [4]), ([4], [1], 1), ([2], [-1], 3), ([1 << 62, 4], [0, 0]), ([2], [])],
)
def test_a_tensor_must_lie_in_its_storage(layout):
    with pytest.raises(relight.ArchiveError, match="damaged"):
        load(packed(program(weight="w"), {"w": meta(*layout)}))


def test_checksums_are_verified():
    plain = packed(program(weight="w"), {"w": meta([4])}, **{"data/weights/weight_0": b"A" * 16})
    for file, old in ((plain, b"A" * 16), (plain, b"aten.neg"), (old_layout(b"}"), b"\x80\x02}")):
        with pytest.raises(relight.ArchiveError, match="CRC"):
            load(file.replace(old, old[:-1] + b"]"))


def nested_graphs(depth, target="cond"):
    """A loop is in the condition of the one around it."""
    operands = {"as_tensors": [{"name": "x"}]}
    nodes = [NEGATION]
    for _ in range(depth):
        inner, flat = ({"as_graph": {"graph": graph(each)}} for each in (nodes, [NEGATION]))
        given = {
            "cond": ({"as_bool": True}, inner, flat, operands),
            "while_loop": (inner, flat, operands, {"as_tensors": []}),
        }
        nodes = [node(f"torch.ops.higher_order.{target}", ["y"], None, *given[target])]
    return program(nodes)


def nested_lists(depth):
    return nest("builtins.list", nested_lists(depth - 1)) if depth else LEAF


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: packed(nested_graphs(51)), "nesting of its graphs"),
        (lambda: packed(program(result=nested_lists(101))), "nesting of its arguments or results"),
        (lambda: packed("[" * 100_000), "nested too deeply"),
        (
            lambda: packed(program(weight="a." * 101 + "w"), {"a." * 101 + "w": meta([4])}),
            "modules",
        ),
        (lambda: packed(program(guards_code=["1+" * 10_000 + "1"])), "length of a guard"),
        (lambda: packed(program(guards_code=["1+" * 101 + "1"])), "nesting of a guard"),
        (lambda: packed("[" + "[]," * 6_000_000 + "0]"), "more memory"),
        (lambda: old_layout(b"}", zipfile.ZIP_DEFLATED, big=bytes(1 << 20)), "inflated size"),
    ],
)
def test_default_limits(make, cause):
    with pytest.raises(relight.LimitError, match=cause):
        load(make())


def test_json_has_a_limit_of_size(monkeypatch):
    monkeypatch.setattr("relight.archive.bounds.JSON_BYTES", len(json.dumps(program())) - 1)
    with pytest.raises(relight.LimitError, match=f"the size of {PROGRAM}"):
        load(packed(program()))


@pytest.mark.parametrize("engine", ENGINES)
def test_graphs_nest_up_to_the_limit(engine):
    assert list(load(packed(nested_graphs(50)), engine)(X)) == list(-X)


def test_conditions_that_would_double_the_graph_are_refused():
    with pytest.raises(NotImplementedError, match="in the conditions of loops"):
        load(packed(nested_graphs(50, "while_loop")), "python")(X)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_callers_limits_hold(engine):
    endless = load(
        packed(nested_graphs(1, "while_loop")), engine, limits=relight.Limits(seconds=0.1)
    )
    with pytest.raises(relight.LimitError):
        endless(np.ones(1, np.float32))
    huge = node("torch.ops.aten.ones.default", size={"as_ints": [1 << 28]})
    with pytest.raises(relight.LimitError):
        load(packed(program([huge])), engine, limits=relight.Limits(memory=1 << 22))(X)
    with pytest.raises(relight.LimitError):
        load(
            packed(program(guards_code=["1"] * 1000)), engine, limits=relight.Limits(memory=1 << 22)
        )
