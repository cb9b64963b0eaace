"""`torch.cond`, `torch.while_loop`, `scan`, `map` and `vmap`, recorded as branches and loops.

PyTorch hands their functions to Dynamo, where the observer could not watch them. So while tracing
they are replaced by the functions here, which are plain Python except under the observer.
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.utils._pytree import (
    _broadcast_to_and_flatten,
    tree_flatten,
    tree_leaves,
    tree_map,
    tree_unflatten,
)

from relight.bridge.tracing import places
from relight.bridge.tracing.examples import SYMBOLS, example_of, unrecorded
from relight.bridge.tracing.observer import OBSERVER, Observer, is_recording, redirecting
from relight.bridge.tracing.snapshots import Snapshot
from relight.bridge.tracing.steps import Block
from relight.errors import CompileError, Error, Label, UnsupportedError, raise_if_from_handler

Function = Callable[..., Any]


class Failure(NamedTuple):
    """Stands for a block that the example does not enter, and on whose values it raises."""

    assumption: str
    captured: Sequence[Any] = ()

    def run(self, arguments: Sequence[Any], captured: Sequence[Any]) -> list[Any]:
        raise CompileError(f"a loop is recorded once, but not in every trip {self.assumption}")


class Branch(NamedTuple):
    """Its operands are the condition, and what each block captured."""

    then: Block | Failure
    otherwise: Block | Failure

    def sides(self, operands: Sequence[Any]) -> list[tuple[Block | Failure, Sequence[Any]]]:
        middle = 1 + len(self.then.captured)
        return [(self.then, operands[1:middle]), (self.otherwise, operands[middle:])]

    def run(self, operands: Sequence[Any]) -> list[Any]:
        block, captured = self.sides(operands)[not operands[0]]
        return block.run((), captured)


class Loop(NamedTuple):
    """Its operands are the first values of those that it carries, and what is captured."""

    test: Block
    body: Block | Failure
    carried: int

    def parts(self, operands: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        """What is carried, what the test captured, and what the body did."""
        middle = self.carried + len(self.test.captured)
        return operands[: self.carried], operands[self.carried : middle], operands[middle:]

    def run(self, operands: Sequence[Any]) -> Sequence[Any]:
        carried, of_test, of_body = self.parts(operands)
        while self.test.run(carried, of_test)[0]:
            carried = self.body.run(carried, of_body)
        return carried


class _Layout(NamedTuple):
    """What Python can tell of a nest of tensors and numbers without a check."""

    spec: Any
    kinds: list[str]


def _flattened(nest: Any) -> tuple[_Layout, list[Any]]:
    leaves, spec = tree_flatten(nest)
    return _Layout(spec, [*map(_kind, leaves)]), [each for each in leaves if each is not None]


def _kind(leaf: Any) -> str:
    if torch.is_tensor(leaf):
        with unrecorded():
            return f"{leaf.dim()}-d {leaf.dtype}"
    if leaf is not None and not isinstance(leaf, (int, float, *SYMBOLS)):
        what = f"`{type(leaf).__name__}` objects that leave a branch or go round a loop"
        raise UnsupportedError(what, Label(places.here()))
    return "None" if leaf is None else type(example_of(leaf)).__name__


def _unflattened(layout: _Layout, values: Sequence[Any]) -> Any:
    given = iter(values)
    return tree_unflatten([None if k == "None" else next(given) for k in layout.kinds], layout.spec)


def _require_alike(subject: str, *layouts: _Layout) -> None:
    if any(each != layouts[0] for each in layouts):
        shown = (str(tree_unflatten(each.kinds, each.spec)).replace("'", "") for each in layouts)
        raise CompileError(f"{subject} differ: {' and '.join(shown)}", Label(places.here()))


def _without_effects(function: Function, args: Sequence[Any]) -> Any:
    """Calls a branch or a loop's body. Tracing does so once, so it must keep no Python state."""
    with unrecorded():
        state = Snapshot({"": function})
    try:
        result = function(*args)
    finally:
        with unrecorded():
            changes = state.changes()
            state.restore()
    if changes:
        what = f"a branch or a loop whose function changes `{changes[0].name}`"
        raise UnsupportedError(what, Label(places.here()), help="return the new value instead")
    return result


def _optional_block(
    observer: Observer, function: Function, examples: Sequence[Any], runs: bool
) -> Block | Failure:
    """`runs` says whether the example enters it."""
    try:
        return observer.block(function, examples, runs)
    except Exception as error:
        raise_if_from_handler(error)
        if runs or isinstance(error, Error):
            raise
        span = places.here()
        assumption = f"the code that raised `{type(error).__name__}` for the example is left out"
        observer.note(span, assumption)
        return Failure(f"{assumption} at {places.described(span)}")


