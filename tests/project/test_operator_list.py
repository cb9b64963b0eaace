"""The page that lists the operators."""

import re
import subprocess
import sys
from pathlib import Path

from relight.ops.registry.table import all_operators

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "operators.md"


def test_the_page_is_up_to_date(tmp_path):
    fresh = tmp_path / "operators.md"
    subprocess.run([sys.executable, ROOT / "tools" / "list_operators.py", fresh], check=True)
    assert PAGE.read_text() == fresh.read_text(), "run `make format`"


def test_the_page_names_each_public_operator_and_no_other():
    listed = set()
    for name, has_in_place in re.findall(r"`([\w:]+)(\(_\))?`", PAGE.read_text().split("##", 1)[1]):
        qualified = name if "::" in name else f"aten::{name}"
        listed |= {qualified, qualified + "_" * bool(has_in_place)}
    names = {each.schema.name for each in all_operators()}
    assert listed == {
        name for name in names if not name.startswith(("legacy::", "py::", "relight::"))
    }


def test_the_rare_families_come_late_and_add_to_no_common_name():
    program = """
import sys, relight
from relight.ops import table
from relight.ops.registry.table import _TABLE

def counts():
    return {name: len(_TABLE.get(name, ())) for name in table._COMMON}

before, modules = counts(), set(sys.modules)
assert table.overloads("aten::conv2d") and set(sys.modules) - modules <= {"relight.ops.registry.out_list"}
assert table.overloads("aten::fft_fft") and counts() == before
rare = {value.__name__ for value in vars(relight.ops.rare).values() if type(value) is type(sys)}
assert rare and not rare & modules, rare & modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
