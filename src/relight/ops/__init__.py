"""The operators. Each file is a family, which registers its operators when it is imported.

`registry` is the table, and `support` has the promotion and checks that families share. Operators
on tensors are in `pointwise`, `tensors`, `linalg`, `random`, `signal`, `statistics`, `nn`, `sparse`
and `quantized`. Those on numbers, strings and containers are in `builtins` for archives, and in
`python` for Python source. `legacy` has old archives' operators, and `extensions` other libraries'.

The families in `rare` are imported when a name is first missed, so that most models start sooner.
Start with `registry/table.py`, and then a small family such as `pointwise/bitwise.py`.
"""

import functools

from relight.ops.legacy import old_formats  # noqa: F401
from relight.ops.linalg import einsum, matrix_products  # noqa: F401
from relight.ops.nn import (  # noqa: F401
    activations,
    attention,
    convolution,
    dropout,
    embedding_bags,
    interpolation,
    losses,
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
from relight.ops.random import discrete_distributions, distributions, gamma  # noqa: F401
from relight.ops.tensors import (  # noqa: F401
    assertions,
    autocast,
    conversion,
    creation,
    diagonals,
    gradients,
    indexing,
    items,
    joining,
    nested,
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
from relight.ops.sparse import routing  # noqa: F401


@functools.cache
def _import_rare_families() -> None:
    from relight.ops import rare  # noqa: F401


table.defer_rare_families(_import_rare_families)
