"""`relight.save`. PyTorch reads what it writes, and says what the answers are."""

import copy
import enum
import errno
import io
import os
import pickle
import stat
import struct
import subprocess
import sys
import threading
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch
from support.against_cpython import define
from torch import Tensor, nn

import relight

pytestmark = pytest.mark.filterwarnings("error::relight.SaveWarning")


def from_torch(module):
    buffer = io.BytesIO()
    torch.jit.save(torch.jit.script(module), buffer)
    return relight.load(io.BytesIO(buffer.getvalue()))


def in_torch(script):
    return torch.jit.load(io.BytesIO(script.save_to_buffer()))


def both(script):
    return in_torch(script), relight.load(io.BytesIO(script.save_to_buffer()))


class Color(enum.Enum):
    RED = "r"
    BLUE = "b"


class Pair(NamedTuple):
    first: int
    second: Tensor


@torch.jit.interface
class Stage(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 3

    @torch.jit.export
    def __getstate__(self) -> tuple[int, bool]:
        return self.scale + 100, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[int, bool]) -> None:
        self.scale, self.training = state[0] - 100, state[1]

    def forward(self, input: Tensor) -> Tensor:
        return input * self.scale


class Everything(nn.Module):
    stage: Stage
    names: dict[str, list[int | None]]
    nothing: list[float]
    pair: Pair

    def __init__(self):
        super().__init__()
        self.stage, self.stateful = nn.Tanh(), Stateful()
        self.layers = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        self.layers[1].weight = self.layers[0].weight
        self.layers[1].bias.requires_grad = False
        whole = torch.arange(6.0)
        self.register_buffer("whole", whole)
        self.register_buffer("part", whole[1::2])
        self.color, self.pair = Color.BLUE, Pair(1 << 40, torch.ones(2, dtype=torch.bfloat16))
        self.names, self.nothing = {'é"\n': [1, None]}, []
        self.place, self.z = torch.device("cpu"), 1 - 2j

    def forward(self, x: Tensor):
        self.whole.add_(1)
        y = self.stateful(self.stage.forward(self.layers(x)))
        return (
            y + self.part[:2],
            self.color.value,
            self.pair.first,
            self.names,
            self.nothing,
            self.z,
        )


def same(actual, expected):
    torch.testing.assert_close(torch.as_tensor(actual[0]), expected[0].detach())
    assert actual[1:] == expected[1:]


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_loaded_module_is_changed_and_saved_again(is_frozen):
    original, x = Everything().eval(), torch.randn(3, 2)
    model = from_torch(original)
    model.stateful.scale = original.stateful.scale = 5
    model.nothing = original.nothing = [0.5]
    theirs, ours = both(relight.freeze(model) if is_frozen else model)
    for _ in range(2):
        expected = original(x)
        same(theirs(x), expected)
        same(ours(x.numpy()), expected)


def test_sharing_and_requires_grad_are_kept():
    module = in_torch(from_torch(Everything()))
    first, second = module.layers.children()
    assert first.weight.data_ptr() == second.weight.data_ptr()
    assert module.part.data_ptr() == module.whole.data_ptr() + 4
    assert (first.bias.requires_grad, second.bias.requires_grad) == (True, False)


def test_a_submodule_from_another_archive():
    original, x = Everything().eval(), torch.randn(3, 2)
    model = from_torch(original)
    original.stage = nn.Linear(2, 2)
    model.stage = from_torch(original.stage)
    same(in_torch(model)(x), original(x))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.linear = nn.LSTM(4, 4), nn.Linear(4, 3)

    def forward(self, x):
        return self.linear(self.lstm(x)[0])


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_packed_weights(dtype):
    original = torch.ao.quantization.quantize_dynamic(Recurrent().eval(), dtype=dtype)
    x, model = torch.randn(5, 2, 4), from_torch(original)
    for each in (model, relight.freeze(model)):
        torch.testing.assert_close(in_torch(each)(x), original(x))


