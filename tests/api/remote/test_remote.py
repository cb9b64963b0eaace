"""`relight.remote`, on a real cluster whose two workers have one thread each.

Workers import this file for its classes and ignored functions, so it does not import torch.
"""

# ruff: noqa: F811

import enum
import gc
import io
import os
import pickle
import subprocess
import sys
import textwrap
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Optional

import numpy as np
import pytest
from support.dask_cluster import client, kill_worker, local_client, wait_until  # noqa: F401

import relight
from relight import RRef, Tensor, remote

pytestmark = pytest.mark.usefixtures("client")
ENGINES = ("python", "native")
RAMP = np.arange(8.0)


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Point(NamedTuple):
    x: int
    colour: Colour


@dataclass
class Account:
    name: str
    sums: list[float]


@relight.script
def add(a: int, b: int = 1) -> int:
    return a + b


@relight.script
def ramp(n: int) -> Tensor:
    return RAMP[:n]


@relight.script
def total(x: Tensor) -> float:
    return float(x[:].sum())


@relight.script
def same(x):
    return x


@relight.ignore
def wait_for_file(path: str) -> None:
    Path(f"{path}.{os.getpid()}").touch()
    wait_until(Path(path).exists)


@relight.script
def gated(path: str, value: int) -> int:
    wait_for_file(path)
    return value


def keys_on(client, name):
    keys = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
    return [key for key in keys if key.startswith(name)]


def holders_of(client, reference):
    return client.who_has()[reference._relight_task.key]


