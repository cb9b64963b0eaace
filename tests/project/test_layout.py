"""What tests share lives in support/ or beside them, and never in a file of tests."""

import re
from pathlib import Path

TESTS = Path(__file__).parents[1]
# A pattern and not a parse, so as to find imports in the programs that tests hand to subprocesses.
IMPORT_OF_TESTS = re.compile(
    r"""(\b(from|import) (\w+\.)*|\bimport [\w, ]*, |(importorskip|import_module)\(["'][\w.]*?)\btest_\w+"""
)


def test_no_file_imports_a_file_of_tests():
    found = [
        f"{path.relative_to(TESTS)}: {each[0]}"
        for path in TESTS.rglob("*.py")
        for each in IMPORT_OF_TESTS.finditer(path.read_text("utf-8"))
    ]
    assert not found


def test_each_file_of_tests_is_in_a_folder():
    assert [path.name for path in TESTS.glob("*.py")] == ["conftest.py"]
