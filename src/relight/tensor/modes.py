"""The modes of the running call, which follow the caller's PyTorch where there is one."""

from __future__ import annotations

import sys
from contextvars import Context, ContextVar, Token


class GradMode:
    """Whether gradients are on: as the program has set it, or else as the caller's PyTorch has.

    Each call from Python runs in a context of its own, so what it sets ends with it.
    """

    def __init__(self) -> None:
        self.chosen: ContextVar[bool | None] = ContextVar("grad_mode", default=None)

    def get(self) -> bool:
        mode = self.chosen.get()
        if mode is None:
            torch = sys.modules.get("torch._C")
            return torch is None or torch.is_grad_enabled()
        return mode

    def set(self, mode: bool) -> Token[bool | None]:
        return self.chosen.set(mode)

    def reset(self, token: Token[bool | None]) -> None:
        self.chosen.reset(token)


GRAD_MODE = GradMode()
# Whether the call was given torch tensors. One with arrays alone is inference to a fused layer.
HAS_TORCH_CALLER = ContextVar("has_torch_caller", default=False)
# Whether the context is a call's own. What is set in any other would outlast its cause.
IS_IN_CALL = ContextVar("is_in_call", default=False)

_IS_FOR_INFERENCE_MODE = ContextVar("is_for_inference_mode", default=False)


def is_inference_mode() -> bool:
    """Whether the caller is under `torch.inference_mode`."""
    torch = sys.modules.get("torch._C")
    return _IS_FOR_INFERENCE_MODE.get() or (torch is not None and torch.is_inference_mode_enabled())


def context_with_modes() -> Context:
    """For another thread to work in on this call's behalf. PyTorch's modes belong to a thread."""
    context = Context()
    context.run(GRAD_MODE.set, GRAD_MODE.get())
    context.run(IS_IN_CALL.set, True)
    context.run(HAS_TORCH_CALLER.set, HAS_TORCH_CALLER.get())
    context.run(_IS_FOR_INFERENCE_MODE.set, is_inference_mode())
    return context
