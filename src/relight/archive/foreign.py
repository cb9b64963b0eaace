"""Says what a file is, when it is not an archive, and what to do with it."""

from __future__ import annotations

import enum
import re
from collections.abc import Collection

# How much of a file `describe_file` wants.
START = 1024

_CHECKPOINT = (
    "it is a `torch.save` checkpoint, which holds no code, so load it into its model in PyTorch "
    "and save that with `torch.jit.save`"
)

_BY_START = {
    rb"\Z": "the file is empty",
    rb"PK\x03\x04": "it is truncated or damaged: the zip directory at its end is unreadable",
    # A pickle of the magic number that opened a checkpoint before PyTorch 1.6.
    rb"\x80.(\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19": _CHECKPOINT,
    rb"version https://git-lfs": (
        "it is a Git LFS pointer and not the model itself, so fetch that with `git lfs pull`"
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*(<.*)?<(!doctype html|html|head|body)\b": (
        "it is a web page and not the model itself, so download that again by its direct link"
    ),
    # The length of a JSON header, and the header.
    rb'.{4}\0{4}\{\s*"': (
        "it is a safetensors file, which holds weights but no code, so load them into their "
        "model in PyTorch and save that with `torch.jit.save`"
    ),
    rb".{4}PTMF": (
        "it is a flatbuffer for PyTorch Mobile, so save the model again with `torch.jit.save`"
    ),
    # Protobuf: the IR version, and the tag of a later field of `ModelProto`.
    rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]": (
        "it is an ONNX model, so run it with ONNX Runtime"
    ),
}

_BY_RECORD = {
    r"model\.json": (
        "it has the `model.json` format of PyTorch 1.2 and older, so load it with "
        "`torch.jit.load` in PyTorch 1.3 and save it again"
    ),
    r"data\.pkl": _CHECKPOINT,
    r".+\.(pt|pt2|pth|ptl|jit|torchscript)": (
        "it is a zip file around a model, so unzip it and load the model inside"
    ),
}


class Binary(enum.Enum):
    """The formats of machine code."""

    ELF = "a library or a program for Linux (ELF)"
    PE = "a library or a program for Windows (PE)"
    MACH_O = "a library or a program for macOS (Mach-O)"
    STATIC = "a static library"


_BINARY_STARTS = {
    rb"\x7fELF": Binary.ELF,
    # The DOS header ends with the offset of the PE header, which is small.
    rb"MZ.{60}\0\0": Binary.PE,
    # For one architecture, or for several.
    rb"[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba[\xbe\xbf]\0\0\0[\x01-\x10]": Binary.MACH_O,
    rb"!<(arch|thin)>\n": Binary.STATIC,
}


def binary_format(start: bytes) -> Binary | None:
    found = (kind for text, kind in _BINARY_STARTS.items() if re.match(text, start, re.DOTALL))
    return next(found, None)


def describe_binary(kind: Binary) -> str:
    opener = "`relight.load_library`"
    if kind is Binary.STATIC:
        return f"it is {kind.value}, so link it into a program; {opener} opens a shared one"
    return (
        f"it is {kind.value}, and no archive; if `relight.compile` wrote it and you trust it, "
        f"open it with {opener}, which runs its machine code"
    )


def describe_file(start: bytes) -> str:
    for pattern, description in _BY_START.items():
        if re.match(pattern, start, re.DOTALL):
            return description
    return "it is not a TorchScript archive: those are zip files"


def describe_zip(entries: Collection[str]) -> str:
    names = {entry.rpartition("/")[2] for entry in entries}
    if "data.pkl" in names and any(entry.endswith(".py.debug_pkl") for entry in entries):
        return "it is damaged: the record 'constants.pkl' is missing"
    for pattern, description in _BY_RECORD.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return description
    return "it is a zip file, but not a TorchScript archive: it has no constants.pkl"