def run_python(source, folder, *args):
    (folder / "job.py").write_text(textwrap.dedent(source))
    process = subprocess.run(
        [sys.executable, folder / "job.py", *args], capture_output=True, text=True, timeout=300
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


class TestCalls:
    def test_gives_the_result_and_its_owner(self, client):
        reference = remote(add, 2, b=40)
        assert isinstance(reference, RRef) and repr(reference) == "<RRef[int]>"
        assert reference.to_here() == 42
        assert reference.owner() in client.nthreads()

    def test_a_reference_stands_for_its_value(self):
        @relight.script
        def gather(xs: list[int], named: dict[str, int], pair: tuple[int, str], maybe: int | None):
            return sum(xs), named["a"], pair, maybe

        one = remote(add, 0)
        two = remote(add, one, one)
        result = remote(gather, [one, 10, two], {"a": two}, (one, "x"), maybe=two)
        assert result.to_here() == (13, 2, (1, "x"), 2)

    @pytest.mark.parametrize(
        "value",
        [
            *(None, 1.5, "text", [], {1, 2}, {"a": [(1, 2.0)]}, range(3), np.dtype("int8")),
            *(Colour.BLUE, Point(1, Colour.RED), [Account("a", [1.0])]),
        ],
        ids=repr,
    )
    def test_values_come_back_through_two_calls(self, value):
        result = remote(same, remote(same, value)).to_here()
        assert result == value and type(result) is type(value)

    def test_the_next_call_knows_the_fields_of_an_object(self):
        @relight.script
        def balance(account: Account, at: Point) -> float:
            return sum(account.sums) * at.x + at.colour.value

        account, at = remote(same, Account("a", [1.0, 2.5])), remote(same, Point(2, Colour.BLUE))
        assert remote(balance, account, at).to_here() == 9.0

    def test_arguments_and_results_are_copies(self):
        @relight.script
        def spoil(x: Tensor, seen: list[int]):
            seen.append(1)
            return float(x.add_(1).sum()), seen

        held, seen = remote(ramp, 3), [0]
        calls = [remote(spoil, held, seen) for _ in range(4)]
        seen.append(7)
        held.to_here()[:] = 99
        assert [each.to_here() for each in calls] == [(6.0, [0, 1])] * 4
        assert held.to_here().tolist() == [0, 1, 2] and seen == [0, 7]

    def test_a_changed_argument_or_global_comes_back_as_the_script_left_it(self):
        shared, arrays = Account("shared", []), [np.zeros(1)]

        @relight.script
        def step(account: Account, parts: list[Tensor]):
            account.name += "!"
            shared.name += "?"
            parts.append(parts[0] + 1)
            arrays.append(parts[0] + 2)
            return account, shared, parts, arrays

        for _ in range(3):
            mine, other, parts, held = remote(step, Account("a", [1.0]), [np.ones(1)]).to_here()
            assert (mine, other) == (Account("a!", [1.0]), Account("shared?", []))
            assert np.ravel(parts).tolist() == [1, 2] and np.ravel(held).tolist() == [0, 3]

    def test_a_chain_of_calls_advances_an_object(self):
        @relight.script
        def grow(account: Account) -> Account:
            account.name *= 2
            return account

        state = Account("a", [])
        for _ in range(3):
            state = remote(grow, state)
        assert state.to_here().name == "a" * 8

    @pytest.mark.parametrize("engine", ENGINES)
    def test_each_call_starts_from_the_callers_globals(self, engine):
        log, sums, account = [0], np.zeros(2), Account("a", [0.0])

        @relight.script(engine=engine)
        def note(n: int):
            log.append(n)
            account.sums.append(1.0)
            return log, sums.add_(n).tolist(), len(account.sums)

        for n in range(5):
            assert remote(note, n).to_here() == ([0, n], [n, n], 2)
        note(9)
        assert remote(note, 1).to_here() == ([0, 9, 1], [10, 10], 3)

    def test_each_call_sees_the_globals_as_they_are_when_it_is_made(self):
        rate, table, finish = 2, {"bias": np.zeros(2)}, lambda x: x

        @relight.script
        def scaled(n: int):
            return finish(table["bias"] + n * rate).tolist()

        calls = [remote(scaled, 1)]
        rate = 3
        calls.append(remote(scaled, 1))
        rate, table["bias"] = 0.5, np.arange(2.0)
        calls.append(remote(scaled, 1))
        finish = lambda x: -x  # noqa: E731
        calls.append(remote(scaled, 1))
        assert [each.to_here(120) for each in calls] == [[2, 2], [3, 3], [0.5, 1.5], [-0.5, -1.5]]

    def test_runs_source_text(self):
        unit = relight.CompilationUnit("""
            import relight
            class Pair(NamedTuple):
                low: int
                high: int
            def pair(x: Tensor) -> Pair:
                return Pair(int(torch.min(x)), int(x.max()))
            def width(p: RRef[Pair]) -> int:
                return p.to_here().high - p.to_here().low
            def both(x: Tensor) -> RRef[int]:
                return relight.remote(width, relight.remote(pair, x))
        """)
        pair = remote(unit.pair, np.array([3, 8, 1]))
        assert type(pair.to_here()) is unit.Pair and remote(unit.width, pair).to_here() == 7
        assert remote(unit.both, np.array([2, 6])).to_here().to_here() == 4

    def test_runs_a_file_that_workers_cannot_read(self, client, tmp_path):
        source = """
            from __future__ import annotations
            import dataclasses, enum, functools, sys, typing, distributed, relight
            from relight import RRef
            SCALE = 10
            class Sign(enum.Enum):
                UP, DOWN = 1, -1
            class Step(typing.NamedTuple):
                size: int
                sign: Sign
            @dataclasses.dataclass
            class Walk:
                steps: list[Step]
                def end(self) -> int:
                    return SCALE * sum(each.size * each.sign.value for each in self.steps)
            @functools.cache
            def sign_of(n: int) -> Sign:
                return Sign.UP if n % 2 else Sign.DOWN
            @relight.script
            def walk(n: int) -> Walk:
                return Walk([Step(i, sign_of(i)) for i in range(n)])
            @relight.script
            def end(walk: Walk) -> int:
                return walk.end()
            @relight.script
            def nested(n: int) -> RRef[int]:
                return relight.remote(end, relight.remote(walk, n))
            with distributed.Client(sys.argv[1]):
                far = relight.remote(walk, 4)
                print(far.to_here() == walk(4), relight.remote(end, far).to_here())
                print(relight.remote(nested, 6).to_here().to_here())
                SCALE = 100
                print(relight.remote(end, far).to_here())
        """
        assert run_python(source, tmp_path, client.scheduler.address) == ["True 20", "30", "200"]

    def test_a_call_uses_only_its_workers_cores(self, client):
        owner = remote(add, 1).owner()
        assert client.run(relight.get_num_threads)[owner] == 1


@pytest.mark.parametrize("engine", ENGINES)
class TestInScripts:
    def test_takes_references_inside_containers(self, engine):
        @relight.script(engine=engine)
        def fetch(
            xs: list[RRef[int]],
            named: dict[str, RRef[Tensor]],
            pair: tuple[RRef[int], int],
            maybe: Optional[RRef[int]],  # noqa: UP045
        ):
            last = -1 if maybe is None else maybe.to_here(timeout=60)
            found = sum(x.to_here() for x in xs), float(named["a"].to_here().sum())
            return *found, pair[0].to_here() + pair[1], last

        two, x = remote(add, 1), remote(ramp, 4)
        for maybe, last in ((None, -1), (two, 2), (two, 2)):
            assert fetch([two, two], {"a": x}, (two, 5), maybe) == (4, 6.0, 7, last)
            result = remote(fetch, [two, two], {"a": x}, (two, two), maybe)
            assert result.to_here() == (4, 6.0, 4, last)

    def test_makes_calls_and_returns_references(self, engine):
        @relight.script(engine=engine)
        def spread(x: Tensor, n: int) -> list[RRef[float]]:
            return [relight.remote(total, x * i) for i in range(n)] + [
                relight.remote(total, relight.remote(ramp, n=n))
            ]

        x = np.ones(2)
        for references in (spread(x, 3), spread(x, 3), remote(spread, x, 3).to_here()):
            assert [each.to_here() for each in references] == [0, 2, 4, 3]

    def test_a_call_that_waits_gives_up_its_thread(self, engine):
        def fibonacci(n: int) -> int:
            if n < 2:
                return n
            first, second = remote(fibonacci, n - 1), remote(fibonacci, n - 2)
            return first.to_here() + relight.wait(relight.fork(lambda: second.to_here()))

        assert remote(relight.script(fibonacci, engine=engine), 5).to_here(120) == 5

    def test_catches_a_remote_error(self, engine):
        def item(i: int) -> int:
            if i < 0:
                raise KeyError("negative")
            return [5][i]

        @relight.script(engine=engine)
        def attempt(i: int) -> str:
            try:
                return str(remote(item, i).to_here())
            except IndexError as error:
                return str(error)

        assert [attempt(0), remote(attempt, 3).to_here()] == ["5", "list index out of range"]
        with pytest.raises(KeyError, match=r"(?s)negative.*in attempt") as caught:
            remote(attempt, -1).to_here()
        assert "in item" in str(caught.value.__cause__)


class TestPlacement:
    def test_handing_on_a_reference_does_not_move_its_data(self, client):
        @relight.script
        def hand_on(x: RRef[Tensor], other: Any) -> tuple[RRef[Tensor], str]:
            return x, x.owner()

        data = remote(ramp, 8)
        owner = data.owner()
        (elsewhere,) = client.nthreads().keys() - {owner}
        with pytest.importorskip("dask").annotate(workers=[elsewhere]):
            call = remote(hand_on, data, data)
        returned, seen = call.to_here()
        assert (call.owner(), seen, returned.owner()) == (elsewhere, owner, owner)
        assert list(holders_of(client, data)) == [owner]

    def test_data_goes_from_worker_to_worker(self, client):
        data = remote(ramp, 8)
        (elsewhere,) = client.nthreads().keys() - {data.owner()}
        with pytest.importorskip("dask").annotate(workers=[elsewhere]):
            assert remote(total, data).to_here() == 28
        assert len(holders_of(client, data)) == 2

    def test_data_lives_as_long_as_something_refers_to_it(self, client):
        @relight.script
        def kept_inner(n: int) -> int:
            return n

        @relight.script
        def kept_outer(given: RRef[int]) -> list[RRef[int]]:
            return [given, remote(kept_inner, 2)]

        outer = remote(kept_outer, remote(kept_inner, 1))
        outer.owner()
        given, made = outer.to_here()
        del outer
        wait_until(lambda: not keys_on(client, "kept_outer"))
        assert (given.to_here(), made.to_here()) == (1, 2)
        del given
        wait_until(lambda: len(keys_on(client, "kept_")) == 1)
        del made
        wait_until(lambda: not keys_on(client, "kept_"))

    @pytest.mark.filterwarnings("ignore:.*key is unknown")
    def test_a_dropped_call_does_not_wait_for_data_that_has_gone(self, client, tmp_path):
        @relight.script
        def dropped(path: str, x: RRef[int]) -> int:
            wait_for_file(path)
            return x.to_here()

        @relight.script
        def dropped_input() -> int:
            return 1

        call = remote(dropped, str(tmp_path / "gate"), remote(dropped_input))
        wait_until(lambda: any(tmp_path.iterdir()))
        del call
        wait_until(lambda: not keys_on(client, "dropped"))
        (tmp_path / "gate").touch()
        wait_until(
            lambda: (
                not any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values())
            ),
            20,
        )

    def test_a_script_that_stays_loaded_does_not_keep_its_global_alive(self, client):
        @relight.script
        def global_source() -> int:
            return 3

        def use():
            reference = remote(global_source)
            return remote(relight.script(lambda: reference.to_here() + 1)).to_here()

        assert use() == 4
        wait_until(
            lambda: [gc.collect(), client.run(gc.collect)] and not keys_on(client, "global_")
        )


