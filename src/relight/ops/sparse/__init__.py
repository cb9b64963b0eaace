"""Sparse tensors, as graph networks use them. Work is in proportion to their stored entries.

Start at `entries`, which turns any layout into coordinates and values, and back. `creation`,
`structure`, `products` and `arithmetic` have the operators. `routing` sends the ordinary operators'
sparse calls to those, and is the only part that every model imports.
"""
