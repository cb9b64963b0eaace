"""The Python engine: each graph becomes a Python function over NumPy.

Start at `engine`, and then `codegen`, which writes that function. `structure` says what the
structural nodes do, in every engine. Two things spare a call to an operator: `templates` for
numbers, and `fast_paths` for a few common tensor operators.
"""
