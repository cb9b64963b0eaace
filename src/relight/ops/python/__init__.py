"""Operators with Python's meaning, for source. Only the Python frontend imports them.

Most run-time values are Python's own, and so most of these operators are too. A result of type `r`
has the type that the frontend works out for it. Start with `checked_arithmetic` or `containers`.
"""

from relight.ops.python import (  # noqa: F401
    checked_arithmetic,
    containers,
    custom_gradients,
    exceptions,
    tensors,
    text,
)
