"""Fourier transforms, spectrograms and windows against PyTorch, under both engines."""

import functools
import itertools

import numpy as np
import pytest
import torch
from support.against_torch import check_twice
from support.archives.records import rewritten
from support.comparing import assert_same
from support.engines import ENGINES, load, saved
from support.expressions import function_over, split
from support.values import complexes, floats, to_numpy, to_torch

import relight

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

INPUTS = {
    "x": lambda: floats(3, 4, 5),
    "n": lambda: np.arange(6).reshape(2, 3),
    "z": lambda: complexes(3, 4, 5, dtype=np.complex128),
    "wave": lambda: floats(2, 50),
    "w": lambda: np.abs(floats(8)) + 0.5,
    "bins": lambda: complexes(2, 5, 7),
}
EXPRESSIONS = """
aten.fft_fft(n); aten.fft_fftn(z[0, 0, 0]); aten.fft_fftshift(x); aten.fft_ifftshift(z, [-1]); aten.fft_fftfreq(5, 0.1); aten.fft_fftfreq(6); aten.fft_rfftfreq(7, dtype=torch.float64)
aten.fft_fft(x, None, 0).stride(); aten.fft_rfft(x, None, 1).stride(); aten.fft_irfft(z, None, 1).stride(); aten.fft_fft2(z).stride()
torch.hann_window(8); torch.hamming_window(7, False); torch.hamming_window(6, True, 0.6, 0.3); torch.blackman_window(9); torch.bartlett_window(5, False)
torch.kaiser_window(8); torch.kaiser_window(5, False, 3.0, dtype=torch.float64); torch.hann_window(1); torch.bartlett_window(0); torch.hamming_window(4, True, 0.6)
torch.stft(wave, 8, return_complex=True); torch.stft(wave[0], 12, 5, 8, w, return_complex=False); torch.stft(wave * 1j, 8, 3, None, w)
torch.stft(wave, 9, 2, 5, None, True, "constant", True, False, True); torch.stft(wave, 12, 5, 8, w, False, return_complex=True, align_to_window=True)
aten.stft(wave[0], 8, 3, 8, w, True, "reflect", False, None, True); torch.stft(wave, 8, 2, 8, w, return_complex=False).stride()
torch.istft(bins, 8); torch.istft(bins[0], 9, 3, 8, w, normalized=True); torch.istft(bins, 8, 3, 8, w, False, length=40); torch.istft(bins, 8, 2, length=7)
torch.istft(bins, 5, 2); torch.istft(bins, 5, 2, 5, w[:5] * 1j, return_complex=True)
"""


as_function = functools.partial(function_over, INPUTS)


@pytest.mark.parametrize("expression", split(EXPRESSIONS))
def test_operators(expression):
    check_twice(*as_function(expression), native=False)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_transforms(name):
    forms = ("({})", "({}, 7, 1, 'ortho')", "({}, 3, 0, 'forward')", "2({})", "n({})")
    forms += ("n({}, [6, -1])", "n({}, [3, 5], [2, 0], 'ortho')")
    inputs = "x" if name in ("rfft", "ihfft") else "xz"
    calls = (f"aten.fft_{name}{form.format(each)}" for form in forms for each in inputs)
    check_twice(*as_function(", ".join(calls)), native=False, scale=4)


def test_a_spectrogram_is_one_native_call():
    check_twice(*as_function("torch.stft(wave, 8, 3, 8, w, return_complex=True).abs().log()"))


@pytest.mark.parametrize(
    "expression",
    split("""
    aten.fft_rfft(z); aten.fft_fft(x, 0); aten.fft_fft(x, None, -1, 'none'); aten.fft_fftn(x, [2], [0, 1]); aten.fft_fft2(x, None, [0, -3])
    aten.fft_irfft(z[:, :, :1]); aten.fft_fft(x.half()); torch.hann_window(-1); torch.hann_window(4, dtype=torch.int64)
    aten.stft(wave, 64, return_complex=True); aten.stft(wave, 9, 2, 9, w, return_complex=True); torch.istft(bins, 12); torch.istft(bins, 8, 8, 8, w * 0)
    """),
)
def test_what_pytorch_rejects(expression):
    source, make_args = as_function(expression)
    with pytest.raises(RuntimeError):
        torch.jit.CompilationUnit(source.replace("aten.", "torch.ops.aten.") + "\n").f(
            *to_torch(make_args())
        )
    for engine in ENGINES:
        with pytest.raises(relight.ExecutionError):
            load(source, engine)(*make_args())


def old_archive(call):
    """An archive of format 3 whose function of `x` and `w` returns `call`."""
    changes = {
        **dict.fromkeys(["version", ".data/version"], lambda _: b"3\n"),
        "code/__torch__.py": lambda code: code.replace(b"torch.mul(x, w)", call.encode()),
    }
    return rewritten(saved("def f(x, w):\n  return x * w"), changes)


def pairs(function):
    return lambda *args: torch.view_as_real(function(*args))


joined = torch.view_as_complex
stft = pairs(lambda x, w: torch.stft(x, 8, 3, 8, w, center=False, return_complex=True))
OLD_CALLS = {
    "torch.stft(x, 8, 3, 8, w, False, True)": ((2, 50), stft),
    "torch.stft(x, 8, 3, 8, w, False, None, None)": ((2, 50), stft),
    "torch.istft(x, 8, 3, 8, w, True, False, True, None)": ((5, 7, 2), lambda x, w: torch.istft(joined(x), 8, 3, 8, w)),
    "torch.fft(x, 2, False)": ((3, 4, 5, 2), pairs(lambda x, w: torch.fft.fft2(joined(x)))),
    "torch.ifft(x, 1, True)": ((3, 5, 2), pairs(lambda x, w: torch.fft.ifft(joined(x), norm="ortho"))),
    "torch.rfft(x, 2, False, True)": ((3, 4, 5), pairs(lambda x, w: torch.fft.rfft2(x))),
    "torch.rfft(x, 1, False, False)": ((3, 5), pairs(lambda x, w: torch.fft.fft(x))),
    "torch.irfft(x, 1, False, True, [9])": ((3, 5, 2), lambda x, w: torch.fft.irfft(joined(x), 9)),
}  # fmt: skip


@pytest.mark.parametrize(("call", "engine"), list(itertools.product(OLD_CALLS, ENGINES)))
def test_calls_that_pytorch_no_longer_runs(call, engine):
    shape, eager = OLD_CALLS[call]
    module = load(old_archive(call), engine)
    for _ in range(2):
        args = floats(*shape), INPUTS["w"]()
        assert_same(module(*args), to_numpy(eager(*to_torch(args))))