def test_the_bytes_are_the_same_each_time_and_aligned(tmp_path):
    model = from_torch(Everything())
    model.save(tmp_path / "one.pt")
    relight.save(model, stream := io.BytesIO())
    data = (tmp_path / "one.pt").read_bytes()
    assert data == stream.getvalue() == relight.load(tmp_path / "one.pt").save_to_buffer()
    entries = [e for e in zipfile.ZipFile(stream).infolist() if "/data/" in e.filename]
    assert entries
    for entry in entries:
        lengths = struct.unpack_from("<HH", data, entry.header_offset + 26)
        assert (entry.header_offset + 30 + sum(lengths)) % 64 == 0


def test_saving_needs_no_torch_and_no_hash_seed(tmp_path):
    source = "def f(xs: list[str], n: int | float | None):\n return sorted(xs, key=len), n or 1"
    code = (
        "import sys; sys.modules['torch'] = None; import relight;"
        f"relight.CompilationUnit({source!r}).f.save(sys.argv[1])"
    )
    for seed in "12":
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", code, tmp_path / seed], env=environment, check=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()
    assert torch.jit.load(tmp_path / "1")(["éé", "abc", "z"], None) == (["z", "éé", "abc"], 1)


def double(x: int) -> int:
    return 2 * x


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (target := tmp_path / "model.pt").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(relight.SaveError, match="No space left"):
        relight.save(relight.script(double), target)
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(target, b"old")]


def test_a_call_that_changes_the_state_waits_for_a_save():
    model = from_torch(Everything())
    caller = threading.Thread(target=model, args=[np.ones(2, np.float32)])

    class Slow(io.BytesIO):
        def write(self, data):
            caller.start()
            caller.join(0.3)
            assert caller.is_alive()
            return super().write(data)

    model.warmup(np.ones(2, np.float32))
    model.save(Slow())
    caller.join()
    assert model.whole[0] == 1


def test_a_link_and_the_mode_of_its_file_survive(tmp_path):
    (target := tmp_path / "model.pt").touch(0o600)
    (link := tmp_path / "latest.pt").symlink_to(target)
    relight.script(double).save(link)
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o600
    assert torch.jit.load(target)(4) == 8


def test_extra_files():
    given = {"notes/é.txt": "héllo", "raw": b"\0\xff"}
    data = relight.script(double).save_to_buffer(_extra_files=given)
    for load in (torch.jit.load, relight.load):
        found = dict.fromkeys(given, "")
        load(io.BytesIO(data), _extra_files=found)
        assert found == {"notes/é.txt": "héllo".encode(), "raw": b"\0\xff"}


def extra_files_of(module, **changes):
    archive = zipfile.ZipFile(io.BytesIO(module.save_to_buffer(changes)))
    names = (name for name in archive.namelist() if name.startswith("archive/extra/"))
    return {name.removeprefix("archive/extra/"): archive.read(name) for name in names}


def test_a_loaded_module_keeps_its_extra_files(tmp_path):
    files = {"r_max": b"4.0", "tables/é": b"\0\xff", "empty": b""}
    torch.jit.save(torch.jit.script(Holding(nn.Linear(2, 2))).eval(), tmp_path / "model.pt", files)
    model = relight.load(tmp_path / "model.pt", _extra_files={"r_max": ""})
    (tmp_path / "model.pt").unlink()
    changed = extra_files_of(model, r_max="5.0", empty=None, absent=None, new=b"1")
    assert changed == {"r_max": b"5.0", "tables/é": b"\0\xff", "new": b"1"}
    for derive in (
        copy.copy,
        copy.deepcopy,
        relight.freeze,
        relight.script,
        lambda module: pickle.loads(pickle.dumps(module)),
        lambda module: relight.load(io.BytesIO(module.save_to_buffer())),
    ):
        assert extra_files_of(derive(model)) == extra_files_of(derive(derive(model))) == files
    assert extra_files_of(model.inner) == {}


