"""The rarer special functions, which come from SciPy if it is installed. They work in float64."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from relight.errors import unsupported
from relight.tensor.core import Array
from relight.tensor.primitives.pointwise import Pointwise


def _from_scipy(name: str, part: int | None = None) -> Pointwise:
    """`part` chooses one of several results."""

    def function(*operands: Array) -> Any:
        try:
            scipy = importlib.import_module("scipy.special")
        except ImportError:
            raise unsupported(
                f"the special function `{name}` without SciPy; install `relight[special]`"
            ) from None
        result = getattr(scipy, name)(*(np.asarray(each, np.float64) for each in operands))
        return np.asarray(result if part is None else result[part], np.result_type(*operands))

    return Pointwise(name, function)


digamma, zeta, gammainc, gammaincc = map(_from_scipy, ("digamma", "zeta", "gammainc", "gammaincc"))
erfinv, erfcx, ndtri, log_ndtr = map(_from_scipy, ("erfinv", "erfcx", "ndtri", "log_ndtr"))
j0, j1, y0, y1 = map(_from_scipy, ("j0", "j1", "y0", "y1"))
i0, i1, i0e, i1e = map(_from_scipy, ("i0", "i1", "i0e", "i1e"))
k0, k1, k0e, k1e = map(_from_scipy, ("k0", "k1", "k0e", "k1e"))
airy_ai = _from_scipy("airy", 0)
