"""The Python engine: each graph becomes a Python function over NumPy."""