def test_extra_files_count_towards_the_limit_on_memory():
    data = relight.script(double).save_to_buffer({"large": bytes(8 << 20)})
    with pytest.raises(relight.LimitError):
        relight.load(io.BytesIO(data), limits=relight.Limits(memory=4 << 20))


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((double, io.BytesIO()), TypeError),
        ((relight.script(double), io.StringIO()), TypeError),
        ((relight.script(double), io.BytesIO(), {"a": 1}), TypeError),
        ((relight.script(double), io.BytesIO(), {"../data.pkl": ""}), ValueError),
        ((relight.script(double), io.BytesIO(), {"a\\b": ""}), ValueError),
    ],
)
def test_bad_arguments(arguments, error):
    with pytest.raises(error) as caught:
        relight.save(*arguments)
    assert isinstance(caught.value, relight.Error)


def test_names_and_strings_stay_data():
    odd = 'a")\n  print("x'

    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleDict({odd: nn.ReLU(), "if": nn.Tanh()})

        def forward(self, é: Tensor, torch: int = 1):
            return self.parts[odd](é) + self.parts["if"](é) * torch, odd + "\\\r\0é"

    x = torch.randn(3)
    with pytest.warns(relight.SaveWarning, match="argument `(é|torch)` of `forward` is saved as"):
        theirs, ours = both(relight.script(Odd()))
    same(theirs(x), Odd()(x))
    same(ours(x.numpy()), Odd()(x))


class Lengths(NamedTuple):
    é: int
    è: int


def test_names_that_torchscript_cannot_spell_are_changed_with_a_warning():
    class Inner(nn.Module):
        def forward(self, *, range: int = 1, é: int = 2, è: int = 3):
            return Lengths(range * é, è)

    class Outer(nn.Module):
        __constants__ = ("größe",)

        def __init__(self):
            super().__init__()
            self.inner, self.größe = Inner(), 4

        def forward(self, number: int):
            return self.inner(range=number, è=self.größe)

    with pytest.warns(relight.SaveWarning) as caught:
        modules = both(relight.script(Outer()))
    assert [tuple(each(number=5)) for each in modules] == [(10, 4)] * 2
    for name in ("the field `é`", "the field `è`", "no constant `größe`"):
        assert any(name in str(each.message) for each in caught)


def test_arguments_keep_the_names_of_types_and_defaults_take_their_types():
    def f(
        number: float = 1, str: list[str] | None = None, Tensor: tuple[float, int] = (2, 3)
    ) -> tuple[float, list[str]]:
        return number + Tensor[0], [] if str is None else str

    for module in both(relight.script(f)):
        assert module() == (3.0, [])
        assert module(number=0.5, str=["a"], Tensor=(1.0, 1)) == (1.5, ["a"])


def test_a_parameter_that_is_not_trained_stays_so():
    original = nn.Linear(2, 2)
    original.bias.requires_grad = False
    traced, loaded = relight.trace(original, torch.ones(2)), from_torch(original)
    for model in (relight.script(original), traced, copy.deepcopy(loaded)):
        module = in_torch(model)
        assert (module.weight.requires_grad, module.bias.requires_grad) == (True, False)


