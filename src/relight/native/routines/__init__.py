"""Routines: low-level functions, written in a subset of Python and compiled to LLVM IR.

The runtime and the kernels that are not vectorised by hand are written so. Start at `language`,
which defines the subset and is all that a routine's author imports.
"""
