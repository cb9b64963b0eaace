"""Archives that other tools have handled, and files that are mistaken for archives."""

import io
import json
import shutil
import signal
import struct
import subprocess
import sys
import zipfile
from unittest import mock

import pytest
import torch
from support.against_torch import torch_call
from support.archives.records import records_of, zipped
from support.archives.specimens import specimens
from support.comparing import assert_same
from support.engines import ENGINES, load
from support.values import floats

import relight


def expected(archive, x):
    return torch_call(torch.jit.load(io.BytesIO(archive)), [x])[0]


def by_finder(records):
    files = {f"model/{name}": data for name, data in records.items()}
    folders = {name.rpartition("/")[0] + "/": b"" for name in files}
    forks = {"__MACOSX/{}/._{}".format(*name.rsplit("/", 1)): b"\0\5\26\7" for name in files}
    litter = {"model/.DS_Store": b"\0", "model/code/.DS_Store": b"\0"}
    return zipped(forks | folders | litter | files, zipfile.ZIP_DEFLATED, "")


def with_zip64(records):
    with mock.patch.multiple(zipfile, ZIP64_LIMIT=0, ZIP_FILECOUNT_LIMIT=0):
        archive = zipped(records)
    assert b"PK\x06\x06" in archive
    return archive


def to_a_pipe(records):
    """Sizes and checksums then follow the data."""
    result = io.BytesIO()
    with zipfile.ZipFile(mock.Mock(wraps=result, spec=["write", "flush"]), "w") as archive:
        for name, data in records.items():
            archive.writestr(f"model/{name}", data)
    return result.getvalue()


TOOLS = {
    "finder": by_finder,
    "zip64": with_zip64,
    "pipe": to_a_pipe,
    "no top folder": lambda records: zipped(records, folder=""),
    "deeper folder": lambda records: zipped(records, folder="./Téléchargements/my model/"),
    "reordered": lambda records: zipped(dict(reversed(records.items()))),
    "backslashes": lambda records: zipped(
        {name.replace("/", "\\"): data for name, data in records.items()}, folder="model\\"
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_an_archive_that_was_zipped_again(tool):
    x = floats(2, 4)
    for archive in specimens()[:5]:
        module = load(TOOLS[tool](records_of(archive)), "python")
        again = module.save_to_buffer()
        assert_same(module(x), expected(archive, x))
        assert_same(expected(again, x), expected(archive, x))


def test_an_archive_that_was_unzipped_zipped_again_and_renamed(tmp_path):
    archive, x = specimens()[2], floats(2, 4)
    zipfile.ZipFile(io.BytesIO(archive)).extractall(tmp_path / "unzipped")
    path = shutil.make_archive(tmp_path / "again", "zip", tmp_path / "unzipped")
    module = relight.load(shutil.move(path, tmp_path / "modèle final (2).bin"))
    assert_same(module(x), expected(archive, x))


def test_names_in_utf8_that_do_not_say_so():
    archive = zipped(records_of(specimens()[2]) | {"extra/caf??": b"note"})
    wanted = {"café": b""}
    relight.load(io.BytesIO(archive.replace(b"caf??", "café".encode())), _extra_files=wanted)
    assert wanted == {"café": b"note"}


def test_names_that_are_not_utf8():
    name, x = "你".encode("gbk"), floats(2, 4)
    records = records_of(specimens()[2]) | {"extra/é": b"note"}
    # The accent sets the flag that says UTF-8, as PyTorch does whatever the name.
    archive = zipped(records, folder="é/").replace("é/".encode(), name + b"/")
    archive = archive.replace("extra/é".encode(), b"extra/" + name)
    for _ in range(2):
        wanted = {name.decode(errors="surrogateescape"): b""}
        module = relight.load(io.BytesIO(archive), _extra_files=wanted)
        assert [*wanted.values()] == [b"note"]
        assert_same(module(x), expected(archive, x))
        archive = module.save_to_buffer()


@pytest.mark.parametrize("engine", ENGINES)
def test_overwriting_or_deleting_the_file_changes_nothing(tmp_path, engine):
    archive, x, path = specimens()[2], floats(2, 4), tmp_path / "model.pt"
    path.write_bytes(archive)
    first, second = relight.load(path, engine=engine), relight.load(path, engine=engine)
    with open(path, "r+b") as file:
        file.write(bytes(len(archive)))
    assert_same(first(x), expected(archive, x))
    path.unlink()
    assert_same(second(x), expected(archive, x))
    with pytest.raises(relight.Error, match=r"linear\.py"):
        second(floats(3))


def test_a_save_that_is_killed_leaves_the_old_file(tmp_path):
    (path := tmp_path / "model.pt").write_bytes(specimens()[2])
    program = """if True:
        import os, signal, sys, zipfile, relight
        module = relight.load(sys.argv[1])
        zipfile.ZipFile.close = lambda self: os.kill(os.getpid(), signal.SIGKILL)
        module.save(sys.argv[1])"""
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == specimens()[2]
    # The draft shows that it had begun to write.
    assert len(list(tmp_path.iterdir())) == 2


def written(save, *args, **options):
    result = io.BytesIO()
    save(*args, result, **options)
    return result.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(4)


@pytest.mark.parametrize(
    ("make", "what", "advice"),
    [
        (lambda: written(torch.save, torch.ones(2)), "`torch.save` checkpoint", "torch.jit.save"),
        (
            lambda: written(torch.save, torch.ones(2), _use_new_zipfile_serialization=False),
            "`torch.save` checkpoint",
            "torch.jit.save",
        ),
        (
            lambda: zipped({"model.json": "{}", "attributes.pkl": "", "code/model.py": ""}),
            "`model.json` format",
            "save it again",
        ),
        (lambda: b"\x08\x08\x12\x07pytorch\x1a\x062.13.0:\x00", "ONNX model", "ONNX Runtime"),
        (safetensors, "safetensors file", "torch.jit.save"),
        (
            lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
            "Git LFS pointer",
            "git lfs pull",
        ),
        (lambda: b"\n\n<!DOCTYPE html>\n<html lang='en'>", "web page", "download"),
        (lambda: b"\xef\xbb\xbf<!-- saved -->\n<HTML>", "web page", "download"),
        (lambda: b"\x20\0\0\0PTMF\0\0", "PyTorch Mobile", "torch.jit.save"),
        (lambda: zipped({"model.pt": b"PK"}), "zip file around a model", "unzip it"),
    ],
)
def test_a_foreign_file_gets_one_sentence(make, what, advice):
    with pytest.raises(relight.ArchiveError) as caught:
        load(make())
    message = str(caught.value)
    assert what in message and advice in message
    assert "\n" not in message and ". " not in message
