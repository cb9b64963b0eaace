"""What generated source calls. The definitions that it uses are copied into it, by name.

So they may use only one another and the modules of `IMPORTS`, and their names start with `_`.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable
from importlib import resources

_MODULES = "contextlib enum functools itertools math pathlib re struct typing warnings torch"
IMPORTS = {name: f"import {name}" for name in _MODULES.split()}
IMPORTS["F"] = "import torch.nn.functional as F"


def names_in(source: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


@functools.cache
def definitions() -> dict[str, str]:
    found = {}
    for file in ("modules.py", "c_arithmetic.py", "text.py", "values.py", "legacy.py"):
        source = resources.files(__name__).joinpath(file).read_text("utf-8")
        lines = source.replace("  # type: ignore[misc]", "").splitlines()
        for node in ast.parse(source).body:
            match node:
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                    first = min(each.lineno for each in (node, *node.decorator_list))
                case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                    first = node.lineno
                case _:
                    continue
            found[name] = "\n".join(lines[first - 1 : node.end_lineno])
    return found


def needed_by(names: Iterable[str]) -> tuple[list[str], list[str]]:
    """The import statements and the definitions behind these names."""
    used, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in used:
            used.add(name)
            pending += names_in(definitions().get(name, ""))
    return (
        [line for name, line in IMPORTS.items() if name in used],
        [text for name, text in definitions().items() if name in used],
    )
