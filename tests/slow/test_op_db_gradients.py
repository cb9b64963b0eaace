"""The gradients of PyTorch's own operator samples, through `relight.grad`.

relight may refuse a sample as unsupported. It may not answer wrongly.
"""

import functools
import warnings

import pytest
import torch
from support.engines import load
from support.torch_samples.operators import ENTRIES, is_random, names
from support.torch_samples.verdicts import Case, Verdict, as_arrays, copied, spread
from torch.utils import _pytree as pytree

import relight

MOST_SAMPLES = 12
LEFT_OUT = {
    "PyTorch gives a gradient to an input that is wholly overwritten": "as_strided_scatter",
    "its results are open to a choice of signs": "linalg.eig linalg.eigh linalg.svd svd",
    "PyTorch's slope is a sixth in float32, even for float64": "nn.functional.hardsigmoid",
}


def is_real(value):
    return torch.is_tensor(value) and value.is_floating_point()


def weighted_sum(result):
    parts = [part for part in pytree.tree_leaves(result) if torch.is_tensor(part)]
    parts = [torch.view_as_real(p.resolve_conj()) if p.is_complex() else p for p in parts]
    ramps = [torch.arange(part.numel(), dtype=torch.float64).sin() + 2 for part in parts]
    return sum((p * r.view(p.shape)).sum() for p, r in zip(parts, ramps) if is_real(p))


class GradientCase(Case):
    def __init__(self, op, sample):
        flat, spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))

        def call(*given):
            given = iter(given)
            filled = [next(given) if torch.is_tensor(value) else value for value in flat]
            first, args, keywords = pytree.tree_unflatten(filled, spec)
            return weighted_sum(op.op(first, *args, **keywords))

        tensors = [value for value in flat if torch.is_tensor(value)]
        self.positions = tuple(i for i, tensor in enumerate(tensors) if tensor.requires_grad)
        self.call = tensors = copied(tensors)
        with torch.jit.optimized_execution(False):
            script = torch.jit.trace(call, copied(tensors), check_trace=False)
            args = copied(tensors)
            inputs = [args[position].requires_grad_() for position in self.positions]
            gradients = torch.autograd.grad(script(*args), inputs, materialize_grads=True)
        self.archive, self.expected = script.save_to_buffer(), as_arrays(gradients)

    def answer(self, engine):
        return relight.grad(load(self.archive, engine), self.positions)(*as_arrays(self.call))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=["real", "complex"])
@pytest.mark.parametrize(
    "op",
    [op for op in ENTRIES if op.supports_autograd and op.full_name not in names(LEFT_OUT)],
    ids=lambda op: op.full_name,
)
def test_gradient_is_right_or_refused(op, dtype):
    if dtype not in op.supported_backward_dtypes("cpu"):
        pytest.skip("PyTorch has no such gradient")
    warnings.simplefilter("ignore")
    samples = op.sample_inputs("cpu", dtype, requires_grad=True)
    verdict = Verdict()
    verdict.add(
        spread([sample for sample in samples if not is_random(sample)], MOST_SAMPLES),
        functools.partial(GradientCase, op),
    )
    assert not verdict.wrong, f"{verdict}\n{verdict.wrong[0][:3000]}"
    if not verdict.passes:
        pytest.skip(str(verdict))
