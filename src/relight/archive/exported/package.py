"""Finds the programs in a `.pt2` file, whose layout changed in PyTorch 2.8 and again in 2.9."""

from __future__ import annotations

import re
from typing import NamedTuple

from relight.archive.container import OLD_EXPORT_MARK, Container
from relight.archive.exported.schema import check_version
from relight.errors import ArchiveError

MAIN_PROGRAM = "model"

_ARCHIVE_VERSION = b"0"


class Records(NamedTuple):
    """Of one program."""

    program: str
    state_dict: str
    constants: str


def programs_in(container: Container) -> dict[str, Records]:
    if container.mark == OLD_EXPORT_MARK:
        # An older schema may not even be JSON that this reader knows.
        if major := re.match(rb"[0-9]{1,9}", container.read("version")):
            check_version(int(major[0]))
        tensors = "serialized_state_dict.pt", "serialized_constants.pt"
        return {MAIN_PROGRAM: Records(OLD_EXPORT_MARK, *tensors)}
    programs = {
        found[1]: Records(found[0], *_tensor_records(container, found[1]))
        for record in container.names
        if (found := re.fullmatch(r"models/(.+)\.json", record, re.DOTALL))
    }
    if programs:
        if (version := container.read("archive_version").strip()) != _ARCHIVE_VERSION:
            shown = version[:20].decode(errors="replace")
            raise ArchiveError(
                f"it has version {shown} of the .pt2 container, and relight reads version 0"
            )
        return programs
    if any(record.startswith("data/aotinductor/") for record in container.names):
        raise ArchiveError(
            "it holds only AOTInductor's machine code, and not the program that was compiled, "
            "so save that program with `torch.export.save`"
        )
    raise ArchiveError("it is a .pt2 file that holds no exported program")


def _tensor_records(container: Container, name: str) -> tuple[str, ...]:
    """PyTorch 2.8 pickles the tensors, and later versions describe them in JSON."""
    if f"data/weights/{name}.pt" in container.names:
        return f"data/weights/{name}.pt", f"data/constants/{name}.pt"
    return tuple(f"data/{kind}/{name}_{kind}_config.json" for kind in ("weights", "constants"))
