"""Fourier transforms in plans: of any length, fixed or changing, alone or side by side."""

import io

import numpy as np
import pytest
import torch
from support.against_torch import check, check_twice, torch_call
from support.comparing import assert_same
from support.engines import load, no_fallback, poisoned_memory, saved
from support.targets import CPUS, FOREIGN_TARGETS, object_code, use_cpu
from support.values import floats

import relight

EVERY_KIND = """def f(x, pairs):
    z = torch.view_as_complex(pairs)
    spectra = [torch.fft.rfft(x), torch.fft.fft(z), torch.fft.ifft(z * z)]
    half = z[..., : x.size(-1) // 2 + 1]
    return [torch.view_as_real(each) for each in spectra] + [torch.fft.irfft(half, x.size(-1))]
"""
# Each radix, the largest prime with a pass of its own, and larger ones, also within an even length.
LENGTHS = [1, 2, 15, 47, 53, 106, 400, 1024]


def assert_close(actual, expected):
    """The error of a transform goes with the size of its whole result."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        limit = 12 * np.finfo(theirs.dtype).eps * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit)


def exactly(x, pairs):
    z, length = pairs.astype(float).view(complex)[..., 0], x.shape[-1]
    spectra = [np.fft.rfft(x.astype(float)), np.fft.fft(z), np.fft.ifft(z * z)]
    results = [np.stack([each.real, each.imag], -1) for each in spectra]
    results.append(np.fft.irfft(z[..., : length // 2 + 1], length))
    return [each.astype(x.dtype) for each in results]


def check_shape(module, *shape, dtype=np.float32):
    args = floats(*shape, dtype=dtype), floats(*shape, 2, dtype=dtype)
    with no_fallback(), poisoned_memory():
        assert_close(module(*args), exactly(*args))


def test_fixed_lengths():
    archive = saved(EVERY_KIND)
    assert load(archive).explain(floats(3, 8), floats(3, 8, 2)).fallbacks == ()
    for length in LENGTHS:
        check_shape(load(archive), 17, length)


@pytest.mark.parametrize(("cpu", "dtype"), [(CPUS[-2], np.float64), (CPUS[-1], np.float32)])
def test_one_plan_serves_every_length_and_batch(monkeypatch, cpu, dtype):
    use_cpu(monkeypatch, cpu)
    module = load(EVERY_KIND)
    for number, length in enumerate([20, 21, *range(1, 130), 400, 1009, 2018, 4100, 8192]):
        check_shape(module, 1 + (number + 1) * 7 % 33, length, dtype=dtype)
    assert module.forward._dispatcher.family.plans_made == 2


@pytest.mark.parametrize("length", [4099, 44100])
def test_a_long_signal_alone(length):
    check_shape(load(EVERY_KIND), length)


def test_threads_share_the_lines():
    before = relight.get_num_threads()
    relight.set_num_threads(3)
    try:
        check_shape(load(EVERY_KIND), 1000, 256)
    finally:
        relight.set_num_threads(before)


def test_a_line_is_not_disturbed_by_its_neighbours():
    x = floats(6, 64)
    x[1, 3], x[2, 9], x[4] = np.nan, np.inf, x[4] * 1e30
    result = load("def f(x):\n  return torch.fft.rfft(x).abs()")(x)
    assert np.isnan(result[1]).all() and not np.isfinite(result[2]).any()
    assert_close(result[[0, 3, 4, 5]], np.abs(np.fft.rfft(x[[0, 3, 4, 5]])).astype("f"))


def test_several_dimensions_norms_and_strides():
    source = """def f(x):
        plane = torch.fft.rfft2(x, norm="ortho")
        cube = torch.fft.ifftn(torch.fft.fftn(x[:, ::2].transpose(0, 2)) * 2)
        cut = torch.fft.hfft(torch.fft.ihfft(x, 9, 1), 14, 1, "forward")
        spread = torch.fft.fft(x[:1, :, :1].expand(3, -1, 4), dim=1)
        return torch.fft.irfft2(plane * plane), cube.real, cut, spread.imag
    """
    check_twice(source, lambda: (floats(3, 10, 12),), scale=4)


SPECTRAL_MASK = """def f(x, window):
    z = torch.stft(x, 64, 16, window=window, return_complex=True)
    masked = torch.polar(z.abs().tanh(), z.angle() * 2) * z / (z.conj() * z + 1)
    return torch.istft(masked, 64, 16, window=window, length=x.size(-1))
"""


def test_a_spectrogram_and_its_inverse_do_not_pin_the_length():
    archive, window = saved(SPECTRAL_MASK), torch.hann_window(64).numpy()
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    for length in (300, 411, 512, 33, 1000, 129):
        args = floats(2, length), window
        with no_fallback():
            assert_same(ours(*args), torch_call(theirs, args)[0])
    assert ours.explain(*args).fallbacks == ()
    assert ours.forward._dispatcher.family.plans_made == 2


def test_transforms_in_a_rolled_loop():
    source = """def f(x, state):
        for t in range(20):
            state = torch.fft.irfft(torch.fft.rfft(state + x[t]).real.tanh() * 0.1 + 1)
        return state
    """
    check(source, (floats(20, 3, 10), floats(3, 10)))


def test_modulus_and_angle_are_within_four_units_in_the_last_place():
    odd = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 3e38, -1e-44, 1e-30], np.float32)
    grid = np.stack(np.meshgrid(odd, odd)).reshape(2, -1)
    a, b = np.concatenate([grid, floats(2, 20000)], 1)
    module = load("def f(a, b):\n  z = torch.complex(a, b)\n  return z.abs(), z.angle()")
    with no_fallback(), np.errstate(all="ignore"):
        wide = a.astype(float), b.astype(float)
        for ours, exact in zip(module(a, b), (np.hypot(*wide), np.arctan2(*wide[::-1]))):
            rounded, is_number = exact.astype("f"), ~np.isnan(exact)
            assert np.array_equal(np.isnan(ours), ~is_number)
            assert np.array_equal(np.signbit(ours[is_number]), np.signbit(rounded[is_number]))
            np.testing.assert_array_max_ulp(ours[is_number], rounded[is_number], 4)


@pytest.mark.parametrize("target", FOREIGN_TARGETS[:1])
def test_the_kernel_compiles_for_other_processors(monkeypatch, target):
    module = load("def f(x):\n  return torch.fft.rfft(x).abs()")
    assert b"fourier" in object_code(monkeypatch, target, module, floats(5, 12))


def test_pairs_are_taken_apart_and_put_together_by_the_vector():
    source = """def f(planes, pairs):
        joined = planes.permute(1, 2, 0)
        return [joined.contiguous(), pairs * pairs[:, :, :1] + joined[0], pairs < joined,
            pairs[:, 1:, 1] - pairs[:, :-1, 0], pairs[:, :, 1].exp().sum(1), pairs.double()[:, :, 0] * 2]
    """
    with poisoned_memory():
        check(source, *[(floats(2, 3, n), floats(3, n, 2)) for n in (32, 77, 64, 1, 0, 17)])
