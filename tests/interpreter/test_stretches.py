"""Stretches that run on bare arrays must do just what their operators do."""

import os
import random
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import shrinking_loops as loops
from support.against_torch import check
from support.engines import load
from support.values import RNG, floats

import relight
from relight.interpreter import shortcuts
from relight.interpreter.engine import PythonEngine, as_program
from relight.interpreter.stretches import sites
from relight.tensor import interop
from relight.tensor.layout import same_places
from relight.tensor.primitive import Primitive


@pytest.fixture
def hot(monkeypatch):
    monkeypatch.setattr(sites, "HOT_RUNS", 0)


def boxes(count):
    corners = RNG.uniform(0, 60, (count, 2))
    sides = RNG.uniform(10, 40, (count, 2))
    return np.concatenate([corners, corners + sides], 1).astype(np.float32), floats(count), 0.3


SUPPRESSIONS = [getattr(loops, name) for name in dir(loops) if name.startswith("suppress")]


@pytest.mark.parametrize("loop", SUPPRESSIONS)
def test_suppression_keeps_what_pytorch_keeps(loop):
    check(loop, *map(boxes, (200, 1, 150, 2)), engines=["python"])


def test_other_loops_whose_shapes_depend_on_data():
    check(loops.beam_search, (floats(30, 30), 4, 50), (floats(9, 9), 3, 50), engines=["python"])
    check(loops.masked_roots, (np.abs(floats(50)) * 20 + 1,), engines=["python"])
    check(loops.farthest_points, (floats(80, 3), 60), (floats(9, 2), 5), engines=["python"])


def test_a_hot_loop_reaches_no_primitive():
    module, args = load(loops.suppress_by_coordinates, "python"), boxes(200)
    kept = [module(*args) for _ in range(5)]
    with mock.patch.object(Primitive, "__call__", autospec=True) as call:
        call.side_effect = lambda primitive, *operands: primitive.run(*operands)
        assert module(*args) == kept[0]
    # Only what comes before the loop does.
    assert call.call_count < 10 < len(kept[0])


def test_a_tape_sees_a_stretch_that_ran_without_one(hot):
    module = load(
        """def f(x, tracks: bool):
  if tracks:
    x.requires_grad_(True)
  y = (x[1:] * x[:-1]).sum()
  return torch.autograd.grad([y], [x])[0] if tracks else y""",
        "python",
    )
    x = np.array([1, 2, 4], np.float32)
    assert module(x, False) == 10
    assert module(x, True).tolist() == [2, 5, 2]


def test_a_write_is_made_once_and_only_after_the_checks(hot):
    module = load("def f(x, i: int):\n  return x.add_(x[i] * 2)", "python")
    x = np.array([1, 2], np.float32)
    module(x, 0)
    with pytest.raises(relight.ExecutionError, match="index 2 is out of range"):
        module(x, 2)
    assert x.tolist() == [3, 4]
    x.flags.writeable = False
    with pytest.raises(relight.ExecutionError, match="read-only"):
        module(x, 0)


# `A` and `B` are earlier tensors, `I` is an index, `M` a mask, `D` a dimension and `N` a number.
STEPS = """
A + B; A - B; A * B; A / B; A * N; N - A; A // N; A % N; A < N; A == B; A & B; -A; A ** 2
torch.add(A, B, alpha=2); torch.max(A, B); A.clamp(min=N); A.clamp(N, N); A.relu(); A.sigmoid()
torch.where(M, A, B); A.masked_fill(M, 2); aten.gelu(A); A.softmax(D); A.to(6); A.to(4)
A.type_as(B); A.clone(); A.sum(); A.sum(D); A.prod(D, True); A.any(); A.max(); A.amin(D); A > 0
A.argmax(); A.argmin(D, True); A.select(D, n); A[n]; A[n:]; A[:n]; A[:, n:2]; A[1:]; A[:, 0]
A.unsqueeze(D); A.squeeze(D); A.squeeze(); A.view(-1); A.reshape(n, -1); A.t(); A[::2]
A[I]; A[:, I]; A[I, I]; A[I, :, I]; A[M]; A[:, M]; A[A > 0]; A.index_select(D, I); A[I]; A[M]
A.masked_select(M); A.nonzero(); torch.where(M)[0]; torch.cat([A, B], D); torch.cat([A, A], D)
B + int(A); B * float(A); B - A.item(); B + A.numel(); B * (A.size(D) - n); torch.tensor(n) + A
torch.tensor(r, dtype=A.dtype); A.add_(B); A.mul_(N); A.relu_(); A.copy_(B); A.fill_(3)
A.zero_(); A.masked_fill_(M, 1); A.index_put_([I], B); A.index_put_([M], B); A.sub_(A[0])
A.index_put_([I], A[I] * 2); A.index_put_([M], A[M] + 1); A.index_put_([I, I], B); A[n].copy_(B)
""".replace("\n", ";")
DTYPES = [np.float32] * 5 + [np.int64, np.float64, np.int8, np.uint8, np.bool_, np.float16]


