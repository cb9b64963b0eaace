"""SECURITY.md names the tests that hold each of its lines."""

import re
from pathlib import Path


def test_each_test_that_the_promise_names_exists():
    tests = Path(__file__).parents[1]
    named = re.findall(r"`(?!aten)([\w/]+)::(\w+)`", (tests.parent / "SECURITY.md").read_text())
    assert len(named) > 40
    for path, name in named:
        folder, _, file = path.rpartition("/")
        assert f"def test_{name}(" in (tests / folder / f"test_{file}.py").read_text()
