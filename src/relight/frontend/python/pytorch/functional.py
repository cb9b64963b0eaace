"""`torch.nn.functional`, for source that runs without torch. Like the prelude, it is compiled."""

from __future__ import annotations

from typing import Any

from relight.frontend.python.source.torch_names import TORCH as torch

# These take what their operators take.
OPERATORS = {
    **{name: name for name in ("linear", "conv1d", "conv2d", "conv3d", "gelu", "glu", "prelu")},
    **{name: name for name in ("softplus", "sigmoid", "tanh", "pad")},
    **{f"{name}{n}d": f"{name}{n}d" for name in ("avg_pool", "conv_transpose") for n in (1, 2, 3)},
    **{name: name for name in ("scaled_dot_product_attention", "one_hot", "cosine_similarity")},
    **dict.fromkeys(("logsigmoid", "log_sigmoid"), "log_sigmoid"),
}


def _result(x: Any, result: Any, inplace: bool) -> Any:
    return x.copy_(result) if inplace else result


def relu(input: Any, inplace: bool = False) -> Any:
    return _result(input, input.relu(), inplace)


def relu6(input: Any, inplace: bool = False) -> Any:
    return _result(input, torch.relu6(input), inplace)


def silu(input: Any, inplace: bool = False) -> Any:
    return _result(input, torch.silu(input), inplace)


def mish(input: Any, inplace: bool = False) -> Any:
    return _result(input, torch.mish(input), inplace)


def selu(input: Any, inplace: bool = False) -> Any:
    return _result(input, torch.selu(input), inplace)


def hardswish(input: Any, inplace: bool = False) -> Any:
    return _result(input, torch.hardswish(input), inplace)


def hardsigmoid(input: Any, inplace: bool = False) -> Any:
    return _result(input, torch.hardsigmoid(input), inplace)


def elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Any:
    return _result(input, torch.elu(input, alpha), inplace)


def celu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Any:
    return _result(input, torch.celu(input, alpha), inplace)


def leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Any:
    return _result(input, torch.leaky_relu(input, negative_slope), inplace)


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Any:
    return _result(input, torch.hardtanh(input, min_val, max_val), inplace)


def _softmax_dim(x: Any, dim: int | None) -> int:
    if dim is None:
        return 0 if x.dim() in (0, 1, 3) else 1
    return dim


def softmax(input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Any:
    return input.softmax(_softmax_dim(input, dim), dtype)


def log_softmax(input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Any:
    return input.log_softmax(_softmax_dim(input, dim), dtype)


def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return _result(input, torch.dropout(input, p, training), inplace)


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    return torch.layer_norm(input, normalized_shape, weight, bias, eps)


def group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    return torch.group_norm(input, num_groups, weight, bias, eps)


def normalize(input: Any, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Any:
    return input / input.norm(p, dim, keepdim=True).clamp_min(eps)
