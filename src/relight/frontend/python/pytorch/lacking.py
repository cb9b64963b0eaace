"""What PyTorch has and relight lacks. Using it is an error only where that is reached.

Models are full of branches for sparse tensors or GPUs that a given deployment never takes. A name
that PyTorch lacks too is a mistake, and is reported at once.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

from relight.errors import CompileError, UnsupportedError
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.source.torch_names import TORCH, TorchName, real_object
from relight.types.parsing import parse_schema
from relight.types.python import StaticType
from relight.types.schema import Schema
from relight.types.structural import TENSOR, Type


def refuse(c: Compiler, name: TorchName, error: UnsupportedError) -> NoReturn:
    """Defers the error if PyTorch has something of that name."""
    if real_object(name) is None:
        raise error
    error.help = ""
    c.defer(error)


def is_lacking_constant(type_: Type) -> bool:
    """Whether it is that of one such as `torch.float8_e5m2`."""
    name: Any = type_.value if isinstance(type_, StaticType) else None
    return isinstance(name, TorchName) and type(real_object(name)).__name__ in (
        "dtype",
        "tensortype",
    )


def schemas_in_torch(name: str) -> Iterator[Schema]:
    """PyTorch's own overloads of an operator on tensors, if the program has imported torch."""
    look_up = real_object(TORCH._C._jit_get_schemas_for_operator)
    for each in look_up(name) if look_up else ():
        with contextlib.suppress(CompileError, ValueError):  # It has a type that relight lacks.
            schema = parse_schema(str(each))
            if any(TENSOR in formal.type.walk() for formal in (*schema.arguments, *schema.returns)):
                yield schema
