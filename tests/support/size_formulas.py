"""Runs the compiled formulas of some sizes, apart from any plan."""

import ctypes

import numpy as np

from relight.native.routines.language import address_of_routine
from relight.native.runtime.formulas import evaluate
from relight.native.shapes.formulas import Formulas


def evaluator(symbols, wanted):
    """From values of the symbols to those of `wanted`, or to None if a guard fails."""
    formulas = Formulas(symbols)
    positions = [*map(formulas.position, wanted)]
    code, initial = np.array(formulas.stages[0], np.int32), np.array(formulas.values, np.int64)
    signature = ctypes.PYFUNCTYPE(ctypes.c_uint8, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
    run = signature(address_of_routine(evaluate))

    def evaluated(given):
        values = initial.copy()
        values[: len(given)] = given
        holds = run(code.ctypes.data, len(code), values.ctypes.data) & 1
        return values[positions].tolist() if holds else None

    return evaluated
