"""The Python engine: each graph becomes a Python function over NumPy.

Start at `engine`, and then `codegen`, which writes that function. `structure` says what the
structural nodes do, in every engine. Three things spare a call to an operator: `templates` for
numbers, `fast_paths` for a few common tensor operators, and `stretches` for hot runs of them.
"""
