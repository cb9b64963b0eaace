"""Parses a file of saved code with Python's parser, in pieces if it is long.

That parser cannot be interrupted, and needs several times the memory of the tree that it gives.
So a long file is cut between statements, and each piece's tree is grafted onto the one before.
It also takes only 100 levels of indentation, so deeper blocks are parsed apart, in bands of levels.
"""

from __future__ import annotations

import ast
import bisect
import re
import warnings
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from relight.archive import bounds
from relight.archive.allowance import take
from relight.errors import ArchiveError, raise_if_from_handler
from relight.tensor.budget import spend
from relight.values.garbage import collector_paused
from relight.values.objects import from_bytes

# Measured on the densest code. Ordinary code takes about half.
_TREE_BYTES_PER_TOKEN, _PARSER_BYTES_PER_TOKEN = 400, 1200
_PIECE_TOKENS = 20_000
_BAND_LEVELS = 80
# Each ends exactly where it does for Python, or there could be code inside what is taken for one.
_STRING_OR_COMMENT = "|".join(
    [
        *(rf"{q}{q}{q}(?:[^{q}\\]|\\.|{q}(?!{q}{q}))*+(?:{q}{q}{q})?" for q in "\"'"),
        *(rf"{q}(?:[^{q}\\\r\n]|\\\r\n|\\.)*+{q}?" for q in "\"'"),
        r"#[^\r\n]*",
    ]
)
# The keywords of Python that TorchScript takes for ordinary names; `import`; an f-string's prefix.
_TO_RESPELL = re.compile(
    _STRING_OR_COMMENT + r"|\b(?:(async|await|except|finally|from|lambda|nonlocal|try|yield)\b"
    r"""|(import)\b|((?i:[ft]r?|r[ft]))(?=["']))""",
    re.DOTALL,
)
_OCTAL_BYTES = re.compile(r"\\\\|(?:\\[23][0-7]{2})++")
_FULLWIDTH = ord("\N{FULLWIDTH LATIN SMALL LETTER A}") - ord("a")
# Each byte as `w` in a word, a space, or `.` for a token of its own.
_KINDS = bytes(
    ord("w" if c.isalnum() or c == "_" or c > "\x7f" else " " if c == " " else ".")
    for c in map(chr, range(256))
)


class _Piece(NamedTuple):
    lines: slice
    tokens: int
    # The indentation of each `class` and `def` that it starts inside.
    indents: list[int]
    # For each line, how many whole bands of levels lie around its statement.
    bands: list[int]


def check_length(files: Collection[bytes]) -> None:
    """Before any is parsed. No token is shorter than a byte."""
    if sum(map(len, files)) > bounds.CODE_TOKENS:
        strings = re.compile(_STRING_OR_COMMENT.encode(), re.DOTALL)
        count = 0
        for data in files:
            # Taking a string out costs as much as many tokens do.
            count += (data.count(b'"') + data.count(b"'") + data.count(b"#")) // 2
            if count <= bounds.CODE_TOKENS:
                count += _count_tokens(strings.sub(b" ", data))
            bounds.check(count, bounds.CODE_TOKENS, "the number of tokens in its code")


def _count_tokens(code: bytes) -> int:
    kinds = code.translate(_KINDS)
    return kinds.count(b".") + kinds.count(b".w") + kinds.count(b" w") + kinds.startswith(b"w")


@collector_paused(then_collect=False)
def parse(record: str, text: str) -> ast.Module:
    tokens = _count_tokens(text.encode())
    if tokens <= _PIECE_TOKENS and f"\n{' ' * _BAND_LEVELS}" not in text:
        return _parse_piece(record, text, tokens)
    lines, module = text.split("\n"), ast.Module([], [])
    for piece in _pieces(text):
        # Blank lines keep the numbers of the others, and `if`s stand for what encloses them.
        heads = [f"{' ' * indent}if 1:" for indent in piece.indents]
        blanks = "\n" * (piece.lines.start - len(heads))
        shallow, *deeper = _in_bands(lines[piece.lines], piece.bands)
        tree = _parse_piece(record, blanks + "\n".join([*heads, *shallow, ""]), piece.tokens)
        outer = tree
        for band in deeper:
            inner = _parse_piece(record, "\n".join([*band, ""]), 0)
            _fill_blocks(outer, ast.increment_lineno(inner, piece.lines.start))
            outer = inner
        _graft(module, tree, len(heads))
    return module


