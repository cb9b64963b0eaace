"""Maps a method over a folder of inputs, and names each file that fails or is passed over."""

from __future__ import annotations

import argparse
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console

from relight.api.objects.method import ScriptMethod
from relight.cli.arguments import Call, Word, read_call
from relight.cli.attempts import Failure, answer, attempt
from relight.cli.command import Report, one_line
from relight.cli.files import SUFFIXES, NoArrayFormError, Sources, suffix_of, write_result
from relight.cli.results import result_lines
from relight.cli.terminal import error_line, warn, write_lines
from relight.errors import Error, counted
from relight.types import structural as types
from relight.types.structural import Type


def map_folder(
    options: argparse.Namespace, method: ScriptMethod, words: Sequence[Word], position: int
) -> Report:
    """The word at `position` is the folder."""
    folder = Path(words[position].text)
    inputs, passed_over = _sorted_out(folder)
    sources = Sources(options.archive, *inputs)
    targets = _targets(inputs, folder, options.output, method._result_type)
    for target in targets.values():
        sources.protect(target)
    for name, reason in passed_over.items():
        _warn(f"passed over {folder / name}: {reason}")

    def call_for(path: Path) -> Call:
        own = words[position]._replace(text=str(path))
        return read_call([*words[:position], own, *words[position + 1 :]], method._formals, sources)

    if options.scheduler:
        from relight.cli.scheduler import answers_from_cluster

        answers = answers_from_cluster(options, method, inputs, call_for)
    else:
        answers = ((p, attempt(lambda p: answer(method, call_for(p)), p)) for p in inputs)
    outcomes = {}
    first_with: dict[Failure, Path] = {}
    for path, outcome in _with_progress(answers, len(inputs)):
        if targets and not isinstance(outcome, Failure):
            outcome = attempt(_save, outcome, targets[path], sources)
        if isinstance(outcome, Failure):
            first = first_with.setdefault(outcome, path)
            cause = outcome.message if first is path else f"the same as for {first.name}"
            write_lines([error_line(f"{one_line(str(path))}: {cause}")], sys.stderr)
        for other in (targets[path].with_suffix(suffix) for suffix in SUFFIXES if targets):
            if outcome != str(other) and other.exists():
                _warn(f"{other} is from an earlier run")
        outcomes[path.name] = outcome
    return _report(dict(sorted(outcomes.items())), passed_over, are_written=bool(targets))


def _warn(message: str) -> None:
    warn(one_line(message))


def _save(result: Any, target: Path, sources: Sources) -> str:
    sources.protect(target)
    try:
        write_result(result, target)
    except NoArrayFormError:
        sources.protect(target := target.with_suffix(".json"))
        write_result(result, target)
    return str(target)


def _sorted_out(folder: Path) -> tuple[list[Path], dict[str, str]]:
    """The inputs, and by name why each other entry is none."""
    reasons = {path: _why_no_input(path) for path in sorted(folder.iterdir())}
    inputs = [path for path, reason in reasons.items() if not reason]
    others = {path.name: reason for path, reason in reasons.items() if reason}
    if not inputs:
        lines = (f"\n  passed over {one_line(name)}: {reason}" for name, reason in others.items())
        raise Error(f"the folder {str(folder)!r} holds no .npy, .npz or .json file{''.join(lines)}")
    return inputs, others


def _why_no_input(path: Path) -> str:
    if path.is_dir():
        return "it is a folder"
    # Such files are seldom the user's: macOS, for one, leaves a `._x.npy` beside `x.npy`.
    if path.name.startswith("."):
        return "it is hidden"
    if suffix_of(path) not in SUFFIXES:
        return "it is no .npy, .npz or .json file"
    # A broken link is an input that fails, but a pipe would never end.
    return "it is no regular file" if path.exists() and not path.is_file() else ""


def _targets(
    inputs: list[Path], folder: Path, output: Path | None, result: Type
) -> dict[Path, Path]:
    if output is None:
        return {}
    if suffix_of(output) in SUFFIXES or output.is_file():
        raise Error(f"for a folder of inputs, --output is a folder, not {str(output)!r}")
    if output.exists() and output.samefile(folder):
        raise Error("--output is the folder of inputs, which the results would overwrite")
    has_tensors = types.TENSOR in result.walk()
    suffix = ".npy" if result is types.TENSOR else ".npz" if has_tensors else ".json"
    # Some file systems ignore case, and how an accent is encoded.
    by_stem: dict[str, Path] = {}
    for path in inputs:
        stem = unicodedata.normalize("NFD", path.stem).casefold()
        if (first := by_stem.setdefault(stem, path)) is not path:
            raise Error(f"the results of {first.name!r} and {path.name!r} would have one name")
    output.mkdir(parents=True, exist_ok=True)
    return {path: output / f"{path.stem}{suffix}" for path in inputs}


def _with_progress(answers: Iterator[tuple[Path, Any]], total: int) -> Iterator[tuple[Path, Any]]:
    console = Console(stderr=True)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(
        *columns,
        console=console,
        disable=not console.is_terminal,
        transient=True,
        redirect_stdout=False,
    ) as bar:
        yield from bar.track(answers, total)


def _report(outcomes: dict[str, Any], passed_over: dict[str, str], are_written: bool) -> Report:
    failures = {name: each.message for name, each in outcomes.items() if isinstance(each, Failure)}
    kept = {name: each for name, each in outcomes.items() if name not in failures}
    if failures:
        tally = f"{len(failures):,} of {counted(len(outcomes), 'file')} failed"
        write_lines([error_line(tally)], sys.stderr)

    def lines(_: object) -> Iterator[str]:
        if are_written:
            yield f"wrote {counted(len(kept), 'result')}"
            return
        for name, result in kept.items():
            yield f"== {one_line(name)}"
            yield from result_lines(result)

    data = {"written" if are_written else "results": kept, "failures": failures}
    return Report(data | {"passed_over": passed_over}, lines, has_failed=bool(failures))
