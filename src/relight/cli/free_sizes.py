"""Finds sizes that a model accepts for the names in made-up tensors, as in `randn:Nx48`."""

from __future__ import annotations

import argparse
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from relight.cli.inputs import SIZE_NAME
from relight.errors import Error, ExecutionError, with_suggestion

Sizes = dict[str, int]
Given = tuple[str, list[int]]

# Multiples of these are tried: any size, a UNet's two usual strides, a chunk and a second of sound.
_UNITS = (2, 16, 64, 512, 16000)
_MOST_TRIES, _MOST_PRODUCT = 200, 1 << 22
# For so many names, all combinations of units are considered. Later names share the last one's.
_MOST_INDEPENDENT = 5


class Names(dict[str, int]):
    """Notes each name that is looked up."""

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, 1)


def given_sizes(text: str) -> Given:
    """The type of `--size`."""
    if not (found := re.fullmatch(rf"({SIZE_NAME})=([0-9]+)(?:,([0-9]+))?", "".join(text.split()))):
        raise argparse.ArgumentTypeError(
            f"it takes a name in capitals and one or two sizes, as in N=512,1024, not {text!r}"
        )
    name, *sizes = filter(None, found.groups())
    if len({*map(int, sizes)}) < len(sizes):
        raise argparse.ArgumentTypeError(f"the two sizes of {name} have to differ")
    return name, [*map(int, sizes)]


def two_choices(
    names: Sequence[str], given: Sequence[Given], check: Callable[..., None]
) -> list[Sizes]:
    """Two that differ in each name, or an empty one if there are no names.

    `check` raises if the model does not accept some choices, one after another.
    """
    known = dict(given)
    for name, sizes in given:
        if name not in names:
            raise Error(with_suggestion(f"no argument has a size named {name}", name, names))
        if sizes != known[name]:
            raise Error(f"--size gives {name} twice")
    if not names:
        return [{}]
    first = _accepted(
        _first_choices(names, {name: sizes[0] for name, sizes in given}),
        check,
        f"the model accepts none of the sizes tried for {', '.join(names)}",
        f"give some that it does, as in `--size {names[0]}=96,192`, or check the other sizes",
    )

    def follow(choices: Iterable[Sizes], name: str) -> Sizes:
        return _accepted(
            choices,
            lambda choice: check(first, choice),
            f"the model accepts {_shown(first)}, and then none of the other sizes tried for {name}",
            "write the number to fix it, or give two with `--size`; "
            "if the model keeps state of that size, add the method that resets it with `--also`",
        )

    second, pairs = first, {name: sizes[1] for name, sizes in given if sizes[1:]}
    if pairs:
        second = follow([first | pairs], ", ".join(pairs))
    for name in (name for name in names if name not in pairs):
        sizes = _other_sizes(first[name], {*first.values(), *second.values()})
        second = follow([second | {name: size} for size in sizes], name)
    return [first, second]


def _shown(choice: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in choice.items())


def _accepted(
    choices: Iterable[Sizes], check: Callable[[Sizes], None], failure: str, advice: str
) -> Sizes:
    """The error that is shown is for the first choice, whose sizes are the easiest to follow."""
    reason = ""
    for choice in choices:
        try:
            check(choice)
        except ExecutionError as error:
            reason = reason or f"With {_shown(choice)}: {error}"
        else:
            return choice
    raise Error(f"{failure}. {reason}\nhelp: {advice}")


def _first_choices(names: Sequence[str], known: Sizes) -> Iterator[Sizes]:
    """The smallest come first. No size that is made up equals another name's."""
    open_ = [name for name in names if name not in known]
    found: list[tuple[int, Sizes]] = []
    for units in itertools.product(_UNITS, repeat=min(len(open_), _MOST_INDEPENDENT)):
        choice = known.copy()
        for name, unit in zip(open_, [*units, *units[-1:] * len(open_)]):
            choice[name] = next(n for n in itertools.count(unit, unit) if n not in choice.values())
        found.append((math.prod(choice[name] for name in open_), choice))
    found.sort(key=lambda each: each[0])
    for position, (product, choice) in enumerate(found[:_MOST_TRIES]):
        if position == 0 or product <= _MOST_PRODUCT:
            yield {name: choice[name] for name in names}


def _other_sizes(size: int, taken: set[int]) -> list[int]:
    """Larger ones that are near come first, since what a model needs is mostly a least size."""
    steps = [unit for unit in (1, *_UNITS) if unit <= max(size, 2)]
    above = (next(n for n in itertools.count(size, step) if n not in taken) for step in steps[::-1])
    candidates = [*above, 2 * size, 3 * size, size // 2, size - 1]
    return [n for n in dict.fromkeys(candidates) if n > 1 and n not in taken]
