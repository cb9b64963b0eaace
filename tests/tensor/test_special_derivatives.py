"""Derivatives through special functions, complex tensors and Fourier transforms."""

import pytest
from support.derivatives import check_derivatives, fractions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPECIAL = "erfcx ndtri ndtr log_ndtr i0e i1 i1e entr"
BODIES = [
    "torch.stack([x.exp2(), x.erfc(), x.lgamma(), x.digamma(), x.erfinv(), x.i0(), x.sinc()])",
    f"torch.stack([{', '.join(f'aten.special_{name}(x)' for name in SPECIAL.split())}])",
    "x.logit(0.3) + x.copysign(y - 0.5) + x.hypot(y) + x.logaddexp(y) + x.logaddexp2(x) + x.fmax(y)",
    "(x - x.detach()).xlogy(y) + aten.special_xlog1py(x, y) + torch.polygamma(2, x + 1) + x.ldexp(y)",
    "y.detach().igamma(x) + 2 * x.detach().igammac(y) + aten.special_zeta(2.5, x + 1)",
    "z = torch.complex(x, y); torch.view_as_real(z * z.conj_physical().flip([0]) / (z + 2j) - z.exp())",
    "z = torch.polar(x, y); z.abs() * z.angle() + (z.conj() * (x * 1j).exp()).sum(0).imag + z.sgn().real",
    "z = torch.view_as_complex(x.view(3, 2, 2) * y[0]); torch.view_as_real(z.t()[[1, 1, 0]] @ z)",
    "z = torch.zeros(3, 4, dtype=torch.complex128); z[1:] = x[:2] * 1j; z.real.add_(y); z.mul_(z + 1); z.abs()",
    "torch.view_as_real(aten.fft_fft2(x * y) + aten.fft_ifft(torch.complex(x, y), None, 0))",
    "aten.fft_irfftn(aten.fft_rfftn(x) * aten.fft_rfft(y, 5), [3, 5]).sum(1) + aten.fft_hfft(x).sum(1)",
    "aten.fft_irfft(torch.complex(x, y)) + aten.fft_ihfft(x * y, 11).imag",
    "torch.istft(torch.stft(x.flatten(), 4, 2, 4, y, return_complex=True) * y[0], 4, 2)",
]


@pytest.mark.parametrize("body", BODIES)
def test_first_and_second_derivatives(body):
    check_derivatives(body, fractions(3, 4), fractions(4))
