"""The operator table. Each family registers its operators when it is imported.

The families in `rare` are imported when a name is first missed, so that most models start sooner.
"""

from relight.ops import (  # noqa: F401
    activations,
    aliases,
    arithmetic,
    attention,
    bags,
    choices,
    comparison,
    complex_numbers,
    complex_tensors,
    containers,
    conversion,
    convolution,
    creation,
    diagonals,
    distributions,
    dropout,
    einsum,
    elementary,
    formatting,
    futures,
    gradients,
    indexing,
    interpolation,
    joining,
    linear,
    losses,
    mathematics,
    nested,
    normalization,
    numbers,
    ordering,
    packing,
    patches,
    pooling,
    ranges,
    recurrent,
    reductions,
    runtime,
    scattering,
    searching,
    selection,
    shapes,
    special,
    storage,
    string_methods,
    strings,
    synonyms,
)

# isort: split
# These extend the operators above.
from relight.ops import prepacked, quantized, table  # noqa: F401

table.note_common_names()
