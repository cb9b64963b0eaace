"""`relight inspect`: what an archive is, what it takes, and whether it will run."""

from __future__ import annotations

import argparse
import functools
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from relight.api.objects.descriptions import value_text
from relight.cli.command import Line, Report, one_line, table
from relight.cli.facts import facts_of
from relight.errors import counted

DESCRIPTION = """\
Describes an archive or a .pt2 file without running it: its methods, modules, state and extra
files, and the operators and custom classes that it needs, with those that relight lacks marked."""
EXAMPLES = """\
  relight inspect silero_vad.jit
  relight inspect policy.pt --all
  relight inspect policy.pt --json"""

_MOST_ROWS, _MOST_ENTRIES, _WIDTH = 40, 12, 100
_HELD = {"parameters": "parameter", "packed_weights": "packed weight", "constants": "constant"}
# PyTorch gives every module these.
_BOOKKEEPING = ("training", "_is_full_backward_hook")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", metavar="ARCHIVE")
    parser.add_argument("--all", action="store_true", help="leave nothing out of a long list")


def run(options: argparse.Namespace) -> Report:
    return Report(facts_of(options.archive), functools.partial(_lines, is_whole=options.all))


def _lines(facts: Any, is_whole: bool) -> Iterator[Line]:
    def short(lines: Iterable[Line]) -> list[Line]:
        found = list(lines)
        if is_whole or len(found) <= _MOST_ENTRIES + 1:
            return found
        return [*found[:_MOST_ENTRIES], [(f"{len(found) - _MOST_ENTRIES} more, with --all", "dim")]]

    yield from _summary(facts)
    sections = {
        "Methods": _methods(facts["methods"], facts["hooks"]),
        "Types": map(_type, facts["types"]),
        "Modules": _tree(facts["modules"], is_whole),
        "Attributes": short(_attributes(facts["modules"][0])),
        "State, which calls may change": short(_state(facts["state"])),
        "Extra files": short(table(list(map(_extra_file, facts["extra_files"])), "<><")),
        "Custom classes": _needs(facts["custom_classes"]),
        "Operators": _needs(facts["operators"]),
    }
    for title, lines in sections.items():
        if indented := list(map(_indented, lines)):
            yield ""
            yield [(title, "bold")]
            yield from indented


def _indented(line: Line) -> Line:
    """A name with a line break in it must not pass for a line of the report."""
    if isinstance(line, str):
        return f"  {one_line(line)}"
    return ["  ", *(one_line(p) if isinstance(p, str) else (one_line(p[0]), p[1]) for p in line)]


def _summary(facts: Any) -> Iterator[Line]:
    root = facts["modules"][0]
    kind = "TorchScript archive" + (" for mobile" if facts["is_for_mobile"] else "")
    is_exported = facts["format"] == "torch.export"
    kind = "torch.export file" if is_exported else kind
    size = _size(facts["bytes"])
    yield [(facts["file"], "bold"), f": a {kind}, format {facts['format_version']}, {size}"]
    held = [
        f"{_totals(facts[key])} {noun}{'s' * (sum(facts[key].values()) != 1)}"
        for key, noun in _HELD.items()
        if facts[key]
    ]
    mode = {"True": ", saved in training mode", "False": ", saved in eval mode"}
    saved = "" if is_exported else mode.get(root["attributes"].get("training"), "")
    yield one_line(f"{root['class']}{saved}{', with ' if held else ''}{' and '.join(held)}")
    if facts["is_supported"]:
        yield [("relight has all that it needs.", "green")]
        return
    yield [("relight lacks what follows. A call fails if it reaches one of them.", "bold red")]
    for fault in (*facts["missing"], *facts["errors"]):
        yield "  - " + fault.replace("\n", "\n    | ")


def _size(count: int) -> str:
    for scale, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return counted(count, "byte")


