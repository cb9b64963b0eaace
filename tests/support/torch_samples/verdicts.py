"""Runs PyTorch's samples of one operator or module, and says how relight did on them."""

import collections
import dataclasses
import io
import re

import ml_dtypes
import numpy as np
import torch
from torch.utils._pytree import tree_map

import relight
from support.comparing import assert_same, is_refusal, largest_magnitude
from support.engines import load
from support.values import mapped

# The Python engine answers every sample. Each takes the native one a compilation.
MOST_COMPILED = 40


def spread(samples, most):
    """At most `most` of them, from all over the list."""
    return samples[:: -(-len(samples) // most) or 1]


def as_arrays(value):
    def leaf(item):
        if not torch.is_tensor(item):
            return item
        tensor = item.detach().resolve_conj().resolve_neg().clone()
        if tensor.dtype is torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return tensor.numpy()

    return mapped(value, leaf)


def copied(value):
    return mapped(value, lambda item: item.detach().clone() if torch.is_tensor(item) else item)


def _doubled(item):
    is_single = torch.is_tensor(item) and item.dtype in (torch.float32, torch.complex64)
    return item.to(torch.promote_types(item.dtype, torch.float64)) if is_single else item


class Case:
    """An archive, a call, and what PyTorch makes of the two."""

    is_ill_conditioned = False
    # Reduces a result to what PyTorch does not leave open.
    settled = staticmethod(lambda result: result)

    def __init__(self, archive, args, keywords):
        self.archive, self.call = archive, (args, keywords)
        with torch.no_grad(), torch.jit.optimized_execution(False):
            result = torch.jit.load(io.BytesIO(archive))(*copied(args), **copied(keywords))
        self.expected = as_arrays(result)

    def answer(self, engine):
        args, keywords = as_arrays(self.call)
        return load(self.archive, engine)(*args, **keywords)

    def compare(self, actual, expected):
        expected = self.settled(expected)
        assert_same(self.settled(actual), expected, largest_magnitude(expected))

    def check(self, engine):
        """For an ill-conditioned sample, PyTorch's answer in double precision is right too."""
        actual = self.answer(engine)
        try:
            self.compare(actual, self.expected)
        except AssertionError:
            if not self.is_ill_conditioned:
                raise
            doubled = Case(self.archive, *mapped(self.call, _doubled))
            exact = tree_map(lambda a, b: a.astype(b.dtype), doubled.expected, self.expected)
            try:
                self.compare(actual, exact)
            except AssertionError:
                self.compare(doubled.answer(engine), doubled.expected)
                raise ImpreciseError from None


class ImpreciseError(Exception):
    """The sample is answered rightly in double precision alone, which is not a pass."""


@dataclasses.dataclass
class Verdict:
    right: int = 0
    imprecise: int = 0
    wrong: list = dataclasses.field(default_factory=list)
    refused: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    # Those that PyTorch cannot make an archive of, or cannot run from one.
    unusable: collections.Counter = dataclasses.field(default_factory=collections.Counter)

    @property
    def passes(self):
        return bool(self.right) and not (self.wrong or self.refused or self.imprecise)

    def assert_none_wrong(self):
        assert not self.wrong, f"{self}\n{self.wrong[0][:3000]}"

    def add(self, samples, make_case):
        compiled = spread(range(len(samples)), MOST_COMPILED)
        for index, sample in enumerate(samples):
            try:
                case = make_case(sample)
            except Exception as error:
                self.unusable[_gist(error)] += 1
            else:
                self.judge(case, sample, ("python", "native")[: 1 + (index in compiled)])

    def judge(self, case, sample, engines):
        for engine in engines:
            try:
                with np.errstate(all="ignore"):
                    case.check(engine)
            except ImpreciseError:
                self.imprecise += 1
                return
            except Exception as error:
                if isinstance(error, relight.Error) and is_refusal(error):
                    self.refused[_gist(error)] += 1
                else:
                    self.wrong.append(f"{engine} engine, {sample}: {error!r}")
                return
        self.right += 1

    def __str__(self):
        faults = [f"{count} refused: {what}" for what, count in self.refused.items()]
        faults += [f"{count} that PyTorch fails on: {why}" for why, count in self.unusable.items()]
        faults += [f"{self.imprecise} right in double precision alone"] * bool(self.imprecise)
        return "; ".join([f"{self.right} right", f"{len(self.wrong)} wrong", *faults])


def _gist(error):
    lines = str(error).strip()
    found = re.search("(?:does not support|\nRuntimeError:) (.*)", lines)
    return (found[1] if found else lines.partition("\n")[0])[:120]
