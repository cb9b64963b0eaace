"""`relight.script` as Python calls it: values in and out, errors, and what stays in Python."""

import copy
import dataclasses
import enum
import inspect
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pytest
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback
from support.optional_torch import torch
from support.values import floats

import relight
from relight import Tensor


@pytest.fixture(params=ENGINES)
def script(request):
    return relight.script(engine=request.param)


@relight.script
def clip(xs: list[float], top: float = 1.0) -> list[float]:
    """Caps each."""
    return [min(x, top) for x in xs]


def test_a_script_looks_like_its_function():
    assert (clip.__name__, clip.__doc__) == ("clip", "Caps each.")
    assert list(inspect.signature(clip).parameters) == ["xs", "top"]
    assert repr(clip) == "<script clip(xs: list[float], top: float = 1.0) -> list[float]>"
    assert str(clip.graph).startswith("graph(%xs : float[], %top : float):")
    assert relight.script(clip) is clip
    assert isinstance(clip, relight.ScriptFunction)
    assert pickle.loads(pickle.dumps(clip)) is copy.deepcopy(clip) is clip


def test_numbers_keep_their_kind(script):
    clipped = script(clip.__wrapped__)
    for args in [([2.0, 0.5],), ([2, 0.5], 1), ([], 3), ((True,), 2.0), ([2.0],)]:
        assert repr(clipped(*args)) == repr(clip.__wrapped__(*args))
    assert repr(clipped(top=np.float32(0.5), xs=[np.float64(2)])) == "[0.5]"


@pytest.mark.parametrize(
    ("args", "keywords", "class_", "message"),
    [
        ((), {}, TypeError, "missing a required argument: 'xs'"),
        (([1.0], 1.0, 2), {}, TypeError, "too many positional"),
        (([1.0],), {"tops": 1}, TypeError, "unexpected keyword argument 'tops'"),
        ((["a"],), {}, TypeError, r"`xs` must be List\[float\], not List\[str\]"),
        ((None,), {}, TypeError, "not NoneType"),
        (([1.0], 2**63), {}, OverflowError, "64 bits"),
    ],
)
def test_wrong_arguments_are_named(args, keywords, class_, message):
    with pytest.raises(class_, match=message) as caught:
        clip(*args, **keywords)
    assert isinstance(caught.value, relight.ExecutionError)


def test_unannotated_parameters_specialise(script):
    @script
    def add(a, b):
        return a + b

    assert "Tensor" in str(add.graph)
    x = floats(2)
    assert_same([add(x, 1), add(1, 2), add("a", "b"), add([1], [0.5])], [x + 1, 3, "ab", [1, 0.5]])
    with pytest.raises(relight.CompileError, match=r"`\+` cannot take a `str` and an `int`"):
        add("a", 1)


def test_any_and_variadic_parameters(script):
    @script
    def flatten(value: Any, *more: int, **named: float) -> list[Any]:
        if isinstance(value, list):
            return [leaf for item in value for leaf in flatten(item)] + [*more, *named.values()]
        return [value]

    assert flatten([1, ["a", [None]], []], 2, 3, last=0.5) == [1, "a", None, 2, 3, 0.5]
    with pytest.raises(TypeError, match="`more` must be int, not str"):
        flatten([], "x")


def test_a_function_argument_is_compiled_with_the_call(script):
    @script
    def apply(step: Callable[[int], int], n: int) -> int:
        return step(step(n))

    with pytest.raises(relight.CompileError, match="call it first"):
        str(apply.graph)
    offset = 3
    assert [apply(lambda n: n + offset, 1), apply(abs, -2), apply(lambda n: n * n, 3)] == [7, 2, 81]


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


class Span(NamedTuple):
    start: int
    weights: Tensor


@dataclasses.dataclass
class Account:
    balance: int
    history: list[int] = dataclasses.field(default_factory=list)
    partner: "Account | None" = None