def _totals(counts: dict[str, int]) -> str:
    return " + ".join(f"{count:,} {dtype}" for dtype, count in counts.items())


def _methods(methods: list[Any], hooks: list[str]) -> Iterator[Line]:
    for method in methods:
        mark = "" if method["is_supported"] else "  (needs something missing)"
        yield [(method["name"], "cyan"), method["signature"] or "(...)", (mark, "red")]
        if hooks and method["name"] == "forward":
            yield f"    with the hooks {', '.join(hooks)}"
        for key in ("traced_on", "exported_for"):
            if given := [f"{a['name']}: {a[key]}" for a in method["arguments"] if key in a]:
                yield f"    {key.replace('_', ' ')} {', '.join(given)}"
        yield from (f"    where {condition}" for condition in method.get("conditions", ()))
        for argument in method["arguments"]:
            if keys := ", ".join(map(repr, argument.get("keys", ()))):
                yield f"    may look up in {argument['name']}: {keys}"
    if not methods:
        yield "none"


def _type(type_: Any) -> str:
    if "members" in type_:
        return f"{type_['name']}: one of {', '.join(type_['members'])}"
    return f"{type_['name']}({', '.join(f'{k}: {v}' for k, v in type_['fields'].items())})"


def _tree(modules: list[Any], is_whole: bool) -> Iterator[Line]:
    """As deep as fits a screen."""
    most = max(each["depth"] for each in modules)
    while not is_whole and most > 1 and sum(m["depth"] <= most for m in modules) > _MOST_ROWS:
        most -= 1
    shown = [each for each in modules if each["depth"] <= most]
    shown = shown if is_whole else shown[:_MOST_ROWS]
    rows = [
        [
            "  " * each["depth"] + (f"{each['name']}: " if each["depth"] else "") + each["class"],
            _totals(each["parameter_count"]),
            _weights(each, is_whole),
        ]
        for each in shown
    ]
    yield from table(rows, "<><")
    if hidden := len(modules) - len(shown):
        yield [(f"{counted(hidden, 'more module')}, with --all", "dim")]


def _weights(module: Any, is_whole: bool) -> str:
    def shape(tensor: Any, is_counted: bool) -> str:
        dtype = "" if is_counted and len(module["parameter_count"]) == 1 else tensor["dtype"]
        return f"{dtype}{list(tensor['shape'])}"

    parts = [f"{name} {shape(each, True)}" for name, each in module["parameters"].items()]
    parts += [f"{name} {shape(each, False)}" for name, each in module["buffers"].items()]
    packed = [shape(each, False) for each in module["packed"]]
    parts += [f"packed {' '.join(packed)}"] if packed else []
    text = ", ".join(parts)
    return text if is_whole else textwrap.shorten(text, _WIDTH * 2 // 3, placeholder=" ...")


def _attributes(module: Any) -> Iterator[str]:
    attributes = module["attributes"].items()
    return (f"{name} = {value}" for name, value in attributes if name not in _BOOKKEEPING)


def _state(state: list[Any] | None) -> Iterator[str]:
    if not state:
        yield "it could not be worked out" if state is None else "none"
    for each in state or ():
        yield f"{each['name']}: {each['type']} = {each['value']}"


def _extra_file(file: Any) -> list[str]:
    return [file["name"], _size(file["bytes"]), value_text(file["text"]) if file["text"] else ""]


def _needs(needs: list[Any]) -> Iterator[Line]:
    for each in needs:
        if each["is_missing"]:
            yield [(f"{each['name']} (missing)", "bold red")]
    by_namespace: dict[str, list[str]] = {}
    for each in needs:
        if not each["is_missing"]:
            namespace, _, name = each["name"].partition("::")
            by_namespace.setdefault(namespace, []).append(name)
    for namespace, names in by_namespace.items():
        yield from textwrap.wrap(
            f"{namespace}:: {' '.join(names)}", _WIDTH - 2, subsequent_indent="    "
        )
