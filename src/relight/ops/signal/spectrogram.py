"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from relight.errors import runtime_error, unsupported
from relight.ops.pointwise import arithmetic
from relight.ops.registry.table import operator
from relight.ops.signal import fourier
from relight.ops.support import require_rank, require_shape
from relight.ops.tensors.padding import pad
from relight.tensor import parts, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.tensor.primitive import Form, read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full, write
from relight.tensor.primitives.reductions import total
from relight.tensor.sizes import is_zero, least

_FRAMING = "Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None"
_FLAGS = "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? align_to_window=None"
_LEAST_ENVELOPE = 1e-11


def _padded(signal: Tensor, before: int, after: int, mode: str = "constant") -> Tensor:
    return signal if is_zero(before) and is_zero(after) else pad(signal, [before, after], mode)


def _framing(
    name: str, n_fft: int, hop: int | None, width: int | None, window: Tensor | None, dtype: DType
) -> tuple[int, int, Tensor]:
    """The hop, the window's own length, and the window centred in a frame."""
    hop, width = n_fft // 4 if hop is None else hop, n_fft if width is None else width
    if hop <= 0 or not 0 < width <= n_fft:
        raise runtime_error(
            f"{name} needs 0 < hop_length and 0 < win_length <= n_fft, "
            f"but they are {hop}, {width} and {n_fft}"
        )
    require_shape(name, "window", window, (width,))
    before = (n_fft - width) // 2
    window = window or full(Form(dtype.real, (width,)), 1.0)
    return hop, width, _padded(window, before, n_fft - width - before)


@operator(f"aten::stft({_FRAMING}, {_FLAGS}) -> Tensor")
def stft(
    self: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
    mode: str = "constant",
) -> Tensor:
    """Without `return_complex`, a real signal gives real pairs, as it did before PyTorch 2."""
    require_rank("stft", "self", self, 1, 2)
    if not self.dtype.is_inexact or n_fft > self.sizes[-1]:
        raise runtime_error(f"stft cannot take frames of {n_fft} from a {self} signal")
    hop, width, window = _framing("stft", n_fft, hop_length, win_length, window, self.dtype)
    count = 1 + (self.sizes[-1] - (width if align_to_window else n_fft)) // hop
    if align_to_window:
        margin = (n_fft - width) // 2
        self = views.select(_padded(views.unsqueeze(self, 0), margin, margin, mode), 0, 0)
        if (count - 1) * hop + n_fft > self.sizes[-1]:
            raise unsupported("`align_to_window` where the last frame passes the padded signal")
    *outer, step = self.strides
    frames = self.view((*self.sizes[:-1], count, n_fft), (*outer, step * hop, step))
    frames = arithmetic.mul(frames, window)
    is_complex = frames.dtype.is_complex
    is_half = not is_complex if onesided is None else onesided
    transform = fourier.from_real if is_half else fourier.complex_transform
    spectra = transform(frames, None, [-1], "ortho" if normalized else None)
    spectra = views.transpose(spectra, -1, -2)
    is_wanted = is_complex if return_complex is None else return_complex
    return spectra if is_wanted else parts.as_pairs(spectra)


@operator(
    f'aten::stft.center({_FRAMING}, bool center=True, str pad_mode="reflect", {_FLAGS}) -> Tensor'
)
def centered_stft(
    self: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
    center: bool,
    mode: str,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Tensor:
    if center:
        if align_to_window is not None:
            raise runtime_error("stft takes `align_to_window` only without `center`")
        self = views.select(_padded(views.unsqueeze(self, 0), n_fft // 2, n_fft // 2, mode), 0, 0)
    flags = (normalized, onesided, return_complex, align_to_window)
    return stft(self, n_fft, hop_length, win_length, window, *flags, mode)


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    """Lays `[..., count, length]` frames out `hop` apart, and sums them."""
    *batch, count, length = frames.sizes
    pieces = -(length // -hop)
    split = views.reshape(_padded(frames, 0, pieces * hop - length), (*batch, count, pieces, hop))
    # Row `k` holds piece `k` of every frame, and starts `k` hops late.
    rows = full(Form(frames.dtype, (*batch, pieces, (count + pieces - 1) * hop)), 0.0)
    write(rows.view(split.sizes, (*rows.strides[:-2], hop, rows.strides[-2] + hop, 1)), split)
    summed = views.select(total(rows, (len(batch),)), len(batch), 0)
    return views.narrow(summed, len(batch), 0, length + hop * (count - 1))


@operator(
    f"aten::istft({_FRAMING}, bool center=True, bool normalized=False, bool? onesided=None, int? length=None, bool return_complex=False) -> Tensor"
)
def istft(
    self: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: int | None,
    return_complex: bool,
) -> Tensor:
    """Also takes real pairs, as it did before PyTorch 2."""
    if self.dtype.is_floating:
        self = parts.from_pairs(views.contiguous(self))
    require_rank("istft", "self", self, 2, 3)
    hop, width, window = _framing("istft", n_fft, hop_length, win_length, window, self.dtype)
    bins, count = self.sizes[-2:]
    is_half = bins != n_fft if onesided is None else onesided
    if not (self.dtype.is_complex and self.numel) or bins != (n_fft // 2 + 1 if is_half else n_fft):
        raise runtime_error(f"istft: {self} is not a spectrogram of frames of {n_fft}")
    if hop > width:
        raise runtime_error(f"istft needs hop_length <= win_length, but {hop} > {width}")
    if is_half if return_complex else window.dtype.is_complex:
        raise runtime_error(
            "istft: a one-sided spectrogram gives a real signal, and a complex window a complex one"
        )
    transform = fourier.complex_transform if return_complex else fourier.to_real
    norm = "ortho" if normalized else None
    frames = transform(views.transpose(self, -1, -2), [n_fft], [-1], norm, is_inverse=True)
    signal = _overlap_add(arithmetic.mul(frames, window), hop)
    envelope = _overlap_add(views.broadcast(p.multiply(window, window), (count, n_fft)), hop)
    start, covered = n_fft // 2 if center else 0, signal.sizes[-1]
    length = covered - 2 * start if length is None else length
    kept = least(length, covered - start)
    if kept <= 0:
        raise runtime_error(f"istft cannot give a signal of length {length}")
    signal, envelope = (views.narrow(t, t.ndim - 1, start, kept) for t in (signal, envelope))
    if read(total(p.less(parts.magnitude(envelope), _LEAST_ENVELOPE), (0,))).item():
        raise runtime_error("istft: the overlapped windows sum to zero somewhere")
    return _padded(arithmetic.true_divide(signal, envelope), 0, length - kept)
