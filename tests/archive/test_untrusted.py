"""What a stranger's archive can reach."""

import importlib
import io
import pickle
import pkgutil
import sys
import zipfile
from unittest import mock

import numpy as np
import pytest
from support.archives.records import handwritten, holding, integer, records_of, text, zipped
from support.archives.specimens import specimens
from support.auditing import outward_events
from support.engines import ENGINES, load
from support.values import floats

import relight
import relight.ops.python
from relight.interpreter import writer
from relight.native.llvm import builder as llvm
from relight.ops.registry.table import all_operators

STORAGE = b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text("0") + text("cpu") + b"K\x06tQ"
SIX_FLOATS = {"data/0": np.arange(6, dtype=np.float32).tobytes()}


def tensor(offset, sizes, strides, storage=STORAGE):
    dims = b"".join(b"(" + b"".join(map(integer, each)) + b"t" for each in (sizes, strides))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + integer(offset) + dims + b"tR"


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("call", ['torch.save(x, "{}")', 'torch.from_file("{}", True, 4)'])
def test_operators_on_files_are_refused(call, engine, tmp_path):
    with pytest.raises(relight.Error, match=r"does not support the operator `aten::(save|from_f)"):
        load(handwritten("return " + call.format(tmp_path / "file")), engine)(1)
    assert not list(tmp_path.iterdir())


def test_saved_code_cannot_name_the_operators_of_python_source():
    for module in pkgutil.iter_modules(relight.ops.python.__path__):
        importlib.import_module(f"relight.ops.python.{module.name}")
    spaces = {each.schema.name.partition("::")[0] for each in all_operators()}
    pytorchs = {
        "aten",
        "prim",
        "quantized",
        "prepacked",
        "profiler",
        "torchvision",
        "torch_scatter",
    }
    assert "py" in spaces
    for space in spaces - pytorchs:
        for spelling in (f"ops.{space}", f'getattr(ops, "{space}")'):
            with pytest.raises(relight.CompileError, match=f"`ops` has no attribute `{space}`"):
                load(handwritten(f"return {spelling}.getitem([1], 0)"))(1)


@pytest.mark.parametrize(
    "body",
    [
        "import os",
        'return __import__("os")',
        'return eval("1")',
        'return open("file")',
        "return __builtins__",
        "return x.__class__",
        'return getattr(self, "slots")',
        "return self.type",
        "self.slots = [1]",
        "return self.forward.__globals__",
        'return "".__class__()',
        'return "".format_map(x)',
        "return torch.zeros([1]).array",
        "return torch.__dict__",
        "return __torch__.Model.__mro__",
        "return __torch__.os.getcwd()",
        'return f"{x.real}"',
        "return (lambda: 1)()",
    ],
)
def test_saved_code_reaches_nothing_of_python(body):
    with pytest.raises(relight.Error):
        load(handwritten(body))(1)


def test_a_format_string_reads_no_attributes():
    module = load(handwritten('return torch.format("{0.real} {}", x)'))
    assert module(1) == "{0.real} 1"


def test_statements_outside_methods_never_run(tmp_path):
    target = tmp_path / "file"
    before = f'open("{target}", "w")\n@open("{target}", "w")'
    assert load(handwritten(before=before))(1) == 1
    assert not target.exists()


def test_no_text_of_an_archive_becomes_python_or_llvm_source():
    members = "def marked_f(self: __torch__.Model, marked_n: int) -> int:\n  marked_t = 0\n"
    members += "  for marked_i in range(marked_n):\n    marked_t = torch.add(marked_t, marked_i)\n"
    members += "  return marked_t\nmarked_a : int"
    body = 'marked_v = self.marked_f(self.marked_a)\nreturn ("marked_s", marked_v)'
    archive = handwritten(body, members=members, state=b"}" + text("marked_a") + b"K\x05s")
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
        assert load(archive, "python")(1) == ("marked_s", 10)
        assert load(archive, "native").marked_f(5) == 10
    assert all(any(word in each for each in sources) for word in ("def ", "define "))
    assert not any("marked" in source for source in sources)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "lie",
    [
        "a = uninitialized(List[int])",
        "a = [uninitialized(List[int])][0]",
        "a = unchecked_cast(List[int], i)",
        "a = unchecked_cast(List[List[int]], [i, 4096])[1]",
        "b = [[1]]\n  torch.append(unchecked_cast(List[int], b), 4096)\n  a = b[1]",
        "a = unchecked_cast(List[int], annotate(Optional[List[int]], None))",
    ],
)
def test_a_lie_about_a_type_never_makes_a_pointer(lie, engine):
    body = (
        f"total = 0\nfor i in range(9000):\n  {lie}\n  total = torch.add(total, a[0])\nreturn total"
    )
    with pytest.raises(relight.ExecutionError):
        load(handwritten(body), engine)(1)


