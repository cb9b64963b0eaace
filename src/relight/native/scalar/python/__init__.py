"""Scalar code for the `py::` operators. It mirrors `relight.ops.python`."""
