"""A script reads its globals as CPython does at the same call."""

import copy
import dataclasses
import functools
import gc
import io
import pickle
import sys
import threading
import types
import weakref
from unittest import mock

import numpy as np
import pytest
from support.comparing import assert_same
from support.engines import ENGINES, no_fallback
from support.values import floats

import relight
from relight import Tensor
from relight.frontend.python.inference.program import Program

RATE = 1.0
settings = types.ModuleType("settings")
THIS = sys.modules[__name__]
X = np.arange(1.0, 4.0)


@dataclasses.dataclass
class Limits:
    top: float = 10.0


@dataclasses.dataclass
class Config:
    gain: float = 1.0
    bias: np.ndarray | None = None
    limits: Limits = dataclasses.field(default_factory=Limits)


@pytest.fixture(params=ENGINES)
def script(request):
    return functools.partial(relight.script, engine=request.param)


@pytest.fixture
def compilations():
    with mock.patch.object(Program, "compile", autospec=True, side_effect=Program.compile) as spy:
        yield spy


def agree(scripted, function, *args):
    """Twice, so that a plan is both made and used."""
    for _ in range(2):
        assert_same(scripted(*args), function(*args))


def scaled(x):
    return x * RATE


def test_a_global_may_change_its_value_and_its_type(script, monkeypatch):
    scripted = script(scaled)
    for value in (2.0, -0.0, 3, True, np.full(3, 4.0), np.ones(1, np.float32), 5.0, 1j):
        monkeypatch.setattr(THIS, "RATE", value)
        agree(scripted, scaled, X)
    monkeypatch.delattr(THIS, "RATE")
    with pytest.raises(relight.CompileError, match="RATE"):
        scripted(X)


def test_what_changes_at_every_call_is_compiled_for_once(compilations):
    step, name, weight, config, is_odd = 0, "", X, Config(), False

    def use(x):
        return x * step + weight * config.gain + len(name) + (1 if is_odd else 2)

    scripted, weights = relight.script(use, engine="native"), []
    for step in range(30):
        name, weight, config, is_odd = str(step), X * step, Config(step / 2), step % 2 == 1
        weights.append(weakref.ref(weight))
        assert_same(scripted(X), use(X))
    assert compilations.call_count <= 5
    gc.collect()
    assert sum(each() is not None for each in weights) <= 2 * compilations.call_count


def test_a_changing_number_is_an_input_of_one_plan(monkeypatch):
    scripted = relight.script(scaled, engine="native")
    for step in range(10):
        monkeypatch.setattr(THIS, "RATE", step / 3)
        with no_fallback():
            assert_same(scripted(X), scaled(X))
    assert scripted._latest.host.engine.family.plans_made <= 3


def test_a_script_without_globals_checks_nothing():
    assert relight.script(lambda x: x * 2)._latest.check_guards is None


def test_scalar_code_reads_them_too(script):
    modulus, table = 7, [1, 2, 3]

    def total(n: int) -> int:
        result = 0
        for i in range(n):
            result += i % modulus + table[i % 3]
        return result

    scripted = script(total)
    for modulus in (7, 5, 3):
        table = [modulus, *table[:2]]
        agree(scripted, total, 50)


def test_a_dead_branch_comes_alive(script):
    mode, debug = "sum", False

    def reduce(x):
        if debug:
            np.save("nowhere", x)
        return x.sum() + x if mode == "sum" else (x, mode)

    scripted = script(reduce)
    for mode in ("sum", "pair", "other", "sum"):  # noqa: B007
        agree(scripted, reduce, X)
    debug = True
    with pytest.raises(relight.CompileError, match="save"):
        scripted(X)
    debug = False
    agree(scripted, reduce, X)


def test_what_must_be_a_constant_stays_one(script):
    field, config = "gain", Config(2.0, X)

    def pick(x):
        return x * getattr(config, field)

    scripted = script(pick)
    for field in ("gain", "bias", "gain"):  # noqa: B007
        agree(scripted, pick, X)


def test_objects_and_containers_are_followed_within(script):
    config, weights, gains = Config(), {"w": [X]}, []

    def use(x):
        y = x * config.gain * weights["w"][-1] + config.limits.top + len(weights) + sum(gains)
        return y if config.bias is None else y + config.bias

    scripted = script(use)
    for change in (
        lambda: setattr(config, "gain", 2.0),
        lambda: setattr(config, "gain", 3),
        lambda: setattr(config.limits, "top", 4.0),
        lambda: setattr(config, "limits", Limits(5.0)),
        lambda: setattr(config, "bias", floats(3, dtype=float)),
        lambda: config.bias.fill(7),
        lambda: setattr(config.bias, "shape", (3, 1)),
        lambda: weights["w"].append(X[::-1].copy()[::-1]),
        lambda: weights["w"][-1].fill(8),
        lambda: weights.update(w=[X + 1], v=[]),
        lambda: gains.append(1),
        lambda: gains.append(X),
    ):
        change()
        agree(scripted, use, X)


