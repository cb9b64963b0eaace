"""Scalar code for the `py::` operators. It mirrors `relight.ops.python`.

Start at `operators`, which finds the code for an operator in the other modules.
"""
