"""Generates and compiles machine code. Kernels take their sizes as arguments.

Start at `abi`, which says how a kernel is called, and then read one: `loops` for pointwise work,
`matmul` for products. `llvm` writes their IR; `jit`, `jobs`, `linker` and `cache` compile it. At
run time, `driver` calls them, and `threads` shares the large ones out.
"""
