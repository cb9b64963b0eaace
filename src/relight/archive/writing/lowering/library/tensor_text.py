"""A tensor as eager PyTorch prints it: `tensor/python_text.py`, in a form that can be saved."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.library.primitives import aten
from relight.frontend.python.source.torch_names import TORCH as torch
from relight.tensor.python_text import EDGE, LINE_WIDTH, MOST_ELEMENTS, PREFIX


def _require_plain(tensor: Any) -> None:
    if tensor.is_complex() or tensor.is_quantized or tensor.is_sparse:
        raise NotImplementedError("saved code cannot print a complex, quantized or sparse tensor")


def number_in(tensor: Any) -> Any:
    _require_plain(tensor)
    return tensor.item()


def tensor_text(tensor: Any) -> str:
    _require_plain(tensor)
    is_empty, dtype = tensor.numel() == 0, tensor.dtype
    notes = [] if tensor.device.type == "cpu" else [f"device='{tensor.device}'"]
    if is_empty and tensor.dim() != 1:
        notes.append(f"size={tuple(tensor.shape)}")
    is_default = dtype == torch.get_default_dtype()
    if not is_default and (is_empty or (dtype != torch.int64 and dtype != torch.bool)):
        notes.append(f"dtype={dtype}")
    text = PREFIX + ("[]" if is_empty else _elements(tensor))
    used = aten("len", text) - aten("rfind", text, "\n") + 1
    for note in notes:
        if used + len(note) + 2 > LINE_WIDTH:
            text, used = f"{text},\n{' ' * len(PREFIX)}{note}", len(PREFIX) + len(note)
        else:
            text, used = f"{text}, {note}", used + len(note) + 2
    return text + ")"


def _elements(tensor: Any) -> Any:
    is_cut = [tensor.numel() > MOST_ELEMENTS and size > 2 * EDGE for size in tensor.shape]
    rank = tensor.dim()
    for dim in range(rank):
        if is_cut[dim]:
            tensor = torch.cat([tensor.narrow(dim, 0, EDGE), tensor.narrow(dim, -EDGE, EDGE)], dim)
    texts, width = _texts(tensor.reshape(-1))
    texts = [aten("rjust", text, width) for text in texts]
    # From the last dimension to the first, each run of texts becomes one.
    for dim in range(rank - 1, -1, -1):
        size, indent, is_row = tensor.size(dim), len(PREFIX) + dim, dim == rank - 1
        gap = "," + "\n" * max(1, rank - dim - 1) + " " * (indent + 1)
        count = max(1, (LINE_WIDTH - indent) // (width + 2)) if is_row else 1
        runs, texts = [texts[i : i + size] for i in range(0, len(texts), size)], texts[:0]
        for run in runs:
            if is_cut[dim]:
                run.insert(EDGE, " ..." if is_row else "...")
            lines = [", ".join(run[i : i + count]) for i in range(0, len(run), count)]
            texts.append(f"[{gap.join(lines)}]")
    return texts[0]


def _texts(flat: Any) -> tuple[list[str], int]:
    """The text of each element, and the width that all are padded to."""
    if not flat.is_floating_point():
        is_bool = flat.dtype == torch.bool
        texts = [str(bool(each)) if is_bool else str(aten("Int", each)) for each in flat]
        return texts, max([aten("len", text) for text in texts])
    values = [aten("Float", each) for each in flat]
    telling = [abs(value) for value in values if value and aten("isfinite", value)] or [1.0]
    is_whole, least, most = all(each.is_integer() for each in telling), min(telling), max(telling)
    is_scientific = most / least > 1000 or most > 1e8 or least < 1e-4
    texts, width = [], 1
    for value in values:
        if is_scientific or not is_whole:
            texts.append(f"{value:.4e}" if is_scientific else f"{value:.4f}")
        else:
            texts.append(f"{value:.0f}" + ("." if aten("isfinite", value) else ""))
        if value and aten("isfinite", value):
            width = max(width, aten("len", texts[-1]))
    return texts, width
