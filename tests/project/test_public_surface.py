"""The manual lists the whole public interface, as it is. What is listed there is kept for good."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

import relight
from relight.cli import _COMMANDS
from relight.cli.command import parser_of

DOCS = Path(__file__).parents[2] / "docs"


def page(name):
    return (DOCS / name).read_text("utf-8")


def entries():
    """Each name that heads a row of the reference, with its signature if it is given one."""
    text = page("api.md").partition("## Environment variables")[0]
    for cell in re.findall(r"^\| (`.*?) \|", text, re.M):
        yield from re.findall(r"`(\w+)(\(.*?\))?`", cell)


def test_the_reference_has_each_name_once():
    assert sorted(name for name, _ in entries()) == sorted(relight.__all__)


@pytest.mark.parametrize(("name", "shown"), [each for each in entries() if each[1]])
def test_a_signature_is_as_the_reference_says(name, shown):
    signature = inspect.signature(getattr(relight, name))
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    assert str(inspect.Signature(bare)).replace("Ellipsis", "...") == shown


@pytest.mark.parametrize("class_", ["ScriptModule", "ScriptFunction", "RRef", "CompilationUnit"])
def test_each_public_member_is_in_the_manual(class_):
    words = set(re.findall(r"\w+", page("api.md") + page("modules.md") + page("language.md")))
    names = (name for name in dir(getattr(relight, class_)) if not name.startswith("_"))
    assert [name for name in names if name.removeprefix("named_") not in words] == []


def test_the_manual_has_each_flag_and_no_other():
    flags = {"--version"}
    for name in _COMMANDS:
        command = importlib.import_module(f"relight.cli.{name.replace('-', '_')}")
        flags.update(
            re.findall(r"^  (?:-h, )?(--[\w-]+)", parser_of(name, command).format_help(), re.M)
        )
        assert f"`relight {name} " in page("command-line.md")
    assert set(re.findall(r"--\w[\w-]*", page("command-line.md"))) == flags
