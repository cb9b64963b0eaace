"""`relight run` over a folder, in this process and on a cluster."""

import json
import socket
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support.command_line import write_function
from support.corpus import silero_archive
from support.dask_cluster import client, kill_worker, wait_until  # noqa: F401 (a fixture)
from support.values import floats

import relight

SCALED = """
def f(x: Tensor, gain: float) -> Tensor:
    assert x.dim() == 1, "one row at a time"
    return x * gain
"""


@pytest.fixture(params=["here", "on a cluster"])
def place(request):
    """The options that choose it."""
    if request.param == "here":
        return []
    return ["--scheduler", request.getfixturevalue("client").scheduler.address]


def write_inputs(**arrays):
    Path("in").mkdir(exist_ok=True)
    for name, array in arrays.items():
        np.save(f"in/{name}.npy", array)


def results():
    return {path.name: np.load(path).tolist() for path in Path("out").iterdir()}


def test_each_failure_is_named_and_the_rest_are_kept(cli, place):
    write_inputs(a=np.float32([1]), square=np.float32([[1]]))
    np.savez("in/b.npz", x=np.float32([2]))
    Path("in/c.JSON").write_text("[3.0]")
    Path("in/torn.json").write_text("[3.0")
    for ignored in ("notes.txt", "._a.npy"):
        Path("in", ignored).write_text("not an input")
    words = "run", write_function(SCALED), "in", "gain=2", "--output", "out", *place
    status, out, err = cli(*words)
    assert (status, out) == (1, "wrote 3 results\n")
    assert results() == {"a.npy": [2], "b.npy": [4], "c.npy": [6]}
    assert "in/torn.json: " in err and "in/square.npy: " in err and "one row at a time" in err
    assert err.endswith("2 of 5 files failed\n")
    report = json.loads(cli(*words, "--json").out)
    assert report["written"]["b.npz"] == "out/b.npy"
    assert list(report["failures"]) == ["square.npy", "torn.json"]


def test_each_entry_that_is_passed_over_is_named(cli, place):
    write_inputs(a=np.float32([1]))
    others = [".b.npy", "c.npy.bak", "d.wav", "inner.npy", "no_suffix"]
    Path("in/inner.npy").mkdir()
    for name in {*others} - {"inner.npy"}:
        Path("in", name).write_text("not an input")
    words = "run", write_function(SCALED), "in", "2", *place
    for output in ([], ["--output", "out"]):
        status, _, err = cli(*words, *output)
        assert status == 0 and all(f"passed over in/{name}: " in err for name in others)
        assert list(json.loads(cli(*words, *output, "--json").out)["passed_over"]) == others
    Path("in/a.npy").unlink()
    assert all(name in cli.error(*words) for name in others)


def test_no_result_overwrites_an_input(cli):
    write_inputs(a=np.float32([1]), b=np.float32([2]))
    write_function("def f(x: Tensor, more: list[Tensor]) -> Tensor:\n  return x + more[0]")
    Path("out").mkdir()
    np.save("out/a.npy", np.float32([10]))
    status, _, err = cli("run", "f.pt", "in", "['out/a.npy']", "--output", "out")
    assert status == 1 and "would overwrite the input 'out/a.npy'" in err
    assert results() == {"a.npy": [10], "b.npy": [12]}
    Path("in/0.npy").symlink_to("../out/b.npy")
    assert "overwrite the input" in cli.error("run", "f.pt", "in", "[[1]]", "--output", "out")


def test_an_older_result_of_another_form_is_named(cli):
    words = "run", "f.pt", "in", "--output", "out"
    write_inputs(a=np.float32([1]))
    write_function("def f(x: Tensor) -> Tensor:\n  return x")
    cli.out(*words)
    write_function("def f(x: Tensor) -> int:\n  return 1")
    assert "out/a.npy is from an earlier run" in cli(*words).err


def test_a_replaced_result_keeps_its_link_and_its_permissions(cli):
    write_inputs(a=np.float32([1]))
    Path("out").mkdir()
    Path("private.npy").touch(0o600)
    Path("out/a.npy").symlink_to("../private.npy")
    cli.out("run", write_function(SCALED), "in", "2", "--output", "out")
    assert np.load("private.npy") == 2 and Path("private.npy").stat().st_mode & 0o777 == 0o600


def test_no_part_of_an_input_or_a_result_is_dropped(cli):
    with open("two.npy", "wb") as file:
        np.save(file, np.float32([1]))
        np.save(file, np.float32([2]))
    assert "more follows" in cli.error("run", write_function(SCALED), "two.npy", "2")
    for type_, value in [("list[tuple[int, float]]", "[(2**53 + 1, 0.5)]"), ("str", "'a\\0'")]:
        write_function(f"def f() -> {type_}:\n  return {value}")
        assert "use .json" in cli.error("run", "f.pt", "--output", "result.npy")


def test_results_are_printed_if_they_are_not_saved(cli, place):
    write_inputs(b=np.float32([2]), a=np.float32([1]))
    words = "run", write_function(SCALED), "in/", "3", *place
    assert cli.out(*words) == "== a.npy\nfloat32[1]\n[3.]\n== b.npy\nfloat32[1]\n[6.]\n"
    assert cli.json(*words)["results"]["b.npy"]["data"] == [6]


