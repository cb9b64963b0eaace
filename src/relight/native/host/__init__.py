"""Compiles loops over numbers, lists, tuples and single tensor elements straight to machine code.

The code has no effect until it finishes. Wherever the program would raise, it gives up instead,
and the Python engine runs the same loop and raises properly.

Start at `sites`, where scalar code takes over from Python. A `unit` is one compiled piece, which
`compiler` emits. `values` says how values are held, and `boxing` converts them to and from Python.
"""
