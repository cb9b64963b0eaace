"""The entries of PyTorch's `op_db` that count, and an archive for each of their samples."""

import functools

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from support.engines import saved
from support.torch_samples.open_results import SETTLED
from support.torch_samples.verdicts import Case, as_arrays, copied

DTYPES = (torch.float32, torch.int64, torch.bool)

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
# Some of their samples amplify float32 rounding, PyTorch's included; see `Case.check`.
ILL_CONDITIONED = ["nn.functional.multi_head_attention_forward"]


def names(table):
    return [name for listed in table.values() for name in listed.split()]


ENTRIES = [op for op in op_db if op.full_name not in names(OUT_OF_SCOPE)]


def flattened(sample):
    return pytree.tree_flatten((sample.input, sample.args, sample.kwargs))


def as_function(op, sample):
    """The call as a function of its tensors alone, and those tensors."""
    flat, spec = flattened(sample)

    def call(*given):
        given = iter(given)
        filled = [next(given) if torch.is_tensor(value) else value for value in flat]
        first, args, keywords = pytree.tree_unflatten(filled, spec)
        result = op.op(first, *args, **keywords)
        return result if torch.is_tensor(result) else tuple(pytree.tree_leaves(result))

    return call, [value for value in flat if torch.is_tensor(value)]


def traced(op, sample):
    call, tensors = as_function(op, sample)
    script = torch.jit.trace(call, copied(tensors), check_trace=False)
    if "aten::" not in str(script.graph):
        raise RuntimeError("the trace records no operator")
    return Case(script.save_to_buffer(), tensors, {})


class Name(str):
    __repr__ = str.__str__


def scripted(op, sample):
    """For what a trace cannot record, such as a result that is no tensor."""
    flat, spec = flattened(sample)
    tensors = {f"t{index}": value for index, value in enumerate(flat) if torch.is_tensor(value)}
    named = [Name(f"t{index}") if torch.is_tensor(v) else v for index, v in enumerate(flat)]
    first, args, keywords = pytree.tree_unflatten(named, spec)
    listed = [*map(repr, (first, *args)), *(f"{key}={value!r}" for key, value in keywords.items())]
    source = f"def f({', '.join(tensors)}):\n  return aten.{op.aten_name}({', '.join(listed)})"
    return Case(saved(source), list(tensors.values()), {})


def settling(op, sample):
    """What reduces the sample's result to the parts that PyTorch does not leave open."""
    if op.full_name not in SETTLED:
        return Case.settled
    call = as_arrays((sample.input, sample.args, sample.kwargs))
    return functools.partial(SETTLED[op.full_name], *call)


def as_case(op, sample):
    try:
        with torch.jit.optimized_execution(False):
            case = traced(op, sample)
    except Exception as error:
        try:
            case = scripted(op, sample)
        except Exception:
            raise error from None
    case.settled = settling(op, sample)
    case.is_ill_conditioned = op.full_name in ILL_CONDITIONED
    return case


def is_random(sample):
    """Attention takes a probability of dropout, by name or as its tenth argument."""
    has_ten = len(sample.args) > 9 and isinstance(sample.args[9], float)
    return bool(sample.kwargs.get("dropout_p", has_ten and sample.args[9]))


def supported(op, dtypes):
    return [dtype for dtype in dtypes if op.supports_dtype(dtype, "cpu")]


def counted_dtypes(op):
    """A few operators take nothing but complex tensors."""
    return supported(op, DTYPES) or [torch.complex64]


# No array can hold what these take or give: memory outside a view, and complex32.
LEFT_OUT_OF_SOURCE = ["as_strided.partial_views", "chalf", *ILL_CONDITIONED]
