"""`relight compile`, and its search for the sizes of names."""

from pathlib import Path

import numpy as np
import pytest
from support.command_line import write_function
from support.optional_torch import torch

import relight
from relight.cli.free_sizes import two_choices
from relight.errors import runtime_error

pytest.importorskip("ziglang")

DOUBLE = "def f(x: Tensor) -> Tensor:\n  return x * 2"


def save_stream():
    class Stream(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.total, self.gain, self.head = torch.zeros(0), 2.0, torch.nn.ReLU()

        def forward(self, x, scale: float = 1.0, shift: int = 0):
            print("called")
            self.total = x.clone() if self.total.numel() == 0 else self.total + x
            return self.total * self.gain * scale + shift

        @torch.jit.export
        def forget(self):
            self.total = torch.zeros(0)

    torch.jit.script(Stream()).save("stream.pt")
    return "stream.pt"


def test_a_name_frees_a_size(cli):
    write_function("def f(x: Tensor, y: Tensor, k: float) -> Tensor:\n  return (x + y) * k")
    words = "compile", "f.pt", "randn:Nx3xM", "ones:Nx1x1", "-1.5", "--output", "libf.so"
    lines = cli.out(*words).splitlines()
    assert lines[0].startswith("libf.so: ") and lines[-1] == "also written: libf.h"
    assert lines[1].startswith("  forward(x: float32[?, 3, ?], y: float32[?, 1, 1], k: float) ->")
    library = relight.load_library("libf.so")
    for rows, columns in ((7, 7), (1, 5), (0, 2)):
        x, y = np.ones((rows, 3, columns), "f"), np.ones((rows, 1, 1), "f")
        np.testing.assert_array_equal(library(x, y, 3.0), x * 6, strict=True)
    with pytest.raises(TypeError, match=r"must be float32\[\?, 3, \?\]"):
        library(np.ones((2, 4, 2), "f"), np.ones((2, 1, 1), "f"), 1.0)


def test_several_methods_and_the_options(cli):
    report = cli.json(
        *("compile", save_stream(), "ones:N", "shift=-2", "--also", "forget"),
        *("--also", "head", "zeros:2", "--also", "head", "[1.0, 2.0, 3.0]"),
        *("--settable", "gain", "--bindings", "cmake, pkg-config", "--output", "libs.so"),
        *("--precision", "bfloat16"),
    )
    assert report["files"] == ["libs.so", "libs.h", "sConfig.cmake", "s.pc"]
    assert report["precision"] == "bfloat16"
    assert all(Path(each).is_file() for each in report["files"])
    assert [each.partition(" ->")[0] for each in report["signatures"]] == [
        "forward(x: float32[?], scale: float, shift: int)",
        "forget()",
        "head(input: float32[?])",
    ]
    assert (report["settable"], report["limitations"]) == (["gain: float"], [])
    library, x = relight.load_library("libs.so"), np.ones(5, "f")
    library.gain = 3.0
    assert [library(x)[0], library(x, shift=1)[0]] == [3, 7]
    assert library.head(-x).tolist() == [0] * 5


def test_state_of_a_free_size_needs_its_reset(cli):
    error = cli.error("compile", save_stream(), "ones:N", "--output", "libs.so")
    assert "accepts N=2, and then none of the other sizes tried for N" in error
    assert "the method that resets it" in error


def test_what_was_not_compiled_is_reported_once(cli):
    write_function(
        "def f(n: int, t: Optional[Tensor]) -> int:\n  return n if t is None else t.dim()"
    )
    words = "compile", "f.pt", "1", "None", "--output", "libf.a"
    text = cli.out(*words)
    assert "not compiled: in `forward`, no example has a" in text
    assert Path("libf.a").read_bytes().startswith(b"!<arch>\n")
    assert "it is a static library" in cli.error("inspect", "libf.a")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["zeros:2", "--method", "forwrd"], "did you mean `forward`?"),
        (["zeros:2", "--also", "step"], "has no method `step`"),
        (["zeros:2", "3"], "takes 1 argument"),
        ([], "missing `x`"),
        (["zeros:n"], "is not a tensor"),
        (["zeros:N", "--size", "M=1,2"], "no argument has a size named M"),
        (["zeros:N", "--size", "N=1,2", "--size", "N=3,4"], "gives N twice"),
        (["zeros:2", "--target", "linux-arm64"], "there is no target 'linux-arm64'"),
        (["zeros:2", "--bindings", "rust"], "no bindings named 'rust'"),
        (["zeros:2", "--settable", "gain"], "no attribute `gain`"),
        (["zeros:2", "--output", "libf.txt"], "ends in .so"),
        (["zeros:2", "--output", "nowhere/libf.so"], "no folder nowhere"),
        (["."], "is a folder"),
    ],
)
def test_a_mistake_is_named(cli, words, cause):
    assert cause in cli.error("compile", write_function(DOUBLE), "--output", "libf.so", *words)


