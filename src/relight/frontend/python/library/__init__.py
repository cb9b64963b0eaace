"""The functions that compile by rules of their own. Each module registers some, when imported.

A rule is a function with the signature of the one that it stands for, after the compiler.
"""

from relight.frontend.python.library import (  # noqa: F401
    autocast,
    containers,
    iterators,
    jit,
    mathematics,
    others,
    reflection,
    scalars,
)
