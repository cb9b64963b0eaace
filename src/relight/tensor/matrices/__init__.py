"""Factors matrices and solves linear systems, for `ops/linalg`.

Start with `linalg`, which has the primitives and unpacks those with several results.
`elimination` and `indefinite` are its algorithms on NumPy arrays.
"""
