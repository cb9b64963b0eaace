"""The primitives, each a shape rule and a NumPy body. They assume operands of one dtype.

Start with `pointwise`, `movement`, `reductions` and `contraction`, which native code has kernels
for. `special` has NumPy bodies for `pointwise`. The primitives that factor matrices are in
`tensor/matrices`, since they hand out their results through views.
"""
