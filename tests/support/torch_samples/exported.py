"""Programs of `torch.export`, each of which holds several samples of one operator."""

import functools
import io

import torch

from support.comparing import assert_same, largest_magnitude
from support.engines import load
from support.torch_samples.operators import as_function, settling
from support.torch_samples.verdicts import Case, as_arrays, copied


class _Calls(torch.nn.Module):
    def __init__(self, functions):
        super().__init__()
        self.functions = functions

    def forward(self, *groups):
        return [function(*tensors) for function, tensors in zip(self.functions, groups)]


@functools.cache
def _decompositions():
    """Listing them takes longer than exporting most operators."""
    return dict(torch.export.default_decompositions().items())


class ExportedCase(Case):
    """Given a `plain` case of the same samples, it decomposes that program.

    The program's own answer is the expected one, since a decomposition may round otherwise.
    """

    def __init__(self, op, samples, plain=None):
        functions, groups = zip(*(as_function(op, sample) for sample in samples))
        if plain:
            self.program = plain.program.run_decompositions(dict(_decompositions()))
        else:
            self.program = torch.export.export(_Calls(functions), copied(groups))
        file = io.BytesIO()
        torch.export.save(self.program, file)
        self.archive, self.call = file.getvalue(), (groups, {})
        self.expected = as_arrays(self.program.module()(*copied(groups)))
        self.settlings = [settling(op, sample) for sample in samples]

    def answer(self, engine):
        """The engine "saved" is PyTorch's, on the TorchScript that relight makes of the program."""
        if engine != "saved":
            return super().answer(engine)
        module = torch.jit.load(io.BytesIO(load(self.archive, "python").save_to_buffer()))
        with torch.jit.optimized_execution(False):
            return as_arrays(module(*copied(self.call[0])))

    def compare(self, actual, expected):
        for settled, mine, theirs in zip(self.settlings, actual, expected, strict=True):
            assert_same(settled(mine), settled(theirs), largest_magnitude(settled(theirs)))


def _is_exportable(op, sample):
    try:
        ExportedCase(op, [sample])
    except Exception:
        return False
    return True


def plain_case(op, samples):
    """Of those that PyTorch can export, save and run; and those samples. None if there are none."""
    try:
        return ExportedCase(op, samples), samples
    except Exception:
        usable = [sample for sample in samples if _is_exportable(op, sample)]
        return ExportedCase(op, usable) if usable else None, usable
