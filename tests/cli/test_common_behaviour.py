"""The habits that all commands share."""

import os
import pty
import re
import shlex
import subprocess
import sys

import pytest
from support.command_line import write_function

import relight
from relight.cli import _COMMANDS

RELIGHT = [sys.executable, "-m", "relight"]
DOUBLE = "def f(x: Tensor) -> Tensor:\n  return x * 2"


def test_the_version(cli):
    assert cli.out("--version") == f"relight {relight.__version__}\n"


def test_the_help_lists_the_commands(cli):
    assert re.findall(r"^  (\w[\w-]+)  +\w", cli.out("--help"), re.M) == list(_COMMANDS)
    assert cli().status == 2 and "commands:" in cli().err


@pytest.mark.parametrize("command", _COMMANDS)
def test_each_example_in_the_help_is_well_formed(cli, command):
    text = cli.out(command, "--help")
    examples = text.partition("examples:\n")[2].splitlines()
    assert "--json" in text and examples
    for example in examples:
        # Its files are not here, which is status 1. A wrong flag would be status 2.
        outcome = cli(*shlex.split(example)[1:])
        assert outcome.status == 1 and "No such file" in outcome.err + outcome.out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["inpsect"], "did you mean `inspect`?"),
        (["run"], "required: ARCHIVE"),
        (["run", "f.pt", "--out", "y.npy"], "unrecognized arguments: --out"),
        (["run", "f.pt", "--engine", "fast"], "invalid choice"),
        (["run", "f.pt", "--threads", "0"], "must be a number above 0"),
        (["run", "f.pt", "--threads", "1.5"], "invalid int value"),
        (["bench", "f.pt", "--seconds", "inf"], "must be a number above 0"),
        (["verify", "f.pt", "--tolerance", "nan"], "must be a number 0 or more"),
    ],
)
def test_wrong_usage_is_status_2(cli, words, cause):
    status, out, err = cli(*words)
    assert (status, out) == (2, "") and cause in err


@pytest.mark.parametrize("command", ["inspect", "run", "code", "graph", "verify", "bench"])
@pytest.mark.parametrize("content", [b"", b"text", b"PK\3\4"])
def test_what_is_no_archive_is_named(cli, tmp_path, command, content):
    (tmp_path / "model.pt").write_bytes(content)
    assert "model.pt" in cli.error(command, "model.pt", "--json")


def test_an_error_has_no_traceback(cli):
    done = subprocess.run([*RELIGHT, "run", write_function(DOUBLE), "x"], capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.startswith(b"relight: error:") and b"Traceback" not in done.stderr


def on_a_terminal(*words, **variables):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", **variables}
    with subprocess.Popen([*RELIGHT, *words], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        chunks = []
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while True:
                chunks.append(terminal.read(4096))
    return b"".join(chunks).decode()


def test_colour_is_for_terminals(cli):
    write_function(DOUBLE)
    green = "\x1b[32m"
    assert green in on_a_terminal("inspect", "f.pt")
    assert green not in on_a_terminal("inspect", "f.pt", NO_COLOR="1")
    assert "\x1b" not in on_a_terminal("inspect", "f.pt", "--json")
    assert "\x1b" not in cli.out("inspect", "f.pt")


def test_a_progress_bar_is_for_terminals(cli, tmp_path):
    write_function(DOUBLE)
    (tmp_path / "in").mkdir()
    for name in "abc":
        (tmp_path / f"in/{name}.json").write_text("[1]")
    assert "3/3" in on_a_terminal("run", "f.pt", "in", "--output", "out")
    assert cli("run", "f.pt", "in", "--output", "out") == (0, "wrote 3 results\n", "")


def test_a_closed_pipe_is_no_error(cli):
    write_function(DOUBLE)
    words = [*RELIGHT, "run", "f.pt", "zeros:100000", "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_what_a_model_prints_stays_out_of_the_json(cli):
    write_function("def f(n: int) -> int:\n  print('step', n)\n  return n + 1")
    assert cli("run", "f.pt", "1") == (0, "step 1\n2\n", "")
    assert cli("run", "f.pt", "1", "--json") == (0, "2\n", "step 1\n")


def test_limits(cli):
    write_function("def f(n: int) -> int:\n  while n > 0:\n    n = n % 7 + 1\n  return n")
    assert "limit of 0.5 seconds" in cli.error("run", "f.pt", "1", "--max-seconds", "0.5")
    write_function("def f(n: int) -> Tensor:\n  return torch.ones(n).sum()")
    assert "20,000,000 bytes" in cli.error("run", "f.pt", 10**8, "--max-megabytes", "20")
