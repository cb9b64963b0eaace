"""What users stored with a release opens in every later one."""

import subprocess
import sys

from support.corpus import CORPUS, needs_corpus

STORED = CORPUS.parent / "stored"


@needs_corpus
def test_the_files_of_each_release_open():
    done = subprocess.run([sys.executable, STORED / "stored.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    releases = sorted(folder.name for folder in STORED.iterdir() if any(folder.glob("*.pickle")))
    assert releases and [line.partition(":")[0] for line in done.stdout.splitlines()] == releases