def cond(pred: Any, true_fn: Function, false_fn: Function, operands: Any = ()) -> Any:
    observer = OBSERVER.get()
    if not (observer and isinstance(pred, (torch.Tensor, *SYMBOLS))):
        return (true_fn if pred else false_fn)(*operands)
    with unrecorded():
        answer = bool(example_of(pred))
    layouts: list[_Layout] = []

    def side(function: Function) -> list[Any]:
        layout, results = _flattened(_without_effects(function, operands))
        layouts.append(layout)
        return results

    branch = Branch(
        _optional_block(observer, lambda: side(true_fn), (), answer),
        _optional_block(observer, lambda: side(false_fn), (), not answer),
    )
    _require_alike("the results of the branches", *layouts)
    given = [pred, *branch.then.captured, *branch.otherwise.captured]
    return _unflattened(layouts[0], observer.step(branch, given, branch.run))


def while_loop(cond_fn: Function, body_fn: Function, carried_inputs: Any) -> Any:
    carried = tuple(carried_inputs)
    if not (observer := OBSERVER.get()):
        while cond_fn(*carried):
            carried = tuple(body_fn(*carried))
        return carried
    layout, first = _flattened(carried)

    def test(*values: Any) -> list[Any]:
        return [_without_effects(cond_fn, _unflattened(layout, values))]

    def body(*values: Any) -> list[Any]:
        given = _unflattened(layout, values)
        after, results = _flattened(tuple(_without_effects(body_fn, given)))
        _require_alike("what the loop takes and what its body gives", layout, after)
        return results

    examples = observer.recorder.lend(first)
    tested = observer.block(test, examples, True)
    with unrecorded():
        runs = bool(tested.run(examples, [each.example for each in tested.captured])[0])
    loop = Loop(tested, _optional_block(observer, body, examples, runs), len(first))
    given = [*first, *loop.test.captured, *loop.body.captured]
    # On values that it was not meant for, the loop might never end.
    run = loop.run if observer.is_entered else lambda _: examples
    return _unflattened(layout, observer.step(loop, given, run))


def scan(combine_fn: Function, init: Any, xs: Any, *, dim: int = 0, reverse: bool = False) -> Any:
    """The first trip is recorded by itself, and gives the sizes of the stacked results."""
    if dim:
        raise UnsupportedError("tracing a `scan` along another dimension than the first")
    count = tree_leaves(xs)[0].size(0)

    def trip(number: Any, carry: Any) -> tuple[Any, Any, Any]:
        row = count - 1 - number if reverse else number
        return row, *combine_fn(carry, tree_map(lambda x: x[row], xs))

    def body(number: Any, carry: Any) -> tuple[Any, Any]:
        row, carry, ys = trip(number, carry)
        for stack, y in zip(tree_leaves(stacks), tree_leaves(ys)):
            stack[row] = y
        return number + 1, carry

    _, carry, ys = trip(0, init)
    stacks = tree_map(lambda y: y.expand(count, *y.shape).clone(), ys)
    return while_loop(lambda number, _: number < count, body, (1, carry))[1], stacks


def map_rows(f: Function, xs: Any, *args: Any) -> Any:
    return scan(lambda carry, x: (carry, f(x, *args)), (), xs)[1]


def vmap(
    func: Function,
    in_dims: Any,
    out_dims: Any,
    randomness: str,
    _: Any,
    /,
    *args: Any,
    **named: Any,
) -> Any:
    """A loop, since export records no batching rule."""
    if randomness == "same":
        raise UnsupportedError('tracing `vmap` with `randomness="same"`', Label(places.here()))
    leaves, spec = tree_flatten(args)
    dims = _broadcast_to_and_flatten(in_dims, spec)
    moved = {i: leaves[i].movedim(dim, 0) for i, dim in enumerate(dims) if dim is not None}

    def call(rows: dict[int, Any]) -> Any:
        given = [rows.get(i, leaf) for i, leaf in enumerate(leaves)]
        return func(*tree_unflatten(given, spec), **named)

    stacks, layout = tree_flatten(map_rows(call, moved))
    places_of_rows = _broadcast_to_and_flatten(out_dims, layout) or out_dims
    results = [y[0] if d is None else y.movedim(0, d) for y, d in zip(stacks, places_of_rows)]
    return tree_unflatten(results, layout)


_REPLACEMENTS = {"cond": cond, "while_loop": while_loop, "scan": scan, "map": map_rows}


def _replacement(*args: Any, **keywords: Any) -> Any:
    return globals()["_relight_replacement"](*args, **keywords)


@contextlib.contextmanager
def replacing_control_flow() -> Iterator[None]:
    """Swaps the code of PyTorch's functions, since libraries have imported them by now."""
    with contextlib.ExitStack() as stack:
        for name, ours in _REPLACEMENTS.items():
            module = importlib.import_module(f"torch._higher_order_ops.{name}")
            theirs = getattr(module, name)
            stack.enter_context(mock.patch.dict(vars(module), _relight_replacement=ours))
            stack.callback(setattr, theirs, "__code__", theirs.__code__)
            theirs.__code__ = _replacement.__code__
        stack.enter_context(redirecting(torch._functorch.apis, "vmap_impl", vmap, is_recording))
        yield