def loads_on_workers(client, action):
    """How many archives each worker loads meanwhile."""

    def start():
        from relight.api import pickling

        def counting(*args, **options):
            pickling.load.count += 1
            return relight.load(*args, **options)

        counting.count, pickling.load = 0, counting

    client.run(start)
    action()
    return client.run(lambda: sys.modules["relight.api.pickling"].load.count).values()


def counter(engine=None):
    torch = pytest.importorskip("torch")

    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(2))
            self.register_buffer("sums", torch.zeros(2))
            self.relu, self.calls = torch.nn.ReLU(), 0

        def forward(self, x, scale: float = 1.0):
            self.calls += 1
            self.sums += x * self.weight * scale
            return self.sums, self.calls

        @relight.export
        def place(self, xs: list[int], colour: Colour) -> list[Point]:
            return [Point(x, colour) for x in xs]

    return relight.script(Counter(), engine=engine)


def sums_and_calls(reference):
    sums, calls = reference.to_here(120)
    return sums.tolist(), calls


ONES = np.ones(2, "float32")
LOADED = relight.load(io.BytesIO(add.save_to_buffer()))


class TestModules:
    def test_a_loaded_model_is_sent_once_and_loaded_once_on_each_worker(self, client):
        weights = np.arange(6.0).reshape(2, 3)
        model = relight.load(io.BytesIO(relight.script(lambda x: x @ weights).save_to_buffer()))
        through = relight.script(lambda x: model(x) + 1)
        before = set(keys_on(client, "relight_script"))

        def work():
            for worker in client.nthreads():
                with pytest.importorskip("dask").annotate(workers=[worker]):
                    calls = [remote(model, remote(ramp, 2)) for _ in range(5)]
                    calls += [remote(model.forward, x=RAMP[:2]), remote(through, RAMP[:2])]
                assert [each.to_here().tolist() for each in calls] == [[3, 4, 5]] * 6 + [[4, 5, 6]]

        assert list(loads_on_workers(client, work)) == [1, 1]
        # The model, `through`, and `ramp` if it is new.
        assert len(set(keys_on(client, "relight_script")) - before) <= 3

    @pytest.mark.parametrize("engine", ENGINES)
    def test_each_call_starts_from_the_callers_state(self, engine):
        model = counter(engine)
        calls = [remote(model, ONES, remote(add, 1)) for _ in range(6)]
        model(ONES)
        calls.append(remote(model, ONES))
        model.weight = ONES * 5
        calls.append(remote(model, ONES))
        expected = [([2, 2], 1)] * 6 + [([2, 2], 2), ([6, 6], 2)]
        assert list(map(sums_and_calls, calls)) == expected and model.calls == 1

    def test_a_module_is_sent_again_when_its_global_has_changed(self):
        torch, rate = pytest.importorskip("torch"), 2.0

        class Scaled(torch.nn.Module):
            def forward(self, x):
                return x * rate

        model = relight.script(Scaled())
        first = remote(model, ONES)
        rate = 3.0
        second = remote(model, ONES)
        assert [each.to_here(120).tolist() for each in (first, second)] == [[2, 2], [3, 3]]

    def test_a_module_keeps_its_extra_files_on_a_worker(self, client):
        from relight.api.remote.uploads import upload_module

        def notes_of(payload):
            files = {"notes.txt": b""}
            relight.load(io.BytesIO(payload.load().save_to_buffer()), _extra_files=files)
            return files["notes.txt"]

        model = relight.load(io.BytesIO(add.save_to_buffer({"notes.txt": "16 kHz"})))
        assert remote(model, 1).to_here(120) == 2
        assert client.submit(notes_of, upload_module(client, model)).result(120) == b"16 kHz"

    def test_a_model_is_not_taken_from_a_file_that_the_worker_imports(self):
        this_file = sys.modules[__name__]
        assert remote(relight.script(lambda: LOADED(1))).to_here() == 2
        with pytest.raises(relight.Error, match="from a file that the worker imports"):
            remote(relight.script(lambda: this_file.LOADED(1))).to_here()

    def test_methods_and_submodules(self):
        model = counter()
        points = remote(model.place, [1, remote(add, 1)], remote(same, Colour.RED))
        assert points.to_here() == [Point(1, Colour.RED), Point(2, Colour.RED)]
        assert remote(same, points).to_here() == points.to_here()
        assert type(points.to_here()[0]) is Point
        assert remote(model.relu, -ONES).to_here().tolist() == [0, 0]

    def test_a_script_that_has_a_module_may_wait_for_a_call_of_it(self, client):
        model = counter()

        @relight.script
        def twice(x: Tensor):
            model(x)
            sums, calls = remote(model, x).to_here()
            return sums + remote(model.forward, x, scale=0.0).to_here()[0], calls + model.calls

        calls = [remote(twice, ONES) for _ in range(4)]
        assert list(map(sums_and_calls, calls)) == [([3, 3], 3)] * 4

    def test_a_module_takes_references_here_but_cannot_be_sent(self):
        torch = pytest.importorskip("torch")

        class Fetch(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.relu = torch.nn.ReLU()

            def forward(self, x: RRef[Tensor]) -> RRef[Tensor]:
                return remote(self.relu, x.to_here() - 1)

        model = relight.script(Fetch())
        assert model(remote(ramp, 3)).to_here().tolist() == [0, 0, 1]
        with pytest.raises(TypeError, match=r"must be RRef\[Tensor\], not RRef\[int\]"):
            model(remote(add, 1))
        with pytest.raises(relight.SaveError, match=r"(?s)as an archive.*RRef"):
            remote(model, remote(ramp, 3))

    def test_wrong_types_are_refused_at_the_call(self):
        model = counter()
        with pytest.raises(TypeError, match=r"`x` must be Tensor, not RRef\[int\]"):
            remote(model, remote(add, 1))
        with pytest.raises(TypeError, match="`scale` must be float, not str"):
            remote(model, ONES, "1")


COUNT = 0


@relight.script
def count_up() -> int:
    global COUNT
    COUNT += 1
    return COUNT


@relight.script
def fetched(x: RRef[int]) -> int:
    return x.to_here()


class TestErrors:
    @pytest.mark.parametrize(
        ("call", "cause"),
        [
            (lambda: remote(add, "1"), "`a` must be int, not str"),
            (lambda: remote(add), "missing a required argument"),
            (lambda: remote(add, remote(ramp, 1)), "`a` must be int, not Tensor"),
            (lambda: remote(fetched, 1), r"must be RRef\[int\], not int"),
            (lambda: remote(fetched, remote(ramp, 1)), r"must be RRef\[int\], not RRef\[Tensor\]"),
            (lambda: add(remote(add, 1)), r"must be int, not RRef\[int\]"),
            (lambda: remote(len, []), "remote takes what `script`"),
            (lambda: remote(count_up), "assigns a global"),
            (lambda: remote(relight.script(lambda: iter([1]))), "result holds an `Iterator"),
            (lambda: remote(add, 1).to_here("1"), "`timeout` is in seconds"),
            (lambda: remote(add, 1).to_here(-1), "must be positive"),
            (lambda: pickle.dumps(remote(add, 1)), "pickling an RRef"),
            (RRef, "only `relight.remote` makes"),
        ],
    )
    def test_refused_at_once(self, call, cause):
        with pytest.raises(relight.Error, match=cause):
            call()

    def test_wrong_types_in_a_script_are_compile_errors(self):
        def wrong(x: RRef[str]):
            return remote(add, x)

        with pytest.raises(relight.CompileError, match=r"int.*str"):
            relight.script(wrong)

    def test_an_error_is_the_local_one_and_reaches_the_calls_that_follow(self):
        @relight.script
        def divide(a: int, b: int) -> int:
            return a // b

        with pytest.raises(relight.ExecutionError) as local:
            divide(1, 0)
        failed = remote(divide, 1, 0)
        for reference in (failed, failed, remote(add, failed)):
            with pytest.raises(ZeroDivisionError) as far:
                reference.to_here()
            assert (type(far.value), str(far.value)) == (type(local.value), str(local.value))

    def test_an_error_keeps_its_class_and_attributes(self):
        class Overdrawn(ValueError):
            def __init__(self, by: int):
                super().__init__(f"by {by}")
                self.by = by

        @relight.script
        def withdraw(amount: int):
            raise Overdrawn(amount - 10)

        with pytest.raises(Overdrawn, match="by 5") as caught:
            remote(withdraw, 15).to_here()
        assert caught.value.by == 5 and isinstance(caught.value, relight.ExecutionError)

    def test_an_archive_that_takes_a_reference_is_refused(self):
        edited = io.BytesIO()
        with (
            zipfile.ZipFile(io.BytesIO(add.save_to_buffer())) as old,
            zipfile.ZipFile(edited, "w") as new,
        ):
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(b"a: int", b"a: RRef[int]"))
        with pytest.raises(relight.Error, match=r"not support the call `aten::add\(RRef\[int\]"):
            relight.load(io.BytesIO(edited.getvalue()))(remote(add, 1))

    def test_a_call_goes_on_after_a_timeout(self, tmp_path):
        reference = remote(gated, str(tmp_path / "gate"), 5)
        with pytest.raises(TimeoutError) as caught:
            reference.to_here(0.05)
        (tmp_path / "gate").touch()
        assert isinstance(caught.value, relight.Error) and reference.to_here() == 5

    def test_a_reference_belongs_to_its_client(self, client):
        with type(client)(client.scheduler.address, set_as_default=False) as other:
            with other.as_current():
                reference = remote(add, 1)
            with pytest.raises(ValueError, match="another Dask client"):
                remote(add, reference)
            assert reference.to_here() == 2
        with pytest.raises(relight.Error, match="is closed"):
            reference.to_here()

    @pytest.mark.parametrize("body", ["x: RRef[int]): return 1", "): return remote(g).to_here()"])
    def test_references_cannot_be_saved_or_exported(self, body):
        script = relight.CompilationUnit(
            f"from relight import remote\ndef g(): return 1\ndef f({body}"
        ).f
        with pytest.raises(relight.SaveError, match="RRef"):
            script.save_to_buffer()
        pytest.importorskip("torch")
        with pytest.raises(relight.Error, match="RRef"):
            relight.to_torch(script)

    def test_dask_is_imported_late_and_its_absence_is_explained(self, tmp_path):
        source = """
            import sys, relight
            @relight.script
            def f(x: relight.RRef[int]) -> relight.RRef[int]:
                return relight.remote(f, x).to_here()
            print("dask" in sys.modules or "distributed" in sys.modules)
            sys.modules["distributed"] = None
            for _ in range(2):
                try:
                    relight.remote(relight.script(lambda: 1))
                except relight.Error as error:
                    print(error)
                sys.modules.pop("distributed")
        """
        is_imported, absent, no_client = run_python(source, tmp_path)
        assert is_imported == "False" and 'pip install ".[dask]"' in absent
        assert "needs a Dask client" in no_client
        assert 'dashboard_address="127.0.0.1:0"' in no_client

    def test_check_reads_a_file_that_uses_references(self, tmp_path):
        source = """
            import relight
            from relight import RRef
            @relight.script
            def double(n: int) -> int:
                return 2 * n
            @relight.script
            def good(x: RRef[int]) -> RRef[int]:
                return relight.remote(double, x)
            @relight.script
            def bad(x: RRef[str]):
                return relight.remote(double, x)
        """
        (tmp_path / "job.py").write_text(textwrap.dedent(source))
        command = [sys.executable, "-m", "relight", "check", "job.py"]
        process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        errors = [
            line for line in (process.stdout + process.stderr).splitlines() if "error:" in line
        ]
        assert process.returncode == 1 and len(errors) == 1 and errors[0].startswith("job.py:12:")