def random_source(rng):
    names, lines = ["a", "b"], ["def f(a, b, i, m, n: int, r: float):"]
    steps = [step.strip() for step in STEPS.split(";") if step.strip()]
    for step in rng.choices(steps, k=rng.randint(1, 3)):
        numbers, dims = ["n", "r", "2", "0", "0.5", "300"], ["0", "0", "1", "-1"]
        choices = {"A": names[-1:] * 2 + names, "B": names, "N": numbers, "D": dims}
        choices |= {"I": ["i"], "M": ["m"]}
        text = "".join(rng.choice(choices[c]) if c in choices else c for c in step)
        names.append(f"t{len(names)}")
        lines.append(f"  {names[-1]} = {text}")
    return "\n".join([*lines, f"  return [{names[-1]}, {rng.choice(names)}]"])


def random_arguments(kinds, seed):
    """Their dtypes and ranks go by `kinds`, and the rest by `seed`."""
    kinds, rng, values = random.Random(kinds), random.Random(seed), np.random.default_rng(seed)
    usual = rng.choice([3, 3, 3, 2, 1, 0])

    def array(dtype, ranks, low=-3):
        sizes = [
            usual if rng.random() < 0.85 else rng.randrange(4) for _ in range(kinds.choice(ranks))
        ]
        wide = values.uniform(low, 3, [2 * size for size in sizes]).astype(np.float32)
        wide = np.asarray(wide > 0 if dtype is np.bool_ else wide).astype(dtype)
        part = wide[(*(slice(size) for size in sizes), ...)]
        expanded = np.broadcast_to(part[..., :1], sizes) if sizes else part
        return rng.choice([part.copy()] * 5 + [part, part.copy("F"), expanded])

    dtype = kinds.choice(DTYPES)
    a = array(dtype, [0, 1, 1, 2, 2, 3])
    b = array(kinds.choice([dtype, dtype, kinds.choice(DTYPES)]), [0, 1, 1, 2])
    index = array(np.int64, [0, 1, 1, 1, 2], rng.choice([0, -5]))
    arrays = [a, a if rng.random() < 0.1 else b, index, array(np.bool_, [1, 1, 2])]
    return [*map(interop.share, arrays), rng.choice([0, 1, 1, 2, -1, -2, 7]), rng.random()]


def outcome(function, args):
    """Every tensor that the caller can see afterwards, or the message of the failure."""
    try:
        return [*args[:4], *as_program(function, None, *args)]
    except relight.ExecutionError as error:
        return str(error), [tensor.array.tobytes() for tensor in args[:4]]


def assert_alike(actual, expected):
    if isinstance(expected, tuple):
        assert actual == expected
        return
    assert not isinstance(actual, tuple), actual
    for mine, wanted in zip(actual, expected):
        assert (mine.dtype, mine.sizes, mine.offset) == (wanted.dtype, wanted.sizes, wanted.offset)
        assert same_places(mine.sizes, mine.strides, wanted.strides)
        assert [mine is t for t in actual] == [wanted is t for t in expected]
        sharing = [
            [t.storage is one.storage for t in all]
            for one, all in ((mine, actual), (wanted, expected))
        ]
        assert sharing[0] == sharing[1]
        # A view that is made anew shows what the storage holds, whatever array came with it.
        for array in (mine.array, mine.view(mine.sizes, mine.strides).array):
            np.testing.assert_array_equal(array, wanted.array, strict=True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RELIGHT_RANDOM_PROGRAMS", 200)) // 50))
def test_random_stretches_do_what_their_operators_do(seed, hot):
    rng = random.Random(seed)
    for _ in range(50):
        source = random_source(rng)
        function = load(source, "python").forward._function
        with (
            mock.patch.dict(shortcuts.SHORTCUTS, clear=True),
            mock.patch("relight.interpreter.codegen.divided", lambda block: block.nodes),
        ):
            plain = PythonEngine().compiled(function)
        for kinds in rng.sample(range(10**6), 3):
            translated = PythonEngine().compiled(function)
            for values in rng.sample(range(10**6), 5):
                results = [outcome(f, random_arguments(kinds, values)) for f in (translated, plain)]
                try:
                    assert_alike(*results)
                except AssertionError as error:
                    error.add_note(f"{source}\n{random_arguments(kinds, values)}")
                    raise


def test_a_long_stretch_holds_few_arrays_at_once(hot):
    module, x = load("def f(x):\n  return x" + " * 1.5" * 20, "python"), floats(1 << 18)
    tracemalloc.start()
    try:
        results = [module(x)[0] for _ in range(2)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert results == pytest.approx([x[0] * 1.5**20] * 2, rel=1e-5)
    assert peak < 6 * x.nbytes
