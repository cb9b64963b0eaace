"""Runs source text in CPython and in relight, and tells what a caller could see of a call."""

import copy
import itertools
import linecache
import math

import numpy as np

from support.optional_torch import HAS_TORCH
from support.values import is_torch_tensor

_PRELUDE = (
    "import math\nfrom support.optional_torch import torch\n"
    f"from {'torch' if HAS_TORCH else 'relight'} import Tensor\nfrom typing import *\n"
)
_NUMBERS = itertools.count()


def define(source, **names):
    """The globals of `source`, run as a file whose text `inspect` can find."""
    path, text = f"<program {next(_NUMBERS)}>", _PRELUDE + source + "\n"
    linecache.cache[path] = len(text), None, text.splitlines(True), path
    namespace = {"__name__": __name__, **names}
    exec(compile(text, path, "exec", dont_inherit=True), namespace)
    return namespace


def exactly(value):
    """Equal only where every type and every bit is, but for the signs of NaNs."""
    if isinstance(value, np.ndarray) or is_torch_tensor(value):
        return type(value), str(value.dtype), exactly(value.tolist())
    if isinstance(value, (tuple, list)):
        return type(value), [exactly(item) for item in value]
    return type(value), "nan" if isinstance(value, float) and math.isnan(value) else repr(value)


def builtin_class(error):
    return next(base for base in type(error).__mro__ if base.__module__ == "builtins")


def outcome(function, args):
    """The result or the class of the exception, and the arguments as the call left them."""
    args = copy.deepcopy(args)
    try:
        result = exactly(function(*args))
    except Exception as error:
        result = builtin_class(error)
    return result, exactly(args)
