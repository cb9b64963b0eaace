"""A call has the default dtype of its caller's PyTorch, also in code compiled under another."""

import io

import pytest
import torch

import relight

ENGINES = ("python", "native")
DEFAULTS = (torch.float32, torch.float64, torch.float32)


@pytest.fixture(autouse=True)
def restored_default():
    yield
    torch.set_default_dtype(torch.float32)


def creates(n: torch.Tensor, rate: float):
    return (
        torch.zeros(3),
        torch.ones(2) / 3,
        torch.full([2], 0.1),
        torch.full([2], 1),
        torch.eye(2),
        torch.tensor(rate),
        torch.tensor([0.1, rate]),
        torch.tensor(rate, dtype=torch.float32),
        torch.arange(0.0, 1.0, 0.1),
        torch.linspace(0, 1, 4),
        torch.logspace(0, 1, 4),
        torch.hann_window(4),
        torch.fft.fftfreq(4),
        torch.scalar_tensor(0.1),
        torch.randn(2) * 0,
        torch.rand(2) * 0,
    )


def promotes(n: torch.Tensor, rate: float):
    return (
        n / 3,
        n * 0.1,
        n + rate,
        n.float() * rate,
        n**0.5,
        n.sqrt(),
        n.sigmoid(),
        n.logsumexp(0),
        n.clamp(max=1.1),
        torch.where(n > 1, 0.1, rate),
        torch.atan2(n, n),
        torch.fft.fft(n),
        n * 0.1j,
        n + (1 << 24) > float(1 << 24),
    )


def asks(n: torch.Tensor, rate: float):
    return (
        n.to(torch.get_default_dtype()),
        n.double() * torch.finfo().eps,
        torch.tensor([]),
        torch.tensor([n[0], rate]),
        torch.tensor(rate, dtype=torch.float64),
    )


def loops(n: torch.Tensor, rate: float):
    total = 0.0
    for step in range(200):
        total += float(n[step % 3] / 7) + float(torch.tensor(rate))
    return (torch.tensor([total], dtype=torch.float32), torch.tensor(int(total * 1e9)))


def archived(function, engine):
    return relight.load(io.BytesIO(torch.jit.script(function).save_to_buffer()), engine=engine)


def check(compiled, function, calls=3):
    args = torch.tensor([1, 2, 3]), 0.3
    for default in DEFAULTS:
        torch.set_default_dtype(default)
        expected = function(*args)
        tolerance = 4 * torch.finfo(default).eps
        for _ in range(calls):
            found = compiled(*args)
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("function", [creates, promotes, asks, loops])
def test_scripts(function, engine):
    check(relight.script(function, engine=engine), function)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("function", [creates, promotes, loops])
def test_archives(function, engine):
    check(archived(function, engine), function)


def scales(n: torch.Tensor, rate: float):
    thirds = n / 3
    thirds += n * rate
    return thirds, torch.ones(2) / 3


@pytest.mark.parametrize("engine", ENGINES)
def test_hot_code(engine):
    check(archived(scales, engine), scales, calls=150)


def test_a_frozen_module():
    check(relight.freeze(archived(scales, "python").eval()), scales)


@pytest.mark.filterwarnings("ignore:Creating a tensor from an empty")
def test_a_saved_script_in_pytorch():
    data = relight.script(saved).save_to_buffer()
    # Loaded for each call, since PyTorch folds constants at the first.
    check(lambda *args: torch.jit.load(io.BytesIO(data))(*args), saved, calls=1)


def saved(n: torch.Tensor, rate: float):
    none = [i for i in range(int(rate))]  # noqa: C416
    return n.to(torch.get_default_dtype()), torch.tensor(none), torch.tensor([rate])


def test_text_leaves_out_the_default_dtype():
    def text(x: torch.Tensor) -> str:
        return str(x)

    compiled = relight.script(text)
    for default in DEFAULTS:
        torch.set_default_dtype(default)
        for dtype in (torch.float32, torch.float64, torch.complex128, torch.int64):
            for x in (torch.ones(2, dtype=dtype), torch.ones(0, dtype=dtype)):
                assert compiled(x) == str(x)