def test_the_callers_own_classes_come_back(script):
    @script
    def build(mode: Mode, span: Span) -> tuple[Mode, Span, Account]:
        return Mode.SLOW if mode is Mode.FAST else mode, span._replace(start=9), Account(span.start)

    weights = floats(2)
    mode, span, account = build(Mode.FAST, Span(4, weights))
    assert mode is Mode.SLOW and account == Account(4)
    assert type(span) is Span and span.start == 9 and span.weights is weights


def test_changes_to_arguments_reach_the_caller(script):
    @script
    def change(xs: list[int], rows: dict[str, list[Tensor]], seen: set[int], a: Account) -> Account:
        for i in range(len(xs)):
            xs[i] += i
        rows["a"][0] *= 2
        rows["b"] = [rows["a"][0] + 1]
        seen.add(len(xs))
        a.history.append(a.balance)
        a.balance += 1
        a.partner = Account(0, partner=a)
        return a

    xs, x, seen, account = [1, 1], np.ones(1, np.float32), set(), Account(5)
    rows, history = {"a": [x]}, account.history
    for _ in range(2):
        assert change(xs, rows, seen, account) is account
    assert_same([xs, rows, seen], [[1, 3], {"a": [x * 0 + 4], "b": [x * 0 + 5]}, {2}])
    assert rows["a"][0] is x and account.history is history and account.partner.partner is account
    assert (account.balance, history) == (7, [5, 6])


def test_changes_before_an_error_stay(script):
    @script
    def fail(xs: list[Tensor], account: Account) -> int:
        xs.pop()
        account.balance = 0
        return 1 // account.balance

    xs, account = [floats(1)], Account(1)
    with pytest.raises(ZeroDivisionError):
        fail(xs, account)
    assert (xs, account.balance) == ([], 0)


def test_one_list_passed_twice_is_one_list(script):
    @script
    def push(a: list[float], b: list[int]) -> float:
        a.append(0.5)
        return b[-1] * 2

    shared = [1]
    assert push(shared, shared) == 1.0 and shared == [1, 0.5]


def test_a_long_chain_of_objects(script):
    @script
    def extend(account: Account, count: int) -> Account:
        for i in range(count):
            account = Account(i, partner=account)
        return account

    chain, length = extend(extend(Account(-1), 3000), 1), 0
    while chain:
        chain, length = chain.partner, length + 1
    assert length == 3002


class Tree(NamedTuple):
    weight: Tensor
    children: "list[Tree]"


def test_a_named_tuple_that_holds_its_own_kind(script):
    @script
    def doubled(tree: Tree) -> Tree:
        return Tree(tree.weight * 2, [doubled(child) for child in tree.children])

    x = floats(1)
    result = doubled(Tree(x, [Tree(x + 1, [Tree(x, [])])]))
    assert_same(result, (x * 2, [((x + 1) * 2, [(x * 2, [])])]))
    assert type(result.children[0]) is Tree


def test_a_generator_runs_as_it_is_read(script):
    @script
    def halves(x: Tensor, log: list[int]) -> Iterator[Tensor]:
        for i in range(2):
            log.append(i)
            yield x / 2**i
        raise ValueError("done")

    x, log = floats(2), []
    source = halves(x, log)
    assert log == []
    assert_same([next(source), log.copy(), next(source)], [x, [0], x / 2])
    with pytest.raises(ValueError, match="done"):
        next(source)


def test_torch_tensors_in_give_torch_tensors_out(script):
    @script
    def double(x: torch.Tensor):
        x *= 2
        return x, x + 1, x.dtype, x.shape

    x = torch.ones(2, dtype=torch.bfloat16)
    same, more, dtype, shape = double(x)
    assert same is x and torch.equal(more, torch.full((2,), 3, dtype=torch.bfloat16))
    assert dtype is torch.bfloat16 and type(shape) is torch.Size
    with pytest.raises(NotImplementedError, match="requires grad"):
        double(torch.ones(1, requires_grad=True))


