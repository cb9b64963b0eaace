"""TorchScript's strings, which are UTF-8 bytes, and its ways of showing values."""

from __future__ import annotations

import enum
import itertools
import math
import re
import typing

import torch


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _characters(text: str) -> list[str]:
    return [_text(bytes([byte])) for byte in _bytes(text)]


def _chr(code: int) -> str:
    if not 0 <= code < 0x10FFFF:
        raise ValueError(f"chr() cannot take {code}")
    return _text(bytes([code % 256]))


# PyTorch lists U+0085, U+2028 and U+2029 among these, and then matches byte by byte.
_LINE_ENDS = rb"\n\r\v\f\x1c\x1d\x1e\x85\xe2\x80\xa8\xa9"


def _split(text: str, separator: str | None, most: int) -> list[str]:
    if separator is None:
        return list(map(_text, re.findall(rb"[^ \t%b]+" % _LINE_ENDS, _bytes(text))))
    return list(map(_text, _bytes(text).split(_bytes(separator), most)))


def _split_lines(text: str, keeps_ends: bool) -> list[str]:
    """An end that is kept is an item of its own."""
    *parts, last = map(_text, re.split(rb"([%b])" % _LINE_ENDS, _bytes(text)))
    lines = parts if keeps_ends else parts[::2]
    return [*lines, last] if last else lines


def _nonzero(value: typing.Any) -> typing.Any:
    if not value:
        raise ValueError(f"TorchScript's operator may hang or crash on {value!r}")
    return value


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def _str(value: typing.Any) -> str:
    match value:
        case float() if math.isnan(value):
            return "-nan" if math.copysign(1, value) < 0 else "nan"
        case float():
            is_whole = value.is_integer() and -(2**63) <= value < 2**63
            return f"{int(value)}." if is_whole else f"{value:.17g}"
        case complex():
            return f"{_str(value.real)}{'+' if value.imag >= 0 else '-'}{_str(abs(value.imag))}j"
        case torch.Tensor():
            return _tensor_text(value)
        case tuple():
            return f"({', '.join(map(_str, value))}{',' if len(value) == 1 else ''})"
        case list():
            return f"[{', '.join(map(_str, value))}]"
        case dict():
            return "{" + ", ".join(f"{_str(k)}: {_str(v)}" for k, v in value.items()) + "}"
        case enum.Enum():
            return f"Enum<{type(value).__name__}.{value.name}>"
    return str(value)


def _tensor_text(tensor: torch.Tensor) -> str:
    """libtorch's format, uneven indentation and all."""
    kind = tensor.cpu().type().removeprefix("torch.").removesuffix("Tensor")
    footer = f"[ {tensor.device.type.upper()}{kind}Type{{{','.join(map(str, tensor.shape))}}} ]"
    values = tensor.detach().real.cpu().double()
    if not values.dim():
        return f"{str(values.item()).removesuffix('.0')}\n{footer}"
    if not values.numel():
        return footer
    if values.dim() <= 2:
        return _matrix_text(values, "") + footer
    pages = [
        f"({''.join(f'{i + 1},' for i in page)}.,.) = \n{_matrix_text(values[page], ' ')}"
        for page in itertools.product(*map(range, values.shape[:-2]))
    ]
    return "\n".join(pages) + footer


def _matrix_text(values: torch.Tensor, indent: str) -> str:
    sizes = values[values.isfinite()].abs().tolist() or [1.0]
    least, most = (math.floor(math.log10(x)) + 1 if x else 1 for x in (min(sizes), max(sizes)))
    scale, width, style = 1.0, max(most + 6, 7), ".4f"
    if all(size.is_integer() for size in sizes):
        width, style = (11, ".4e") if most > 9 else (most + 1, "g")
    elif most - least > 4:
        width, style = 11 + (max(abs(most), abs(least)) > 99), ".4e"
    elif not 0 <= most <= 5:
        scale, width = 10.0 ** (most - 1), 7
    heading = f"{str(scale).removesuffix('.0')} *\n{indent}" if scale != 1 else ""
    between_rows = f"\n{indent} " if heading else f"\n{indent}"
    if values.dim() == 1:
        return heading + "".join(f"{x:{width}{style}}\n" for x in (values / scale).tolist())
    blocks, first = [], 1
    for block in (values / scale).split((80 - len(indent)) // (width + 1), dim=1):
        last = first + block.shape[1] - 1
        title = f"Columns {first} to {last}{indent}" if block.shape != values.shape else ""
        rows = [" ".join(f"{x:{width}{style}}" for x in row) for row in block.tolist()]
        blocks.append(title + heading + between_rows.join(rows) + "\n")
        first = last + 1
    return "\n".join(blocks)


def _print(*values: typing.Any) -> None:
    print(_printable(" ".join(map(_str, values))))


def _format(template: str, *values: typing.Any) -> str:
    """Fills each `{}`. Any other braces are text."""
    first, *rest = template.split("{}")
    if len(values) < len(rest):
        raise RuntimeError(f"too few arguments for the format {template!r}")
    return _text(_bytes(first + "".join(_str(value) + text for value, text in zip(values, rest))))


def _percent(template: str, *values: typing.Any) -> str:
    """The `%` operator, which has no flags, widths or precisions."""
    pending = list(values[0] if len(values) == 1 and isinstance(values[0], tuple) else values)
    letters = re.findall("(?s)%(.?)", template)
    if not set(letters) <= set("%cdeEfFis"):
        raise ValueError(f"{template!r} is not a format that TorchScript has")
    if len(letters) - letters.count("%") != len(pending):
        raise TypeError(f"the format {template!r} does not take {len(pending)} arguments")

    def field(found: re.Match[str]) -> str:
        if (letter := found[1]) in "%s":
            return "%" if letter == "%" else _str(pending.pop(0))
        value = pending.pop(0)
        if letter == "c" and isinstance(value, str) and len(_bytes(value)) == 1:
            return value
        if type(value) not in ((int,) if letter == "c" else (int, float)):
            raise TypeError(f"%{letter} cannot show {value!r}")
        if letter == "c":
            return _text(bytes([value % 256]))
        if letter in "di":
            return str(int(value) if isinstance(value, int) or abs(value) < 2**31 else -(2**31))
        single = torch.tensor(value, dtype=torch.float64, device="cpu").float().item()
        text = _str(value) if math.isnan(value) else f"{single:.6{letter.lower()}}"
        return text.upper() if letter == "E" else text

    return _text(_bytes(re.sub("(?s)%(.)", field, template)))
