"""Libraries of the whole corpus, and of many random programs."""

import subprocess
import sys

import pytest
from random_programs.library_runs import check_library
from support.corpus import CORPUS, needs_corpus

pytest.importorskip("ziglang")

BATCH = 10
FOLDERS = ["public", "dynamic", "wider"]


@needs_corpus
@pytest.mark.parametrize("folder", FOLDERS)
def test_the_corpus_gives_its_recorded_answers(folder):
    command = [sys.executable, CORPUS / "libraries.py", CORPUS / folder, "0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("first", range(0, 60, BATCH))
def test_most_random_programs_compile_and_none_answers_wrongly(first, tmp_path):
    results = [check_library(seed, tmp_path) for seed in range(first, first + BATCH)]
    assert results.count(None) < BATCH // 2