def test_attributes_of_modules_classes_and_namespaces(script, monkeypatch):
    class Base:
        factor = 2

        def apply(self, x):
            return x * self.factor

    class Derived(Base):
        pass

    options = types.SimpleNamespace(shift=1.0)
    monkeypatch.setattr(settings, "RATE", 1.0, raising=False)

    def use(x):
        shift = options.shift + getattr(settings, "EXTRA", 0.0)
        return Derived().apply(x) * settings.RATE + shift + Base.factor

    scripted = script(use)
    for owner, name, value in (
        (settings, "RATE", 3.0),
        (settings, "EXTRA", 4.0),
        (options, "shift", 5.0),
        (Base, "factor", 6),
        (Derived, "factor", 7),
        (Derived, "apply", lambda self, x: -x),
    ):
        monkeypatch.setattr(owner, name, value, raising=False)
        agree(scripted, use, X)


def test_helpers_their_defaults_and_built_ins(script, monkeypatch):
    def helper(x, shifts=[X]):  # noqa: B006
        return x + shifts[-1]

    def other(x, shifts=None):
        return x - shifts[0]

    def use(x):
        return helper(x) * max(2, 3)

    scripted = script(use)
    helper.__defaults__[0].append(X * 2)
    agree(scripted, use, X)
    helper.__defaults__ = ([X * 3],)
    agree(scripted, use, X)
    helper.__code__ = other.__code__
    agree(scripted, use, X)
    helper = scaled
    agree(scripted, use, X)
    monkeypatch.setattr(THIS, "max", min, raising=False)
    agree(scripted, use, X)


def test_a_unit_calls_the_latest_definition():
    unit = relight.CompilationUnit("K = 2\ndef g(n: int): return n\ndef f(n: int): return g(n) * K")
    assert unit.f(1) == 2
    unit.define("K = 3\ndef g(n: int): return n + 1")
    assert unit.f(1) == 6


def test_a_global_that_the_script_assigns_may_change_its_type(script):
    total = 0

    @script
    def add(n: int):
        nonlocal total
        total += n
        return total

    assert add(1) == 1
    total = 0.5
    assert add(1) == total == 1.5


def test_an_ignored_function_and_its_caller_see_each_others_changes(script):
    count, is_on, config, log = 0, False, Config(), []

    @relight.ignore
    def advance() -> int:
        nonlocal count, is_on
        count, is_on = count + 1, not is_on
        config.gain += len(log)
        return len(log)

    def use(x):
        before = count
        log.append(x)
        config.gain *= 2
        return before, advance(), count, config.gain, "on" if is_on else "off"

    scripted = script(use)
    assert [scripted(X), scripted(X)] == [(0, 1, 1, 3.0, "on"), (1, 2, 2, 8.0, "off")]
    assert log[0] is log[1] is X


def test_a_global_object_is_itself_as_an_argument_and_as_a_result(script):
    limits = Limits()

    @relight.ignore
    def same(given: Limits) -> Limits:
        return given

    def raise_top():
        same(limits).top += 1
        return limits.top

    is_global = script(lambda given=limits: given is limits)
    assert [is_global(limits), is_global(Limits())] == [True, False]
    assert script(raise_top)() == limits.top == 11


def test_a_change_of_type_in_mid_call_is_refused(script):
    rate = 1

    @relight.ignore
    def decay() -> None:
        nonlocal rate
        rate /= 2

    @script
    def use():
        decay()
        return rate

    with pytest.raises(NotImplementedError, match=r"changing `rate` during the ignored `decay`"):
        use()
    assert use() == 0.25


def test_a_generator_reads_them_at_each_step(script):
    step = 1

    @script
    def counting():
        while True:
            yield step

    steps = counting()
    assert next(steps) == 1
    step = 2
    assert next(steps) == 2


