"""Compiles loops over numbers, lists, tuples and single tensor elements straight to machine code.

The code has no effect until it finishes. Wherever the program would raise, it gives up instead,
and the Python engine runs the same loop and raises properly.
"""