def test_each_file_starts_from_the_saved_state(cli, place):
    chunk = floats(512)
    write_inputs(a=chunk, b=chunk, c=chunk)
    model = relight.load(silero_archive()).eval()
    first, second = model(chunk, 16000), model(chunk, 16000)
    assert not np.allclose(first, second, rtol=1e-2)
    cli.out("run", silero_archive(), "in", "16000", "--output", "out", *place)
    np.testing.assert_allclose(list(results().values()), [first] * 3, rtol=1e-4)


def test_an_argument_that_is_written_is_fresh_for_each_file(cli, place):
    write_inputs(a=np.float32([1]), b=np.float32([2]))
    np.save("start.npy", np.float32([10]))
    write_function("def f(total: Tensor, x: Tensor) -> Tensor:\n  return total.add_(x)")
    cli.out("run", "f.pt", "start.npy", "in", "--output", "out", *place)
    assert results() == {"a.npy": [11], "b.npy": [12]}


def test_a_result_that_numpy_cannot_save_is_json(cli, place):
    write_inputs(a=np.float32([1.5]))
    write_function("def f(x: Tensor) -> Tensor:\n  return x.to(torch.bfloat16)")
    cli.out("run", "f.pt", "in", "--output", "out", *place)
    expected = {"dtype": "bfloat16", "shape": [1], "data": [1.5]}
    assert json.loads(Path("out/a.json").read_text()) == expected
    assert "the bfloat16 `result`" in cli.error("run", "f.pt", "in/a.npy", "--output", "a.npy")


def test_an_older_result_of_a_file_that_now_fails_is_kept_and_named(cli):
    words = "run", write_function(SCALED), "in", "2", "--output", "out"
    write_inputs(a=np.float32([1]))
    cli.out(*words)
    write_inputs(a=np.float32([[1]]))
    assert "out/a.npy is from an earlier run" in cli(*words).err
    assert results() == {"a.npy": [2]}


def test_a_limit_holds_for_each_file(cli, place):
    write_inputs(endless=np.array(1), quick=np.array(0))
    write_function("def f(n: int) -> int:\n  while n > 0:\n    n = n % 7 + 1\n  return n")
    status, _, err = cli("run", "f.pt", "in", "--output", "out", "--max-seconds", "2", *place)
    assert status == 1 and "endless.npy: it ran past the limit" in err
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"quick.json": "0\n"}


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["in", "2", "--output", "in"], "the results would overwrite"),
        (["in", "2", "--output", "all.npz"], "--output is a folder"),
        (["in", "in"], "only one argument may be a folder"),
        (["empty", "2"], "holds no .npy, .npz or .json file"),
        (["twins", "2", "--output", "out"], "would have one name"),
        (["in"], "is missing `gain`"),
        (["in", "high"], "`gain` must be float"),
    ],
)
def test_a_mistake_is_named_once_and_loses_nothing(cli, args, cause):
    write_inputs(a=np.float32([1]), b=np.float32([2]))
    Path("empty").mkdir()
    Path("twins").mkdir()
    for name in ("a.json", "A.npy"):
        Path("twins", name).write_text("[1]")
    assert cli.error("run", write_function(SCALED), *args).count(cause) == 1


def test_a_scheduler_that_is_not_there(cli, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("relight.cli.scheduler._SECONDS_TO_CONNECT", 0.5)
    write_inputs(a=np.float32([1]))
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        error = cli.error("run", write_function(SCALED), "in", "2", "--scheduler", address)
    assert f"cannot reach a Dask scheduler at {address!r}" in error


def test_a_worker_loads_the_model_once(cli, client):  # noqa: F811
    write_inputs(**{f"x{n}": np.float32([n]) for n in range(40)})
    client.run(lambda: setattr(relight, "load", mock.Mock(wraps=relight.load)))
    write_function("def f(x: Tensor) -> Tensor:\n  return x + 0.5")
    cli.out("run", "f.pt", "in", "--output", "out", "--scheduler", client.scheduler.address)
    assert results() == {f"x{n}.npy": [n + 0.5] for n in range(40)}
    assert max(client.run(lambda: relight.load.call_count).values()) == 1


def test_a_worker_may_die_in_the_middle(cli, client, monkeypatch):  # noqa: F811
    from relight.cli import folders

    write_inputs(**{f"x{n}": np.float32([n]) for n in range(30)})
    write, written = folders.write_result, []

    def write_and_kill(result, path):
        written.append(path)
        if len(written) == 5:
            # It holds results that have not been fetched.
            wait_until(lambda: max(map(len, client.has_what().values())) > 1)
            held = client.has_what()
            kill_worker(client, max(held, key=lambda address: len(held[address])))
        write(result, path)

    monkeypatch.setattr(folders, "write_result", write_and_kill)
    words = "run", write_function(SCALED), "in", "2", "--output", "out"
    assert cli(*words, "--scheduler", client.scheduler.address)[:2] == (0, "wrote 30 results\n")
    assert results() == {f"x{n}.npy": [2 * n] for n in range(30)}
