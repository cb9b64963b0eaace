"""The fused kernel that a partly decomposed program calls for attention."""

from __future__ import annotations

import math

from relight.errors import runtime_error
from relight.ops.nn.activations import log_softmax
from relight.ops.nn.attention import attend
from relight.ops.registry.table import operator
from relight.ops.support import require_rank
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.reductions import peak


@operator(
    "aten::_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, float dropout_p=0., bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None) -> (Tensor output, Tensor logsumexp)"
)
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    is_causal: bool,
    mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    """The second result is the logarithm of each softmax's divisor, and 0 for a masked row."""
    for name, each in {"query": query, "key": key, "value": value}.items():
        require_rank("flash attention", name, each, 4)
    if dropout_p or (mask and mask.dtype is BOOL):
        raise runtime_error("flash attention takes no dropout and no bool mask")
    result, scores = attend(query, key, value, mask, 0.0, is_causal, scale, True)
    scores = scores.detached()
    top = peak(scores, (3,))
    totals = p.subtract(top, peak(log_softmax(scores, 3, None), (3,)))
    totals = views.pick(p.where(p.equal(top, -math.inf), 0.0, totals), (0, 2, 1))
    return result, views.transpose(views.contiguous(totals), 1, 2)
