"""Fast paths to NumPy for the usual forms of a few very common operators.

Generated code reads `fast_path(...) or operator(...)`. A fast path gives what the operator would,
to within rounding, or None: under a tracer or a tape, and wherever an argument is unusual or wrong.
`FAST_PATHS` below lists them; `layers` and `views` define them.
"""

from __future__ import annotations

from collections.abc import Callable

from relight.interpreter.fast_paths import layers, views

# By the full name of the overload.
FAST_PATHS: dict[str, Callable[..., object]] = {
    "aten::select.int": views.select,
    "aten::squeeze.dim": views.squeeze,
    "aten::slice.Tensor": views.slice_,
    "aten::unsqueeze": views.unsqueeze,
    "aten::view": views.reshape,
    "aten::reshape": views.reshape,
    "aten::linear": layers.linear,
    "aten::topk": layers.topk,
    "aten::batch_norm": layers.batch_norm,
    "aten::layer_norm": layers.layer_norm,
}
