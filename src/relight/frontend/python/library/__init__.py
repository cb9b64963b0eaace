"""The functions that have handlers of their own: built-ins, `math`, `itertools`, `torch.jit`.

A handler takes the compiler, and then the parameters of the function that it stands for. Each
module registers its handlers with `core.handlers` when it is imported. Start at `scalars`.
"""

from relight.frontend.python.library import (  # noqa: F401
    autocast,
    containers,
    iterators,
    jit,
    mathematics,
    reflection,
    scalars,
    utilities,
)