def test_tensor_code_becomes_one_native_call():
    @dataclasses.dataclass
    class Layer:
        weight: Tensor
        gain: float = 2.0

    def forward(x: Tensor, layers: list[Layer]) -> Span:
        with torch.no_grad():
            for layer in layers:
                x = torch.relu(x @ layer.weight.T) * layer.gain
        batch, *_ = x.shape
        return Span(batch, x[..., :2].softmax(-1))

    script = relight.script(forward, engine="native")
    for _ in range(2):
        x, weights = floats(3, 4), [floats(4, 4), floats(5, 4)]
        expected = forward(torch.from_numpy(x), [Layer(torch.from_numpy(w)) for w in weights])
        args = x, [Layer(w) for w in weights]
        assert script.explain(*args).is_native
        with no_fallback():
            assert_same(script(*args), (3, expected.weights.numpy()))


def test_warmup_leaves_the_arguments_alone():
    @relight.script(engine="auto")
    def accumulate(total: Tensor, x: Tensor) -> None:
        total += x

    total, x = np.zeros(2, np.float32), floats(2)
    accumulate.warmup(total, x)
    with no_fallback():
        accumulate(total, x)
    assert_same(total, x)


@pytest.mark.parametrize(
    "body",
    [
        "n + 1",
        "-n - 2",
        "n * 2",
        "2**n",
        "n << 1",
        "-(-n - 1)",
        "abs(-n - 1)",
        "(-n - 1) // -1",
        "int(1e19)",
        "round(float(n))",
        "sum([n, 1])",
        "math.factorial(n)",
        "int('9' * 20)",
    ],
)
def test_an_int_has_64_bits(body):
    for engine in ENGINES:
        unit = relight.CompilationUnit(f"def f(n: int):\n    return {body}", engine=engine)
        with pytest.raises(OverflowError):
            unit.f(2**63 - 1)


class LedgerError(Exception):
    def __init__(self, account: Account) -> None:
        super().__init__(f"balance {account.balance}")
        self.account = account


def check_balance(account: Account) -> None:
    if account.balance < 0:
        raise LedgerError(account)


def test_an_exception_keeps_its_class_and_shows_the_call_stack(script):
    @script
    def audit(account: Account) -> None:
        try:
            check_balance(account)
        finally:
            account.balance = 0

    account = Account(-1)
    with pytest.raises(LedgerError) as caught:
        audit(account)
    assert isinstance(caught.value, relight.ExecutionError) and caught.value.account is account
    lines = [line.strip() for line in str(caught.value).splitlines()]
    assert lines[0] == "balance -1"
    assert [line.rpartition(", in ")[2] for line in lines if ", in " in line] == [
        "audit",
        "check_balance",
    ]


def test_what_relight_lacks_cannot_be_caught(script):
    @script
    def root(x: float) -> float:
        try:
            return x**0.5
        except Exception:
            return 0.0

    assert root(4.0) == 2.0
    with pytest.raises(NotImplementedError, match="negative float to a fractional power"):
        root(-4.0)


def test_endless_recursion_is_a_limit(script):
    def dive(n: int) -> int:
        return n if n < 0 else dive(n + 1)

    with pytest.raises(relight.LimitError):
        script(dive)(0)


@relight.script
def is_even(n: int) -> bool:
    return n == 0 or is_odd(n - 1)


@relight.script
def is_odd(n: int) -> bool:
    return n != 0 and is_even(n - 1)


@relight.script
class Counter:
    def __init__(self, start: int) -> None:
        self.count = start

    def next(self) -> "Counter":
        return Counter(self.count + 1)

    @relight.script
    def times(self, n: int) -> int:
        return self.count * n


def test_decorated_definitions_may_refer_to_themselves_and_ahead():
    assert (is_even(6), is_odd(6)) == (True, False)
    assert isinstance(Counter, type) and Counter(1).next().times(5) == 10
    assert relight.script(lambda: Counter(1).next().times(2))() == 4


def test_scripting_a_class_checks_its_methods():
    class Broken:
        def __init__(self) -> None:
            self.n = 1

        def text(self) -> str:
            return self.n

    with pytest.raises(relight.CompileError, match="must be `str`, not `int`"):
        relight.script(Broken)