@pytest.mark.parametrize("size", ["N", "n=1,2", "N=2,2", "N=1,2,3", "N=-1,2", "N=1.5"])
def test_a_malformed_size_is_wrong_usage(cli, size):
    outcome = cli("compile", "f.pt", "zeros:N", "--size", size, "--output", "libf.so")
    assert outcome.status == 2 and "--size" in outcome.err


def test_only_compile_takes_a_name(cli):
    assert "only `compile` takes N" in cli.error("run", write_function(DOUBLE), "zeros:Nx2")


def test_no_input_is_overwritten(cli):
    write_function(DOUBLE, "f.so")
    assert "overwrite the input" in cli.error("compile", "f.so", "zeros:2", "--output", "./f.so")
    np.save("x.npy", np.zeros(2, "f"))
    Path("libx.so").symlink_to("x.npy")
    assert "overwrite the input" in cli.error("compile", "f.so", "x.npy", "--output", "libx.so")
    write_function(DOUBLE, "g.h")
    assert "in the way" in cli.error("compile", "g.h", "x.npy", "--output", "g.so")


def test_limits(cli):
    write_function("def f(n: int) -> int:\n  while n > 0:\n    n = n % 7 + 1\n  return n")
    words = "compile", "f.pt", "1", "--max-seconds", "0.3", "--output", "libf.so"
    assert "limit of 0.3 seconds" in cli.error(*words)


def checker(accepts):
    def check(*choices):
        if not all(accepts(**each) for each in choices):
            raise runtime_error("wrong sizes")

    return check


@pytest.mark.parametrize(
    ("names", "accepts"),
    [
        ("N", lambda N: True),
        ("N", lambda N: N >= 400),
        ("N", lambda N: N in (512, 1024, 1536)),
        ("N", lambda N: N in (256, 512)),
        ("N", lambda N: N <= 3),
        ("BT", lambda B, T: T >= 8000),
        ("NHW", lambda N, H, W: H % 16 == W % 16 == 0),
        ("NHW", lambda N, H, W: H % 32 == W % 32 == 0 and min(H, W) >= 64),
        ("ABCDEFG", lambda **sizes: True),
    ],
)
def test_the_search_finds_two_choices(names, accepts):
    first, second = two_choices(names, [], checker(accepts))
    assert accepts(**first) and accepts(**second)
    assert len({*first.values(), *second.values()}) == 2 * len(names)


def test_the_search_keeps_the_sizes_given():
    check = checker(lambda H, W, N: H % 7 == W % 9 == 0)
    first, second = two_choices("HWN", [("H", [7, 21]), ("W", [9])], check)
    assert (first["H"], second["H"], first["W"]) == (7, 21, 9)
    assert second["W"] != 9 and first["N"] != second["N"]


def test_a_failed_search_shows_the_error_of_the_model():
    with pytest.raises(relight.Error, match=r"(?s)With N=2: wrong sizes.*--size N="):
        two_choices("N", [], checker(lambda N: False))
    with pytest.raises(relight.Error, match=r"(?s)accepts N=512.*write the number"):
        two_choices("N", [], checker(lambda N: N == 512))
