"""Every published archive, by the corpus's own check."""

import subprocess
import sys

import pytest
from support.corpus import CORPUS, needs_corpus


@needs_corpus
@pytest.mark.parametrize("route", ["direct", "native", "fresh"])
def test_gives_the_recorded_answers(route):
    command = [sys.executable, CORPUS / "check.py", "archives", "--route", route]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