class Forking(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 2

    @torch.jit.export
    def __setstate__(self, state: tuple[int, bool]) -> None:
        """With no `__getstate__` beside it, PyTorch never calls this."""
        self.scale, self.training = state

    def scaled(self, x: Tensor) -> Tensor:
        return x * self.scale

    def forward(self, x: Tensor) -> Tensor:
        return torch.jit.wait(torch.jit.fork(self.scaled, x))


class Holding(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


@pytest.mark.parametrize("make", [from_torch, relight.script])
def test_a_frozen_module_that_hands_itself_on(make):
    frozen = relight.freeze(make(Forking().eval()))
    frozen.scale = 3
    for module in (frozen, relight.script(Holding(frozen))):
        assert [each(torch.ones(1)).item() for each in both(module)] == [3, 3]


@torch.jit.interface
class Ranged(nn.Module):
    def forward(self, range: int) -> int:
        pass


def test_an_interface_and_its_class_rename_an_argument_alike():
    class Doubling(nn.Module):
        def forward(self, range: int) -> int:
            return range * 2

    class Calling(nn.Module):
        inner: Ranged

        def __init__(self):
            super().__init__()
            self.inner = Doubling()

        def forward(self, n: int) -> int:
            return self.inner.forward(n)

    frozen = relight.freeze(from_torch(Calling().eval()))
    assert [each(4) for each in both(frozen)] == [8, 8]


def fails(x: Tensor) -> Tensor:
    return x.view(7, 7)


def test_errors_show_the_authors_line():
    line = fails.__code__.co_firstlineno + 1
    theirs, ours = both(relight.script(fails))
    with pytest.raises(RuntimeError, match=rf'test_saving.py", line {line},.*\n.*x.view\(7, 7\)'):
        theirs(torch.ones(2))
    with pytest.raises(relight.ExecutionError, match=f"test_saving.py:{line}"):
        ours(np.ones(2))


def test_code_is_torchscript():
    def f(x: Tensor, n: int = 2, *, flip: bool = False):
        return -x.sum(0) if flip else x * n

    script, x = relight.script(f), torch.randn(2, 2)
    for compiled in (torch.jit.CompilationUnit(script.code).f, in_torch(script)):
        torch.testing.assert_close(compiled(x), f(x))
        torch.testing.assert_close(compiled(x, 3, flip=True), f(x, 3, flip=True))
    assert from_torch(nn.ReLU()).code.startswith("def forward(self")


@pytest.mark.parametrize(
    ("body", "what"),
    [
        ("try:\n  return 1 // n\n except ZeroDivisionError:\n  return 0", "catching an exception"),
        ("return f(n - 1) if n else 0", "recursion"),
        ("return len({n, 1})", "set"),
        ("return {(n, n): 1}", "a dict with keys"),
        ("return {torch.ones(n).device: 1}", "a dict with keys"),
        ("print(n, end='')", "a `print` that does not end"),
        ("try:\n  n //= n\n finally:\n  return n", "catching an exception"),
        ("return str(OrderedDict({n: 1}))", "the text of .* `OrderedDict`"),
        (
            "d = {n: 1}; views = []; views.append(d.keys()); d[0] = 2; return len(views[0])",
            "a view",
        ),
    ],
)
def test_what_has_no_form_is_refused_with_its_line(body, what, tmp_path):
    script = relight.script(
        define(f"def f(n: int):\n {body}", OrderedDict=OrderedDict, torch=torch)["f"]
    )
    with pytest.raises(relight.SaveError, match=f">:6: TorchScript has no form for .?{what}"):
        script.save(tmp_path / "model.pt")
    assert not list(tmp_path.iterdir())


@dataclass
class Shape:
    size: int

    def area(self) -> int:
        return self.size


class Square(Shape):
    def area(self) -> int:
        return super().area() ** 2


def total(*parts: int, start: int = 0) -> int:
    return sum(parts, start)


def wider(n: int) -> list[int]:
    seen = 0

    def count(shape: Shape) -> int:
        nonlocal seen
        seen += 1
        match shape:
            case Square(size=3):
                return -1
            case _:
                return shape.area()

    shapes = [Square(i) if i % 2 else Shape(i) for i in range(n) if i != 4]
    shapes.sort(key=lambda shape: -shape.area())
    n %= 4
    return [*map(count, shapes), total(seen, n, start=10), int(Shape(n) in shapes)]


def test_the_wider_language():
    for module in both(relight.script(wider)):
        assert [module(n) for n in range(8)] == list(map(wider, range(8)))


def test_a_loop_between_the_arguments_of_an_operator():
    def f(text: str):
        return [text.strip(), text.lstrip()]

    assert in_torch(relight.script(f))("  a  ") == f("  a  ")


def test_a_manager_is_left_when_its_block_raises():
    def f(x: Tensor):
        with torch.no_grad():
            return x.view(2)

    module = in_torch(relight.script(f))
    with torch.enable_grad():
        with pytest.raises(RuntimeError, match="invalid for input of size 3"):
            module(torch.ones(3))
        assert torch.is_grad_enabled()


def test_an_unbuffered_file_that_takes_a_part_at_a_time_gets_it_all():
    class Sipping(io.RawIOBase):
        data = b""

        def write(self, data):
            self.data += bytes(data[:100])
            return len(data[:100])

    module, file = relight.script(nn.ReLU()), Sipping()
    module.save(file)
    assert file.data == module.save_to_buffer()
