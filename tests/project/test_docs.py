"""The manual's code runs and prints what it shows, and its links lead somewhere.

A page runs as one program, in a process and a folder of its own: its `python` blocks, the
`relight` commands of its `sh` blocks, the pass cases of its `test` blocks, and then any tests that
it defines. A `text` block straight after a block is its output, where `...` stands for anything.
A fragment is tagged `py`, and does not run. One that starts with a file's name quotes that file.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.corpus import silero_archive
from support.optional_torch import torch

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
RUNNABLE = re.compile(r"^```(python|sh|test)\n(.*?)^```$(?:\s*^```text\n(.*?)^```$)?", re.M | re.S)
# A page that matches needs the package.
NEEDS = {
    "torch": r"^(import|from) (torch|support)\b|^relight (export-python|verify)",
    "ziglang": r"^relight compile|relight\.compile\(",
    "distributed": r"^(import|from) (dask|distributed)\b",
}
END_OF_BLOCK = "\f"
RUNNER = f"""
import pathlib, subprocess, sys

def _shell(lines, *, python=sys.executable, run=subprocess.run):
    relight = 'set -e; relight() {{ "$0" -m relight "$@"; }}; '
    run(["sh", "-c", relight + lines, python], check=True)

def _pass_cases(text):
    from support.pass_cases import cases_in, check_case
    for _, case in cases_in(text):
        check_case(*case)

def _end_block():
    print(end={END_OF_BLOCK!r}, flush=True)

exec(compile(pathlib.Path(sys.argv[1]).read_text("utf-8"), sys.argv[1], "exec"))
[test() for name, test in list(globals().items()) if name.startswith("test_")]
"""


def save_policy(path):
    layers = torch.nn.Linear(3, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2)
    torch.jit.script(torch.nn.Sequential(*layers)).save(path)


def save_chunks(folder):
    folder.mkdir()
    for name in ("first", "second"):
        np.save(folder / name, np.zeros(512, np.float32))


# What the pages take the reader to have.
FILES = {
    "silero_vad.jit": lambda path: shutil.copy(silero_archive(), path),
    "chunk.npy": lambda path: np.save(path, np.zeros(512, np.float32)),
    "chunks/": save_chunks,
    "policy.pt": save_policy,
}


def _can_run(command):
    """A scheduler at the address that a page gives would be somebody else's."""
    return "--scheduler" not in command and ("--svg" not in command or shutil.which("dot"))


def blocks_of(page):
    """The first line, the code as Python, and the output shown, for each block that runs."""
    text = page.read_text("utf-8")
    for found in RUNNABLE.finditer(text):
        language, code, shown = found.groups()
        if language == "sh":
            commands = re.findall(r"^relight .*", code.replace("\\\n", ""), re.M)
            commands = "\n".join(each for each in commands if _can_run(each))
            code = f"_shell({commands!r})\n" if commands else None
        elif language == "test":
            code = f"_pass_cases({code!r})\n"
        if code:
            yield text.count("\n", 0, found.start(2)), code, shown


def program_of(blocks):
    """Each block keeps its line numbers, so that a traceback points into the page."""
    program = ""
    for line, code, _ in blocks:
        program += "\n" * (line - program.count("\n")) + code + "_end_block()\n"
    return program


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each_of([page for page in MANUAL if any(blocks_of(page))])
def test_code_runs_and_prints_what_is_shown(page, tmp_path):
    code = "".join(found[2] for found in RUNNABLE.finditer(page.read_text("utf-8")))
    for package, pattern in NEEDS.items():
        if re.search(pattern, code, re.M):
            pytest.importorskip(package)
    for name, make in FILES.items():
        if name in code:
            make(tmp_path / name)
    blocks, program = list(blocks_of(page)), tmp_path / f"{page.name}.py"
    program.write_text(program_of(blocks), "utf-8")
    path = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    process = subprocess.run(
        [sys.executable, "-u", "-c", RUNNER, program],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    assert process.returncode == 0, process.stderr
    outputs = process.stdout.split(END_OF_BLOCK)[:-1]
    for (line, _, shown), printed in zip(blocks, outputs, strict=True):
        if shown:
            is_shown = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
            assert is_shown, f"{page.name}:{line} printed:\n{printed}"


@pytest.mark.skipif(not (shutil.which("cc") and sys.platform == "linux"), reason="needs cc")
def test_an_archive_becomes_a_c_program_in_three_commands(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("ziglang")
    blocks = dict(reversed(FENCED.findall((ROOT / "docs/libraries.md").read_text("utf-8"))))
    (tmp_path / "main.c").write_text(blocks["c"])
    save_policy(tmp_path / "policy.pt")
    script = 'set -e; relight() { "$0" -m relight "$@"; }; ' + blocks["sh"]
    printed = subprocess.check_output(["sh", "-c", script, sys.executable], cwd=tmp_path, text=True)
    expected = torch.jit.load(tmp_path / "policy.pt")(torch.tensor([0.1, 0.2, 0.3])).tolist()
    assert [*map(float, printed.split()[-2:])] == pytest.approx(expected, abs=1e-5)


@each_of(MANUAL)
def test_a_quoted_file_has_those_lines(page):
    quotes = re.findall(r"^```py\n# (\S+\.py)\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)
    for name, quoted in quotes:
        source = (ROOT / "src/relight" / name).read_text("utf-8")
        assert set(map(str.strip, quoted.splitlines())) <= {
            "...",
            *map(str.strip, source.splitlines()),
        }


def prose_of(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@each_of([*MANUAL, ROOT / "SECURITY.md", ROOT / "CHANGELOG.md"])
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose)
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_each_source_file_that_is_named_exists():
    files = "".join(
        f"{path.as_posix()}\n"
        for top in ("src", "tests", "tools")
        for path in (ROOT / top).rglob("*.py")
    )
    pages = [ROOT / "CONTRIBUTING.md", ROOT / "docs/architecture.md", ROOT / "docs/native.md"]
    names = {name for page in pages for name in re.findall(r"`([\w/]+\.py)`", prose_of(page))}
    assert sorted(name for name in names if f"/{name}\n" not in files) == []
