"""Makes a traced `nn.TransformerEncoder` give what it does in inference.

There it packs a padded batch into a nested tensor, so that padding comes out as zeros. Under export
it never does, and leaves other values at those places.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def zeroing_padding() -> Callable[..., Any]:
    """A replacement for the class's `forward`."""
    original = nn.TransformerEncoder.forward

    def forward(
        self: Any,
        src: Any,
        mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: Any = None,
    ) -> Any:
        if mask is not None or src_key_padding_mask is None or not _packs(self, src):
            return original(self, src, mask, src_key_padding_mask, is_causal)
        without_norm = copy.copy(self)
        vars(without_norm)["norm"] = None
        output = original(without_norm, src, mask, src_key_padding_mask, is_causal)
        padding = src_key_padding_mask != 0
        # A batch is packed only if all of its padding is at the ends.
        is_packed = (padding[:, :-1] <= padding[:, 1:]).all()
        output = output.masked_fill((padding & is_packed).unsqueeze(-1), 0)
        return output if self.norm is None else self.norm(output)

    return forward


def _packs(encoder: Any, src: Any) -> bool:
    """The input requires grad where the traced code differentiates, which rules packing out."""
    return bool(
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not encoder.layers[0].training
        and src.dim() == 3
        and not src.requires_grad
    )
