"""Runs the `relight` command in this process, through the fixture `cli`."""

import json
from pathlib import Path
from typing import NamedTuple

import pytest

import relight
from relight.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Cli:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *self._capsys.readouterr())

    def out(self, *words):
        outcome = self(*words)
        assert (outcome.status, outcome.err) == (0, "")
        return outcome.out

    def json(self, *words):
        return json.loads(self.out(*words, "--json"), parse_constant=pytest.fail)

    def error(self, *words):
        """The command has to fail, print no result, and leave every file as it was."""
        before = contents()
        outcome = self(*words)
        assert (outcome.status, outcome.out) == (1, "")
        assert outcome.err.startswith("relight: error: ") and "relight itself" not in outcome.err
        assert contents() == before
        return outcome.err


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """In an empty folder."""
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    threads = relight.get_num_threads()
    yield Cli(capsys)
    relight.set_num_threads(threads)


def write_function(source, path="f.pt"):
    """Saves the function `f` of `source`, without PyTorch."""
    relight.save(relight.CompilationUnit(source).f, path)
    return path
