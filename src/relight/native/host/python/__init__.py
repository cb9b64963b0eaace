"""Native code for the `py::` operators on numbers. It mirrors `relight.ops.python`.

Start at `arithmetic`. Each module has a table of `OPERATORS`, which `native_nodes` looks in.
"""
