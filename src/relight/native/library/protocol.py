"""The numbers of the C interface, as `bindings/relight.h` has them."""

from __future__ import annotations

import enum

from relight.tensor import dtypes
from relight.tensor.dtypes import DType

ABI_VERSION = 1
ENTRY = "relight_get_model"
CPU_DEVICE = 1


class Result(enum.IntEnum):
    """A `relight_status`."""

    OK = 0
    BAD_ARGUMENT = 1
    RAISED = 2
    NOT_COMPILED = 3
    NO_MEMORY = 4
    WRONG_PROCESSOR = 5


class Kind(enum.IntEnum):
    NONE = 0
    BOOL = 1
    INT = 2
    FLOAT = 3
    STRING = 4
    TENSOR = 5
    TUPLE = 6
    LIST = 7
    DICT = 8
    DEFAULT = 9


# The kind of value that stands in C for each kind of type in a library's signatures.
KIND_OF = {
    "none": Kind.NONE,
    "bool": Kind.BOOL,
    "int": Kind.INT,
    "float": Kind.FLOAT,
    "tensor": Kind.TENSOR,
    "dict": Kind.DICT,
    **dict.fromkeys(("str", "enum"), Kind.STRING),
    **dict.fromkeys(("list", "set"), Kind.LIST),
    **dict.fromkeys(("tuple", "tuples", "object"), Kind.TUPLE),
}


def dlpack_code(dtype: DType) -> int:
    """The first two bytes of its `DLDataType`: a code, and its bits."""
    special = {dtypes.UINT8: 1, dtypes.BFLOAT16: 4, dtypes.BOOL: 6}
    code = special.get(dtype, 5 if dtype.is_complex else 2 if dtype.is_floating else 0)
    return code | dtype.size * 8 << 8
