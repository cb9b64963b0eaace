import io
import os
import zipfile

import torch
from support.against_torch import torch_call
from support.archives.records import records_of
from support.archives.specimens import specimens
from support.comparing import assert_same
from support.values import floats

import relight

ZEROS = bytes(1 << 24)


class Sparse(io.FileIO):
    """Leaves holes for the zeros, so that they take no disk."""

    def write(self, data):
        if data is not ZEROS:
            return super().write(data)
        self.seek(len(data), os.SEEK_CUR)
        return len(data)


def test_an_archive_over_4_gb(tmp_path):
    """A weight's record is padded past 4 GiB, so it is read whole and the rest lie beyond it."""
    archive, x, path = specimens()[2], floats(2, 4), tmp_path / "large.pt"
    try:
        with Sparse(path, "w") as file, zipfile.ZipFile(file, "w") as large:
            for name, data in records_of(archive).items():
                with large.open(f"model/{name}", "w", force_zip64=True) as record:
                    for chunk in (data, *[ZEROS] * 257 * (name == "data/0")):
                        record.write(chunk)
        assert path.stat().st_size > 1 << 32
        module = relight.load(path)
    finally:
        path.unlink(missing_ok=True)
    assert_same(module(x), torch_call(torch.jit.load(io.BytesIO(archive)), [x])[0])