def test_killing_a_worker_in_the_middle_of_a_job_loses_no_result(client, tmp_path):
    @relight.script
    def made_on_a_worker(n: int) -> RRef[int]:
        return remote(add, n, 100)

    @relight.script
    def waiting(path: str, x: RRef[int]) -> int:
        return remote(gated, path, x).to_here() + x.to_here()

    gate = tmp_path / "gate"
    finished = [remote(add, remote(add, n), n) for n in range(8)]
    outer = [remote(made_on_a_worker, n) for n in range(8)]
    inner = [each.to_here() for each in outer]
    owners = [each.owner() for each in finished]
    gates = {worker: Path(f"{gate}.{pid}") for worker, pid in client.run(os.getpid).items()}
    running = [remote(waiting, str(gate), remote(add, n)) for n in range(8)]
    # Dask chooses where they run. Of the workers in mid-call, this one has most results to lose.
    wait_until(lambda: any(map(Path.exists, gates.values())))
    victim = max((worker for worker in gates if gates[worker].exists()), key=owners.count)
    kill_worker(client, victim)
    gate.touch()
    assert [each.to_here(120) for each in running] == [2 * (n + 1) for n in range(8)]
    assert [each.to_here(120) for each in finished] == [2 * n + 1 for n in range(8)]
    assert [each.to_here(120) for each in inner] == list(range(100, 108))
    assert [each.to_here(120).to_here(120) for each in outer] == list(range(100, 108))
    assert victim not in [each.owner() for each in finished]


def test_the_threads_of_a_worker_do_not_see_each_others_state():
    seen = [0]

    @relight.script
    def note(n: int) -> list[int]:
        seen.append(n)
        return [*seen, remote(add, n).to_here(), *seen]

    with local_client(threads=3):
        calls = [remote(note, n) for n in range(24)]
        assert [each.to_here(120) for each in calls] == [[0, n, n + 1, 0, n] for n in range(24)]
