"""PyTorch's own operator samples, traced or scripted by PyTorch and run by relight.

An entry passes if relight answers all its float32, int64 and bool samples as PyTorch does. Of the
other dtypes relight may refuse a sample. No sample of any entry may be answered wrongly.
"""

import functools
import warnings

import pytest
import torch
from open_results import SETTLED
from support import saved
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from verdicts import Case, Verdict, as_arrays, copied, spread

DTYPES = (torch.float32, torch.int64, torch.bool)
OTHER_DTYPES = (torch.float64, torch.uint8, torch.float16, torch.complex64)
MOST_OF_OTHER_DTYPES = 40

# Entries that are not deterministic, not dense or not for the CPU. They count for nothing.
OUT_OF_SCOPE = {
    "it draws random numbers": """
        bernoulli cauchy exponential geometric log_normal multinomial normal normal.in_place
        normal.number_mean uniform rand_like randint randint_like randn randn_like pca_lowrank
        svd_lowrank nn.functional.alpha_dropout nn.functional.dropout nn.functional.dropout2d
        nn.functional.dropout3d nn.functional.feature_alpha_dropout.with_train nn.functional.rrelu
        nn.functional.fractional_max_pool2d nn.functional.fractional_max_pool3d
    """,
    "its values are unset": """
        empty empty_like empty_permuted empty_strided new_empty new_empty_strided
    """,
    "it is sparse": "sparse.mm.reduce sparse.sampled_addmm to_sparse",
    "it needs a GPU": """
        jiterator_2inputs_2outputs jiterator_4inputs_with_extra_args jiterator_binary
        jiterator_binary_return_by_ref jiterator_unary nn.functional.batch_norm.without_cudnn
        torch._scaled_mm torch._scaled_mm_v2 torch.ops.aten._efficient_attention_forward
        torch.ops.aten._flash_attention_forward bmm.triton_optimized
    """,
}
# Entries that count, and do not pass.
LEFT_OUT = {
    "only PyTorch's own backward pass calls it": "_softmax_backward_data native_dropout_backward",
    "relight lacks it": "hash_tensor",
    "NumPy has no half-precision complex dtype": "chalf",
    "2 samples are right in float64 alone": "nn.functional.multi_head_attention_forward",
}
# In float64, PyTorch has only 6 to 9 digits of these. test_pointwise.py holds them to mpmath.
ROUGH_IN_FLOAT64 = [f"special.bessel_{kind}" for kind in ("j0", "j1", "y0", "y1")]
ROUGH_IN_FLOAT64 += ["special.airy_ai"]
# Some of their samples amplify float32 rounding, PyTorch's included; see `Case.check`.
ILL_CONDITIONED = ["nn.functional.multi_head_attention_forward"]


def names(table):
    return [name for listed in table.values() for name in listed.split()]


ENTRIES = [op for op in op_db if op.full_name not in names(OUT_OF_SCOPE)]


def traced(op, flat, spec):
    def call(*given):
        given = iter(given)
        filled = [next(given) if torch.is_tensor(value) else value for value in flat]
        first, args, keywords = pytree.tree_unflatten(filled, spec)
        result = op.op(first, *args, **keywords)
        return result if torch.is_tensor(result) else tuple(pytree.tree_leaves(result))

    tensors = [value for value in flat if torch.is_tensor(value)]
    script = torch.jit.trace(call, copied(tensors), check_trace=False)
    if "aten::" not in str(script.graph):
        raise RuntimeError("the trace records no operator")
    return Case(script.save_to_buffer(), tensors, {})


class Name(str):
    __repr__ = str.__str__


def scripted(op, flat, spec):
    """For what a trace cannot record, such as a result that is no tensor."""
    tensors = {f"t{index}": value for index, value in enumerate(flat) if torch.is_tensor(value)}
    named = [Name(f"t{index}") if torch.is_tensor(v) else v for index, v in enumerate(flat)]
    first, args, keywords = pytree.tree_unflatten(named, spec)
    listed = [*map(repr, (first, *args)), *(f"{key}={value!r}" for key, value in keywords.items())]
    source = f"def f({', '.join(tensors)}):\n  return aten.{op.aten_name}({', '.join(listed)})"
    return Case(saved(source), list(tensors.values()), {})


def as_case(op, sample):
    call = (sample.input, sample.args, sample.kwargs)
    try:
        with torch.jit.optimized_execution(False):
            case = traced(op, *pytree.tree_flatten(call))
    except Exception as error:
        try:
            case = scripted(op, *pytree.tree_flatten(call))
        except Exception:
            raise error from None
    if op.full_name in SETTLED:
        case.settled = functools.partial(SETTLED[op.full_name], *as_arrays(call))
    case.is_ill_conditioned = op.full_name in ILL_CONDITIONED
    return case


def is_random(sample):
    """Attention takes a probability of dropout, by name or as its tenth argument."""
    has_ten = len(sample.args) > 9 and isinstance(sample.args[9], float)
    return bool(sample.kwargs.get("dropout_p", has_ten and sample.args[9]))


def judged(op, dtypes, choose=list):
    verdict = Verdict()
    for dtype in dtypes:
        samples = [sample for sample in op.sample_inputs("cpu", dtype) if not is_random(sample)]
        verdict.add(choose(samples), functools.partial(as_case, op))
    return verdict


def supported(op, dtypes):
    return [dtype for dtype in dtypes if op.supports_dtype(dtype, "cpu")]


def counted_dtypes(op):
    """A few operators take nothing but complex tensors."""
    return supported(op, DTYPES) or [torch.complex64]


@pytest.mark.parametrize("op", ENTRIES, ids=lambda op: op.full_name)
def test_passes_or_is_left_out(op):
    warnings.simplefilter("ignore")
    verdict = judged(op, counted_dtypes(op))
    verdict.assert_none_wrong()
    # How an ill-conditioned sample rounds depends on the processor.
    if op.full_name not in ILL_CONDITIONED:
        assert verdict.passes == (op.full_name not in names(LEFT_OUT)), str(verdict)


def test_nine_entries_in_ten_pass():
    """The test above holds the table to the truth."""
    assert {*names(OUT_OF_SCOPE)} <= {op.full_name for op in op_db}
    assert {*ILL_CONDITIONED} <= {*names(LEFT_OUT)} <= {op.full_name for op in ENTRIES}
    assert 1 - len(names(LEFT_OUT)) / len(ENTRIES) >= 0.9


@pytest.mark.parametrize("op", ENTRIES, ids=lambda op: op.full_name)
def test_other_dtypes_are_right_or_refused(op):
    warnings.simplefilter("ignore")
    choose = functools.partial(spread, most=MOST_OF_OTHER_DTYPES)
    is_rough = op.full_name in ROUGH_IN_FLOAT64
    dtypes = [dtype for dtype in OTHER_DTYPES if not (is_rough and dtype is torch.float64)]
    judged(op, supported(op, dtypes), choose).assert_none_wrong()