def test_export_has_an_unannotated_method_checked():
    class Lazy:
        def shout(self, text):
            return text.upper()

    class Eager:
        @relight.export
        def shout(self, text):
            return text.upper()

    assert relight.script(Lazy) is Lazy
    with pytest.raises(relight.CompileError, match=r"Tensor\.upper"):
        relight.script(Eager)


def test_a_global_that_the_script_changes_stays_the_callers(script):
    log, account = [], Account(0)

    @script
    def record(x: Tensor) -> Account:
        log.append(x * 2)
        account.balance += len(log)
        return account

    x = floats(1)
    assert record(x) is record(x) is account and account.balance == 3
    log.clear()
    account.balance = 10
    record(x)
    assert_same((log, account.balance), ([x * 2], 11))


def test_a_plan_never_stands_in_for_binding(script):
    @script
    def pack(*items: Tensor, scale: float = 1.0):
        return items[0] * scale

    x = floats(2)
    assert_same(pack(x, scale=2.0), x * 2)
    with pytest.raises(TypeError, match="must be Tensor"):
        pack((x,), 2.0)


def test_a_wrapper_that_takes_anything_waits_for_the_call(script):
    def doubled(function):
        return lambda *args, **keywords: function(*args, **keywords) * 2

    @script
    @doubled
    def length(text: str) -> int:
        return len(text)

    assert length("abc") == length(text="xyz") == 6


def test_bare_containers_wait_for_the_call(script):
    @script
    def total(values: list, table: dict) -> int:
        return sum(values) + table["a"]

    assert total([1, 2], {"a": 3}) == 6


def test_torchs_decorators(script):
    @torch.jit.interface
    class Named:
        def name(self) -> str:
            pass

    @torch.jit.script
    class Dog:
        def __init__(self) -> None:
            self.legs = 4

        def name(self) -> str:
            return "dog"

    def greet(pet: Named) -> str:
        word: torch.jit.Final[str] = "hello "
        return word + pet.name()

    assert script(greet)(Dog()) == script(lambda: greet(Dog()))() == "hello dog"


def test_is_scripting_hides_a_branch(script):
    def where() -> str:
        if not (relight.is_scripting() and torch.jit.is_scripting()):
            return open(__file__).mode
        return "compiled"

    assert script(where)() == "compiled"


def test_ignored_functions_run_in_python(script):
    calls = []

    @relight.ignore
    def median(x: np.ndarray, notes: list[Tensor], *, account: Account) -> float:
        calls.append(type(x))
        x[0] = 0
        notes.append(x * 2)
        account.balance += 1
        return np.median(x).item()

    @script
    def use(x: Tensor) -> tuple[float, Tensor, int]:
        notes: list[Tensor] = []
        account = Account(1)
        return median(x, notes, account=account), notes[0] + x, account.balance

    for _ in range(2):
        x = np.array([9.0, 1.0, 2.0])
        assert_same(use(x), (1.0, np.array([0.0, 3.0, 6.0]), 2))
    assert calls == [np.ndarray] * 2


def test_an_ignored_function_is_held_to_its_annotation(script):
    @relight.ignore
    def lying() -> int:
        return "one"

    with pytest.raises(relight.ExecutionError, match="must return an `int`, not a `str`"):
        script(lambda: lying() + 1)()


def test_an_unused_function_raises_when_it_is_reached(script):
    @relight.unused
    def plot(x):
        import matplotlib  # noqa: F401

    @script
    def show(n: int) -> int:
        if n:
            plot(n)
        return n

    assert show(0) == 0
    with pytest.raises(relight.ExecutionError, match="`plot`, which is marked `unused`"):
        show(1)


def test_forked_calls_run_side_by_side(script):
    barrier = threading.Barrier(2, timeout=30)

    @relight.ignore
    def meet() -> int:
        barrier.wait()
        return threading.get_ident() % 2**62

    def fail() -> int:
        raise KeyError("lost")

    @script
    def both() -> tuple[bool, str, relight.Future[int]]:
        other = relight.fork(meet)
        try:
            outcome = str(relight.fork(fail).wait())
        except KeyError as error:
            outcome = str(error)
        return meet() != relight.wait(other), outcome, relight.fork(len, "abc")

    differ, outcome, future = both()
    assert (differ, outcome, future.wait()) == (True, "'lost'", 3)