def test_threads_lose_no_change_to_a_global(script):
    log = []
    record = script(lambda x: log.append(x + 1))
    threads = [threading.Thread(target=lambda: [record(X) for _ in range(20)]) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert len(log) == 60


def test_gradients_archives_and_pickles_have_the_latest_values(monkeypatch):
    scripted = relight.script(scaled)
    gradient = relight.grad(relight.script(lambda x: scaled(x).sum()))
    archives = []
    for rate in (1.0, 2.0, 3.0):
        monkeypatch.setattr(THIS, "RATE", rate)
        for each in (scripted, pickle.loads(pickle.dumps(scripted)), copy.deepcopy(scripted)):
            assert_same(each(X), X * rate)
        assert_same(gradient(X), np.full(3, rate))
        archives.append(relight.load(io.BytesIO(scripted.save_to_buffer())))
    assert_same([each(X) for each in archives], [X, X * 2, X * 3])


def test_saving_what_only_a_call_gave_types_to(monkeypatch):
    def total(items: list):
        return items[0].sum() * RATE

    scripted = relight.script(total)
    scripted([X])
    monkeypatch.setattr(THIS, "RATE", 2.0)
    assert relight.load(io.BytesIO(scripted.save_to_buffer()))([X]) == 12


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("size", [None, 0, 1, 3])
def test_a_cache_forgets_what_pythons_does(size, typed):
    misses = []

    @functools.lru_cache(size, typed)
    def boxed(n, by=1):
        misses.append(n)
        return [n * by]

    def use(keys: list[int | float]):
        results = [boxed(key) for key in keys] + [boxed(key, by=2) for key in keys]
        return [[first is second for second in results] for first in results]

    keys, outcomes = [1, 2, 1, 3, 4, 1, 2, 1.0, True, 2.0, 4, 2], []
    scripted = relight.script(use)
    for each in (use, scripted, scripted):
        boxed.cache_clear()
        outcomes.append((each(keys), each(keys[::-1]), repr(misses)))
        misses.clear()
    assert outcomes[0] == outcomes[1] == outcomes[2]


def test_a_cache_of_tensors_outlasts_a_change_to_a_global(script, monkeypatch):
    @functools.lru_cache(2)
    def table(n: int) -> Tensor:
        return scaled(X) * n

    def use(n: int):
        return table(n) + RATE

    scripted = script(use)
    for rate, n in enumerate([1, 2, 1, 3, 2, 1]):
        monkeypatch.setattr(THIS, "RATE", float(rate))
        agree(scripted, use, n)


class TestItemsOfALargeContainer:
    @pytest.mark.parametrize("new", [None, 1.5, True])
    def test_a_type_test_raises_on_an_item_of_another_type(self, script, new):
        items, table = [*range(300)], {n: [n] for n in range(300)}

        def is_missing(value):
            return value is None

        def matches(n: int):
            match items[n]:
                case int():
                    return True
            return False

        for function in (
            lambda n: items[n] is None,
            lambda n: isinstance(items[n], int),
            lambda n: type(table[int(n)][0]) is int,
            lambda n: type(items[n]).__name__,
            lambda n: (is_missing(n), is_missing(items[n])),
            lambda n: len([each for each in items[: int(n) + 1] if each is not None]),
            matches,
        ):
            items[7] = table[7][0] = 7
            compiled = script(function)
            assert [compiled(n) for n in (5, 6, 7)] == [function(n) for n in (5, 6, 7)]
            items[7] = table[7][0] = new
            assert compiled(6) == function(6)
            with pytest.raises(relight.Error, match="large global container"):
                compiled(7)

    def test_the_check_is_not_saved_and_leaves_hot_code_native(self):
        items = [*range(300)]

        def total(x: Tensor, n: int):
            count = 0
            for position in range(n):
                if items[position] is not None:
                    count += items[position]
            return x * count

        compiled = relight.script(total, engine="native")
        with no_fallback():
            assert_same(compiled(X, 4), X * 6)
        assert_same(relight.load(io.BytesIO(compiled.save_to_buffer()))(X, 4), X * 6)
        torch = pytest.importorskip("torch")
        assert relight.to_torch(compiled)(torch.ones(1), 4).item() == 6


@pytest.mark.parametrize("library", ["numpy", "torch"])
class TestAnArgumentThatIsAGlobal:
    @pytest.mark.parametrize(
        "make",
        [
            lambda x: x,
            lambda x: [x],
            lambda x: {"a": [x]},
            lambda x: Config(bias=x),
            lambda x: (x, 1),
        ],
        ids=["tensor", "list", "dict", "object", "tuple"],
    )
    def test_is_that_global(self, script, library, make):
        ones = pytest.importorskip(library).ones
        kept, other = make(ones(2)), make(ones(2))

        def is_kept(value, *nested):
            return value is kept, nested[0][0] is not kept

        compiled = script(is_kept)
        for value in (other, kept, kept, other, other, kept):
            assert compiled(value, [value]) == is_kept(value, [value])

    def test_gives_results_of_its_kind(self, script, library):
        ones = pytest.importorskip(library).ones
        kept, other = ones(2), ones(2)

        @script
        def scaled(x: Tensor):
            return x, x * (2 if x is kept else 3)

        for value, factor in ((kept, 2), (kept, 2), (other, 3), (other, 3), (kept, 2)):
            same, product = scaled(value)
            assert same is value and type(product) is type(kept)
            assert product.tolist() == [factor] * 2