def _pieces(text: str) -> Iterator[_Piece]:
    outline = re.sub(_STRING_OR_COMMENT, _emptied, text, flags=re.DOTALL).encode().split(b"\n")
    start = tokens = brackets = 0
    indents: list[int] = []
    # The indentation of each statement that is still open, and whether only definitions lead to it.
    blocks: list[tuple[int, bool]] = []
    bands: list[int] = []
    is_continued = False
    for number, line in enumerate(outline):
        spend(0)
        if not (brackets or is_continued) and (code := line.strip()):
            indent, depth = len(line) - len(line.lstrip()), len(blocks)
            while blocks and blocks[-1][0] >= indent:
                blocks.pop()
            is_outermost = not blocks or blocks[-1][1]
            may_cut = is_outermost and len(blocks) < depth and not code.startswith(b"el")
            if may_cut and tokens > _PIECE_TOKENS:
                yield _Piece(slice(start, number), tokens, indents, bands)
                start, tokens, indents, bands = number, 0, [indent for indent, _ in blocks], []
            bounds.check(len(blocks), bounds.BLOCK_NESTING, "the nesting of its code")
            blocks.append((indent, is_outermost and code.startswith((b"class ", b"def "))))
        bands.append(max(len(blocks) - 1, 0) // _BAND_LEVELS)
        brackets += len(line.translate(None, b")]}")) - len(line.translate(None, b"([{"))
        is_continued = line.endswith((b"\\", b"\\\r"))
        tokens += _count_tokens(line) + 1
        bounds.check(tokens, bounds.STATEMENT_TOKENS, "the number of tokens in one statement")
    yield _Piece(slice(start, None), tokens, indents, bands)


def _emptied(found: re.Match[str]) -> str:
    """One token, with the string's lines in brackets so that none starts a statement."""
    spend(0)
    lines = "\n" * found[0].count("\n")
    return f"({lines})" if lines else "" if found[0][0] == "#" else "$"


def _in_bands(lines: list[str], bands: list[int]) -> list[list[str]]:
    """Each line goes to its band's text, and is blank in the others.

    A block that starts a band stands under an `if` there, and as a `pass` in the band around it.
    """
    take(0, briefly=8 * len(lines) * (count := max(bands) + 1))
    texts, margins = [[""] * len(lines) for _ in range(count)], list[str]()
    for number, (line, band) in enumerate(zip([*lines, ""], [*bands, 0])):
        if band > len(margins):
            texts[band][number - 1] = "if 1:"
            margins.append(line[: len(line) - len(line.lstrip())])
        while band < len(margins):
            # On the block's last line, so that what encloses it ends where it did.
            texts[len(margins) - 1][number - 1] = f"{margins[-1]}pass"
            margins.pop()
        if line:
            texts[band][number] = line
    return texts


def _fill_blocks(outer: ast.Module, inner: ast.Module) -> None:
    """Puts each block of a band in the place of its `pass`, the first after the block's start."""
    bodies = (getattr(node, part, None) for node in ast.walk(outer) for part in ("body", "orelse"))
    gaps = [
        body for body in bodies if isinstance(body, list) and body and type(body[0]) is ast.Pass
    ]
    gaps.sort(key=lambda body: body[0].lineno)
    for block in inner.body:
        found = bisect.bisect(gaps, block.lineno, key=lambda body: body[0].lineno)
        if not (isinstance(block, ast.If) and found < len(gaps) and len(gaps[found]) == 1):
            raise ArchiveError(f"its code does not parse: unexpected indent (line {block.lineno})")
        gaps[found][:] = block.body


def _graft(tree: Any, piece: Any, depth: int) -> None:
    if depth:
        last, first = tree.body[-1], piece.body.pop(0)
        if not isinstance(last, (ast.ClassDef, ast.FunctionDef)):
            raise ArchiveError(f"its code does not parse: unexpected indent (line {last.lineno})")
        _graft(last, first, depth - 1)
        last.end_lineno, last.end_col_offset = first.end_lineno, first.end_col_offset
    tree.body += piece.body


def _parse_piece(record: str, code: str, tokens: int) -> ast.Module:
    take(tokens * _TREE_BYTES_PER_TOKEN, briefly=tokens * _PARSER_BYTES_PER_TOKEN + 8 * len(code))
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(_TO_RESPELL.sub(_as_python, code), record)
    except (SyntaxError, ValueError, MemoryError, RecursionError) as fault:
        raise_if_from_handler(fault)
        raise ArchiveError(f"its code does not parse: {fault}") from None


def _as_python(found: re.Match[str]) -> str:
    """Respells what Python would read otherwise than TorchScript does."""
    keyword, is_import, prefix = found.groups()
    if keyword:
        # Python looks for keywords before it normalises a name, so this is the same name.
        return chr(ord(keyword[0]) + _FULLWIDTH) + keyword[1:]
    # Python takes quadratic time over both. Old archives have imports, which mean nothing.
    if prefix:
        raise SyntaxError("TorchScript has no f-strings")
    return "assert" if is_import else _OCTAL_BYTES.sub(_decode_octal, found[0])


def _decode_octal(found: re.Match[str]) -> str:
    """Octal escapes are bytes of UTF-8, where Python would take each for a character."""
    spend(0)
    if found[0] == "\\\\":
        return found[0]
    escapes = found[0].encode().decode("unicode_escape")
    return from_bytes(escapes.encode("latin-1")).encode("unicode_escape").decode()
