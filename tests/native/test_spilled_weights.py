"""A weight that a plan has packed leaves memory, and everything that reads or writes it goes on."""

import copy
import errno
import gc
import io
import os
import pickle
import re
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from support.against_torch import torch_call
from support.comparing import assert_same
from support.disks import require_disk
from support.engines import no_fallback
from support.values import floats
from torch import nn

import relight
from relight.tensor import spilling

WIDTH, WORDS = 256, 1001
TOKENS = np.array([0, 500, WORDS - 1, 7])


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.hidden = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WIDTH)
        nn.init.normal_(self.words.weight, std=0.1)

    def forward(self, tokens):
        return nn.functional.linear(self.hidden(self.words(tokens)).tanh(), self.words.weight)

    @torch.jit.export
    def bump(self):
        self.words.weight.data[::2].add_(1.0)


@pytest.fixture(scope="module")
def script():
    return torch.jit.script(Tied())


@pytest.fixture
def path(script, tmp_path, monkeypatch):
    """The archive, which counts as large, and whose embedding is read in several slabs."""
    require_disk(tmp_path)
    monkeypatch.setattr(spilling, "_LEAST_ARCHIVE_BYTES", 1 << 20)
    monkeypatch.setattr(spilling, "_WINDOW_BYTES", 100_000)
    monkeypatch.setenv("RELIGHT_SPILL_DIR", str(tmp_path))
    script.save(str(tmp_path / "model.pt"))
    return tmp_path / "model.pt"


def mapped_from(path):
    """The resident bytes of each file with no name that is mapped from the archive's folder."""
    entry = rf"{re.escape(str(path.parent))}/#\d+ \(deleted\)\n(?:.*\n)*?Rss: +(\d+)"
    return [int(n) << 10 for n in re.findall(entry, Path("/proc/self/smaps").read_text())]


def hot(file, **options):
    module = relight.load(file, **options)
    module.warmup(TOKENS)
    return module


def assert_exact(module, script, bumps=0):
    expected = {name: each.numpy().copy() for name, each in script.state_dict().items()}
    for _ in range(bumps):
        expected["words.weight"][::2] += 1
    actual = {name: each.tobytes() for name, each in module.state_dict().items()}
    assert actual == {name: each.tobytes() for name, each in expected.items()}


def assert_answers(module, script, tokens=TOKENS):
    assert_same(module(tokens), torch_call(script, (tokens,))[0])


def test_packed_weights_leave_memory_and_stay_exact(path, script):
    module = relight.load(path)
    taken = module.state_dict()["words.weight"]
    module.warmup(TOKENS)
    hidden, words = sorted(mapped_from(path))
    # The plan reads four rows of the embedding, and the system brings their neighbours along.
    assert hidden == 0 and words < taken.nbytes
    assert list(path.parent.iterdir()) == [path]
    path.write_bytes(bytes(path.stat().st_size))
    with no_fallback():
        assert_answers(module, script)
    module.save(path)
    for each in (module, torch.jit.load(str(path)), pickle.loads(pickle.dumps(module))):
        assert each.state_dict().keys() == script.state_dict().keys()
        for name, expected in script.state_dict().items():
            assert np.asarray(each.state_dict()[name]).tobytes() == expected.numpy().tobytes()
    del module
    gc.collect()
    assert np.array_equal(taken, script.words.weight.detach())
    del taken
    assert mapped_from(path) == []


def test_a_call_that_misses_leaves_them_out_of_memory(path, script):
    module = hot(path)
    assert_answers(module, script, TOKENS.reshape(2, 2))
    assert mapped_from(path) == [0, 0]


def test_a_weight_in_steady_use_outside_plans_stays(path, script, monkeypatch):
    monkeypatch.setattr(spilling, "_MOST_EVICTIONS", 2)
    module = hot(path)
    for _ in range(3):
        module.save(io.BytesIO())
    assert sum(mapped_from(path)) >= 4 * WIDTH * (WORDS + WIDTH)


def test_no_write_is_undone(path, script):
    module = hot(path)
    module.bump()
    expected = torch.jit.load(str(path))
    expected.bump()
    assert_answers(module, expected)
    module.warmup(TOKENS)
    module.save(io.BytesIO())
    assert_answers(module, expected)
    assert_exact(module, script, bumps=1)


def test_a_write_waits_for_a_spill_that_has_begun(path, script, monkeypatch):
    module, map_over = relight.load(path), spilling._map_over
    writer = threading.Thread(target=module.bump)

    def racing(pages, descriptor):
        writer.start()
        writer.join(0.3)
        return map_over(pages, descriptor)

    monkeypatch.setattr(spilling, "_map_over", racing)
    spilling.pages_of(module.state_dict()["words.weight"]).spill()
    writer.join()
    assert len(mapped_from(path)) == 1
    assert_exact(module, script, bumps=1)


def test_a_copy_that_writes_leaves_the_original(path, script):
    module = hot(path)
    twin = copy.deepcopy(module)
    twin.bump()
    assert_answers(module, script)
    assert_exact(module, script)
    assert_exact(twin, script, bumps=1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_writes_to_pages_of_its_own(path, script):
    module, expected = hot(path), script.words.weight.detach().numpy()[::2] + 1
    if not (child := os.fork()):
        try:
            module.bump()
            os._exit(int(not np.array_equal(module.state_dict()["words.weight"][::2], expected)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert_exact(module, script)


@pytest.mark.parametrize("trouble", ["off", "missing", "nearly full", "full", "memory", "stream"])
def test_without_a_fit_folder_they_stay_in_memory(path, script, monkeypatch, trouble):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    folders = {"off": "", "missing": str(path.parent / "missing"), "memory": "/dev/shm"}
    if trouble in folders:
        monkeypatch.setenv("RELIGHT_SPILL_DIR", folders[trouble])
    elif trouble == "nearly full":
        monkeypatch.setattr(spilling, "_LEAST_FREE_DISK_BYTES", 1 << 62)
    elif trouble == "full":
        monkeypatch.setattr(os, "fdatasync", full)
    descriptors = len(os.listdir("/proc/self/fd"))
    module = hot(io.BytesIO(path.read_bytes()) if trouble == "stream" else path)
    assert mapped_from(path) == mapped_from(Path("/dev/shm/model.pt")) == []
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    with no_fallback():
        assert_answers(module, script)
    assert_exact(module, script)


def test_an_archive_that_is_in_memory_reaches_no_disk(path, script):
    with open(os.memfd_create("model"), "wb") as file:
        file.write(path.read_bytes())
        file.flush()
        module = hot(f"/proc/self/fd/{file.fileno()}")
    assert mapped_from(path) == []
    assert_answers(module, script)


def test_the_limit_on_loading_counts_them(path):
    nine = nn.Sequential(*(nn.Linear(512, 512) for _ in range(9)))
    torch.jit.script(nine).save(str(path))
    with pytest.raises(relight.LimitError):
        relight.load(path, limits=relight.Limits(memory=8 << 20))
    module, x = relight.load(path, limits=relight.Limits(memory=14 << 20)), floats(2, 512)
    assert_same(module(x), nine(torch.from_numpy(x)).detach().numpy())
