"""Writes docs/operators.md from the operator table, or the file named as its argument."""

import collections
import importlib
import sys
import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
# `legacy::` holds the older meanings of names that are listed anyway.
HIDDEN_NAMESPACES = ("legacy", "py", "relight")
# The folders of `relight.ops`, in the order of the page.
GROUPS = {
    "pointwise": "Pointwise",
    "tensors": "Tensors",
    "linalg": "Linear algebra",
    "nn": "Neural networks",
    "random": "Random numbers",
    "signal": "Signal processing",
    "statistics": "Statistics",
    "sparse": "Sparse tensors",
    "quantized": "Quantized",
    "builtins": "Numbers, strings and containers",
    "extensions": "Other libraries",
}
HEADER = """# Operators

The {count} operators that an archive may call, by group and family. `make format` writes this page
from the operator table. [Archives](archives.md) says where they differ from PyTorch's.

A name with no namespace is in `aten::`. `(_)` marks one that also has an in-place form, which is
not counted. An operator may lack some of PyTorch's overloads, dtypes or argument values, and
refuses those. A name with overloads in several families is listed in each.
"""


def import_families():
    """The names that each (group, family) registers. The table does not record that."""
    found = collections.defaultdict(set)

    def note(frame, event, _):
        if event == "return" and frame.f_code.co_name == "register" and "name" in frame.f_locals:
            if frame.f_globals["__name__"] != "relight.ops.registry.table":
                return
            name = frame.f_locals["name"]
            while frame.f_code.co_name != "<module>":
                frame = frame.f_back
            if name.partition("::")[0] not in HIDDEN_NAMESPACES:
                _, _, group, family = frame.f_globals["__name__"].split(".")
                found[group, family].add(name)

    sys.setprofile(note)
    importlib.import_module("relight.ops.rare")
    sys.setprofile(None)
    return found


def page(families):
    names = set().union(*families.values())
    plain = {name for name in names if not (name.endswith("_") and name[:-1] in names)}
    sections = [HEADER.format(count=len(plain))]
    order, headed = list(GROUPS), set()
    for group, family in sorted(families, key=lambda pair: (order.index(pair[0]), pair[1])):
        shown = [
            f"`{name}(_)`" if f"{name}_" in names else f"`{name}`"
            for name in sorted(families[group, family] & plain)
        ]
        if not shown:
            continue
        if group not in headed:
            headed.add(group)
            sections.append(f"## {GROUPS[group]}\n")
        title, listed = family.replace("_", " ").capitalize(), ", ".join(shown)
        sections.append(f"### {title}\n\n{textwrap.fill(listed.replace('aten::', ''), 110)}\n")
    return "\n".join(sections)


if __name__ == "__main__":
    Path(sys.argv[1] if sys.argv[1:] else PAGE).write_text(page(import_families()))
