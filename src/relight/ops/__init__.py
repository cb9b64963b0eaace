"""The operator table. Each family registers its operators when it is imported."""

from relight.ops import (  # noqa: F401
    activations,
    arithmetic,
    containers,
    conversion,
    convolution,
    creation,
    futures,
    indexing,
    joining,
    legacy,
    linear,
    normalization,
    numbers,
    recurrent,
    reductions,
    runtime,
    shapes,
    strings,
)