@pytest.mark.parametrize(
    "name", ["os\ngetcwd", "builtins\neval", "builtins\ngetattr", "torch\nload", "this\ns"]
)
def test_a_pickle_imports_nothing(name):
    with pytest.raises(relight.ArchiveError, match="which relight does not support"):
        load(holding(f"c{name}\n".encode()))
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("opcodes", "cause"),
    [
        (b"cbuiltins\ncomplex\n", "stands where a value belongs"),
        (b"c__torch__\nModel\n\x85", "stands where a value belongs"),
        (b"]ctorch\nFloatStorage\na", "stands where a value belongs"),
        (STORAGE, "stands where a value belongs"),
        (b"c__torch__\nModel\n)\x81", "used before it has its state"),
        (b"cbuiltins\ncomplex\n}b", "no object is given a state"),
        (tensor(0, [1], [1]) + b"}b", "no object is given a state"),
        (tensor(0, [1], [1], storage=tensor(0, [6], [1])), "lacks a storage"),
        (b"}" + b")" + b"q\x00h\x00\x86" * 60 + b"Ns", "a tuple is a key"),
        (pickle.dumps(b"bytes", 3)[2:-1], "unexpected opcode"),
    ],
    ids=range(10),
)
def test_a_pickle_builds_only_archive_values(opcodes, cause):
    with pytest.raises(relight.ArchiveError, match=cause):
        load(holding(opcodes, **SIX_FLOATS))


def test_a_pickle_cannot_change_a_value_that_was_checked():
    data = b"\x80\x02c__torch__\nModel\n)\x81q\x00}" + text("held") + b"]q\x01sb"
    data += b"h\x01" + text("no int") + b"ah\x00."
    with pytest.raises(relight.ArchiveError, match=r"is `List\[str\]`, not `List\[int\]`"):
        load(handwritten(members="held : List[int]", **{"data.pkl": data}))


def test_the_state_must_be_what_setstate_takes():
    members = (
        "def __getstate__(self: __torch__.Model) -> int:\n  return 1\n"
        "def __setstate__(self: __torch__.Model, state: int) -> NoneType:\n  return None"
    )
    load(handwritten(members=members, state=b"K\x01"))
    with pytest.raises(relight.ArchiveError, match="is `str`, but its `__setstate__` takes `int`"):
        load(handwritten(members=members, state=text("one")))


@pytest.mark.parametrize(
    ("offset", "sizes", "strides"),
    [
        (1, [6], [1]),
        (6, [], []),
        (0, [2, 3], [4, 1]),
        (-1, [2], [1]),
        (5, [2], [-1]),
        (0, [-1], [1]),
        (0, [2], [1, 1]),
        (0, [1] * 65, [1] * 65),
        # Each of these passes for small or empty in arithmetic that wraps around.
        (0, [5], [1 << 62]),
        (0, [1], [1 << 62]),
        (1 << 62, [0], [1]),
        (0, [1 << 32, 1 << 32], [0, 0]),
        (0, [0, 1 << 40, 1 << 40], [1, 1, 1]),
    ],
)
def test_a_tensor_must_lie_in_its_storage(offset, sizes, strides):
    with pytest.raises(relight.ArchiveError, match="a tensor"):
        load(holding(tensor(offset, sizes, strides), "Tensor", **SIX_FLOATS))


def test_a_tensor_may_end_where_its_storage_does():
    module = load(holding(tensor(1, [2, 3], [0, 2]), "Tensor", **SIX_FLOATS))
    assert module.held.tolist() == [[1, 3, 5], [1, 3, 5]]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_checksum_of_every_record_that_is_used_is_verified(compression):
    records = records_of(specimens()[4])
    # More than the tensor needs, which must still be read to its end.
    records["constants/0"] += bytes(1 << 20)
    archive = zipped(records, compression)
    for entry in zipfile.ZipFile(io.BytesIO(archive)).infolist():
        if entry.file_size and "serialization_id" not in entry.filename:
            right, wrong = (each.to_bytes(4, "little") for each in (entry.CRC, entry.CRC ^ 1))
            with pytest.raises(relight.ArchiveError, match="CRC"):
                load(archive.replace(right, wrong))


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"body": 'return (1, 2)["a":]'}, "a slice takes ints"),
        ({"body": "return (1, 2)[::0]"}, "a slice takes ints"),
        ({"members": "c : Final[Any] = {[1]: 2}"}, "cannot be a key"),
        (
            {"before": "class E(Enum):\n  __new__ = 1", "body": "return __torch__.E.__new__"},
            "cannot name a member",
        ),
        # It is refused the second time too, and not taken for the half that was read.
        (
            {"before": "class C:\n  a : int\n  b : Nothing", "body": "return __torch__.C"},
            "`Nothing` is not defined",
        ),
    ],
)
def test_code_that_pytorch_would_never_write_gets_a_diagnostic(parts, cause):
    module = None
    for _ in range(2):
        with pytest.raises((relight.ArchiveError, relight.CompileError), match=cause):
            module = module or load(handwritten(**parts))
            module(1)


def test_loading_and_calling_open_nothing_but_the_archive(tmp_path):
    path = tmp_path / "model.pt"
    for archive in specimens():
        path.write_bytes(zipped(records_of(archive) | {"../outside": "", "extra/../note": ""}))
        # relight imports its own parts on first use.
        relight.load(path, engine="python")(floats(2, 4))
        with outward_events() as reached:
            relight.load(path, _extra_files={"../note": ""}, engine="python")(floats(2, 4))
        assert reached == [("open", str(path))]
    assert list(tmp_path.iterdir()) == [path]


def test_inspecting_runs_no_code(capsys):
    getter = 'def __size_getter(self: __torch__.Model) -> int:\n  print("ran")\n  return 1'
    module = load(handwritten('print("ran")\nreturn x', members=getter))
    shown = [repr(module), dir(module), repr(module.forward), str(module.graph), module.code]
    assert all(shown)
    assert (module.state_dict(), len(list(module.named_modules()))) == ({}, 1)
    assert capsys.readouterr().out == ""
    module(1)
    assert capsys.readouterr().out == "ran\n"
