"""PyTorch's own operator samples, traced by PyTorch and run by relight.

relight may refuse a sample as unsupported. It may not answer wrongly.
"""

import itertools
import warnings

import pytest
import torch
from support import (
    check_unless_refused,
    to_numpy,
)
from torch.testing._internal.common_methods_invocations import op_db

MOST_SAMPLES = 40
DTYPES = (torch.float32, torch.float64, torch.int64, torch.uint8, torch.bool, torch.float16)
ORDERING = ("sort", "argsort", "topk")
# Their results are random or unset, so there is nothing to compare.
UNSETTLED = (
    "multi_head_attention",
    "empty",
    "rand",
    "dropout",
    "normal",
    "uniform",
    "bernoulli",
    "multinomial",
    "rrelu",
)


def traced(op, sample):
    """The sample as an archive of its tensor arguments, those arguments, and the right answer."""
    flat, spec = torch.utils._pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [value.detach() for value in flat if torch.is_tensor(value)]

    def call(*given):
        given = iter(given)
        filled = [next(given) if torch.is_tensor(value) else value for value in flat]
        first, args, keywords = torch.utils._pytree.tree_unflatten(filled, spec)
        result = op.op(first, *args, **keywords)
        return result if torch.is_tensor(result) else tuple(result)

    arrays = [tensor.clone().numpy() for tensor in tensors]
    script = torch.jit.trace(call, [tensor.clone() for tensor in tensors], check_trace=False)
    return (
        script.save_to_buffer(),
        arrays,
        to_numpy(script(*[tensor.clone() for tensor in tensors])),
    )


@pytest.mark.parametrize(
    "op",
    [op for op in op_db if not any(word in op.name for word in UNSETTLED)],
    ids=lambda op: op.full_name,
)
def test_is_right_or_refused(op):
    warnings.simplefilter("ignore")
    compared = 0
    for dtype in [dtype for dtype in DTYPES if op.supports_dtype(dtype, "cpu")]:
        for sample in itertools.islice(op.sample_inputs("cpu", dtype), MOST_SAMPLES):
            if op.name in ORDERING and sample.input.unique().numel() < sample.input.numel():
                continue  # PyTorch leaves the order of ties open.
            try:
                with torch.jit.optimized_execution(False):
                    archive, arrays, expected = traced(op, sample)
            except Exception:
                continue  # PyTorch cannot trace or save it, or NumPy cannot hold it.
            compared += check_unless_refused(archive, expected, arrays, {})
        if not compared and dtype is not torch.float32:
            break
    if not compared:
        pytest.skip("relight lacks this operator")
