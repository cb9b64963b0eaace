"""The machine code of a plan's steps. Kernels take their sizes as arguments.

Start at `abi`, which says how a kernel is called, and then read one: `loops` for pointwise work,
`matmul` for products.
"""
