"""Only the adapter knows of CPython, so that the runtime can be shipped in a C library."""

import re
from pathlib import Path

import relight

SOURCE = Path(relight.__file__).parent
C_API = re.compile(r"(?<![\w.])_?Py[A-Za-z]*_[A-Za-z]\w*|\bpythonapi\b|\b__basicsize__\b")


def test_only_the_adapter_names_a_symbol_of_cpythons():
    naming = {path for path in SOURCE.rglob("*.py") if C_API.search(path.read_text("utf-8"))}
    assert {path.parent for path in naming} == {SOURCE / "native" / "cpython"}
