"""The operator table. Each family registers its operators when it is imported.

The families in `rare` are imported when a name is first missed, so that most models start sooner.
"""

from relight.ops import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    autocast,
    bitwise,
    comparison,
    complex_numbers,
    complex_tensors,
    containers,
    conversion,
    convolution,
    creation,
    diagonals,
    discrete_distributions,
    distributions,
    dropout,
    einsum,
    elementary,
    embedding_bags,
    formatting,
    futures,
    gradients,
    indexing,
    interpolation,
    items,
    joining,
    linear,
    losses,
    nested,
    normalization,
    number_functions,
    numbers,
    packed_sequences,
    padding,
    patches,
    pooling,
    profiling,
    properties,
    ranges,
    recurrent,
    reductions,
    runtime,
    scattering,
    searching,
    selection,
    shapes,
    sorting,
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
