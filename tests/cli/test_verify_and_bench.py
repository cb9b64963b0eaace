"""`relight verify` and `bench`, which set relight beside PyTorch."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from support.engines import saved
from torch import nn

import relight
from relight.api.differences import Tolerance, gaps
from relight.bridge import reference


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)
        self.total = torch.zeros(2)

    def forward(self, x):
        self.total = self.total + self.linear(x)
        x.mul_(0.5)
        return {"total": self.total, "most": self.total.argmax()}, "done"

    @torch.jit.export
    def noise(self, x):
        return torch.rand_like(x)


@pytest.fixture(autouse=True)
def files(cli):
    Path("m.pt").write_bytes(saved(Counter()))
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def test_both_engines_agree(cli):
    lines = cli.out("verify", "m.pt", "randn:3").splitlines()
    assert [line.partition(" PyTorch")[0] for line in lines] == [
        "The python engine agrees with",
        "The native engine agrees with",
    ]
    report = cli.json("verify", "m.pt", "randn:3", "--engine", "native", "--method", "linear")
    assert report["agrees"] and [each["engine"] for each in report["engines"]] == ["native"]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_results_are_compared_by_their_entries(cli):
    source = "def f(x):\n  a = x.relu().to_sparse()\n  return a + a.t(), x.relu().to_sparse_csr()"
    Path("s.pt").write_bytes(saved(source))
    assert cli.json("verify", "s.pt", "randn:4x4", "--engine", "python")["agrees"]

    def faults(columns, values):
        arrays = (([0, 1], [3.0, 4.0]), (columns, values))
        pair = (relight.SparseArray("coo", (3,), (np.array([i]),), np.array(v)) for i, v in arrays)
        return [gap.fault for gap in gaps(*pair, "it", Tolerance(1e-4, 1e-2)) if gap.fault]

    assert faults([1, 0, 0], [4.0, 1.0, 2.0]) == []
    assert faults([0, 2], [3.0, 4.0]) == ["it.indices[0] differs in 1 of 2 elements"]
    assert faults([0, 1], [3.0, 5.0]) == ["it.values is off by up to 1, where its values reach 5"]


def with_pytorch_changed(monkeypatch, change):
    answer, calls = reference.Reference.answer, []

    def changed(self, *call):
        calls.append(outcome := answer(self, *call))
        change(outcome[0][0], outcome[1], len(calls))
        return outcome

    monkeypatch.setattr(reference.Reference, "answer", changed)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda r, args, n: r["total"].__imul__(1.01), "call 1: the result[0]['total'] is off by"),
        (lambda r, args, n: r["total"].__imul__(1 + (n == 3)), "call 3: the result[0]['total']"),
        (lambda r, args, n: r["total"].fill(math.nan), "NaN or infinity in other places"),
        (lambda r, args, n: r["most"].fill(7), "differs in 1 of 1 elements"),
        (lambda r, args, n: r.update(total=np.zeros(3)), "float32[2], not float64[3]"),
        (lambda r, args, n: r.pop("most"), "not a dict of ['total']"),
        (lambda r, args, n: args[0].fill(9), "`x` after the call is off by"),
    ],
)
def test_a_difference_is_named(cli, monkeypatch, change, fault):
    with_pytorch_changed(monkeypatch, change)
    status, out, _ = cli("verify", "m.pt", "ones:3")
    assert status == 1 and "differs from" in out and fault in out


def test_the_tolerance(cli, monkeypatch):
    with_pytorch_changed(monkeypatch, lambda r, args, n: r["total"].__imul__(1.01))
    report = cli.json("verify", "m.pt", "ones:3", "--tolerance", "0.02")
    assert report["engines"][0]["largest_error"] == pytest.approx(0.01 / 1.01, rel=1e-3)


def test_random_numbers_are_given_as_the_reason(cli):
    status, out, _ = cli("verify", "m.pt", "ones:30", "--method", "noise")
    assert status == 1 and "draws random numbers" in out


@pytest.mark.filterwarnings("ignore")
def test_an_archive_that_only_relight_runs(cli, monkeypatch):
    def refuse(*args, **named):
        raise RuntimeError("a long story\nUnknown builtin op")

    monkeypatch.setattr(torch.jit, "load", refuse)
    assert "PyTorch cannot load it: Unknown builtin op" in cli.error("verify", "m.pt", "ones:3")
    status, out, err = cli("bench", "m.pt", "ones:3", "--seconds", "0.01")
    assert status == 0 and "relight" in out and "torch.jit is left out" in err


def test_bench_times_each_runtime_on_the_same_threads(cli):
    report = cli.json("bench", "m.pt", "ones:3", "--seconds", "0.05", "--threads", "1")
    assert report["threads"] == relight.get_num_threads() == torch.get_num_threads() == 1
    names = [each["name"] for each in report["runtimes"]]
    assert names == ["relight", "torch.jit", "torch.jit optimized"] and not report["fallbacks"]
    for each in report["runtimes"]:
        assert each["agrees"] and 0 < each["median_seconds"] <= each["p99_seconds"]


def test_bench_says_when_the_answers_differ(cli, monkeypatch):
    with_pytorch_changed(monkeypatch, lambda r, args, n: r["total"].fill(math.inf))
    assert "torch.jit gives another answer" in cli.out(
        "bench", "m.pt", "ones:3", "--seconds", "0.01"
    )


def test_without_pytorch(cli, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "verify needs PyTorch" in cli.error("verify", "m.pt", "ones:3")
    out = cli.out("bench", "m.pt", "ones:3", "--seconds", "0.01")
    assert "torch.jit" not in out and "Install PyTorch" in out


def test_only_the_run_with_bfloat16_has_its_tolerance(cli, monkeypatch):
    words = "verify", "m.pt", "ones:3", "--precision", "bfloat16"
    assert cli.out(*words).splitlines()[2].startswith("The native engine with bfloat16 agrees")
    with_pytorch_changed(monkeypatch, lambda r, args, n: r["total"].__imul__(1.01))

    def verdicts(*more):
        rows = json.loads(cli(*words, *more, "--json").out)["engines"]
        return [(row["engine"], row["precision"], not row["differences"]) for row in rows]

    assert verdicts("--engine", "auto") == [("auto", "exact", False), ("native", "bfloat16", True)]
    assert verdicts("--tolerance", "0.005")[2] == ("native", "bfloat16", False)


def test_the_commands_take_a_precision(cli):
    words = "m.pt", "ones:3", "--precision"
    assert "may use bfloat16" in cli.out("bench", *words, "bfloat16", "--seconds", "0.01")
    assert "may use bfloat16" in cli.out("profile", *words, "bfloat16")
    status, _, err = cli("run", *words, "half")
    assert status == 2 and "exact" in err and "bfloat16" in err