def test_many_threads_may_call_one_script(script):
    @script
    def total(xs):
        return sum(xs)

    results = {}
    inputs = [[1, 2], [0.5], (True,), [np.ones(1)]] * 2
    threads = [
        threading.Thread(target=lambda i=i: results.update({i: total(inputs[i])})) for i in range(8)
    ]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert_same([results[i] for i in range(8)], [sum(xs) for xs in inputs])


@relight.custom_op("script_tests::shift")
def shift(x: Tensor, by: float = 1.0) -> Tensor:
    return x + np.float32(by)


@relight.custom_class("script_tests::Tally")
class Tally:
    def __init__(self, start: int) -> None:
        self._total = start

    def add(self, n: int) -> int:
        self._total += n
        return self._total

    @property
    def total(self) -> int:
        return self._total


def test_custom_operators_and_classes(script):
    @script
    def use(x: Tensor, given: Tally) -> tuple[Tensor, int, Tally]:
        made = Tally(given.add(1))
        return torch.ops.script_tests.shift(shift(x), by=2), made.add(n=10) + given.total, made

    x = floats(2)
    shifted, total, made = use(x, Tally(4))
    assert_same((shifted, total, made.total), (x + 1 + 2, 20, 15))


def test_a_custom_instance_in_a_global_is_that_instance(script):
    tally = Tally(4)

    @script
    def use(given: Tally) -> tuple[int, bool, Tally]:
        return tally.add(1), given is tally, tally

    assert [use(tally), use(Tally(0))] == [(5, True, tally), (6, False, tally)]


def test_a_loaded_module_can_be_called(script):
    layer = torch.nn.Linear(3, 2)
    loaded = load(layer)

    @script
    def twice(x: Tensor) -> tuple[Tensor, bool]:
        return loaded(x) + loaded.forward(x) - loaded.bias, loaded.training

    x = floats(1, 3)
    assert_same(twice(x), ((2 * layer(torch.from_numpy(x)) - layer.bias).detach().numpy(), True))


def test_a_function_that_torch_has_scripted_can_be_called(script):
    @torch.jit.script
    def theirs(x: torch.Tensor, dtype: int) -> list[int]:
        return x.to(dtype).size()

    assert script(lambda x: theirs(x, x.dtype) + [0])(floats(2, 3)) == [2, 3, 0]  # noqa: RUF005


@pytest.mark.parametrize(
    ("target", "class_", "message"),
    [
        (3, TypeError, "takes a function, a class or a module, not int"),
        (len, relight.CompileError, "`len` has no Python source"),
    ],
)
def test_what_cannot_be_scripted(target, class_, message):
    with pytest.raises(class_, match=message):
        relight.script(target)


def test_the_markers_work_in_plain_python():
    assert relight.annotate(list[int], []) == [] and not relight.is_scripting()
    assert relight.wait(relight.fork(max, 1, 2)) == 2 and isinstance(floats(1), Tensor)
    assert relight.isinstance({"a": (1, None)}, dict[str, tuple[int, int | None]])
    assert not relight.isinstance([1, "a"], list[int])


def test_tensor_code_needs_no_torch(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import sys; sys.modules['torch'] = None\n"
        "import numpy as np, relight\n"
        "assert 'relight.frontend.python' not in sys.modules\n"
        "@relight.script\n"
        "def f(x: relight.Tensor):\n"
        "    return x.float().softmax(0).sum().item(), x.dtype, x.device, x.shape\n"
        "print(*f(np.arange(1)))\n"
        "text = 'import torch.nn.functional as F\\ndef g(x): return F.relu(torch.cat([x, -x]).to(torch.int8))'\n"
        "print(repr(relight.CompilationUnit(text).g(np.ones(1))))\n"
    )
    printed = subprocess.run([sys.executable, program], capture_output=True, text=True)
    assert printed.stdout == "1.0 int64 cpu torch.Size([1])\narray([1, 0], dtype=int8)\n", (
        printed.stderr
    )
