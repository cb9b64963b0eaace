"""The operator table. Each family registers its operators when it is imported.

The families in `rare` are imported when a name is first missed, so that most models start sooner.
"""

from relight.ops.linalg import einsum, matrix_products  # noqa: F401
from relight.ops.nn import (  # noqa: F401
    activations,
    attention,
    convolution,
    dropout,
    embedding_bags,
    interpolation,
    losses,
    nested,
    normalization,
    packed_sequences,
    patches,
    pooling,
    recurrent,
)
from relight.ops.pointwise import (  # noqa: F401
    arithmetic,
    bitwise,
    comparison,
    complex_tensors,
    elementary,
    special,
)
from relight.ops.random import discrete_distributions, distributions  # noqa: F401
from relight.ops.tensors import (  # noqa: F401
    autocast,
    conversion,
    creation,
    diagonals,
    gradients,
    indexing,
    items,
    joining,
    padding,
    properties,
    ranges,
    reductions,
    scattering,
    searching,
    selection,
    shapes,
    sorting,
    storage,
    synonyms,
)

# isort: split
# After those, so that the overloads on tensors are tried and listed first.
from relight.ops.builtins import (  # noqa: F401
    complex_numbers,
    containers,
    formatting,
    futures,
    number_arithmetic,
    number_functions,
    profiling,
    runtime,
    string_methods,
    strings,
)

# isort: split
# These extend the operators above.
from relight.ops import quantized  # noqa: F401
from relight.ops.extensions import prepacked  # noqa: F401
from relight.ops.registry import table

table.note_common_names()
