"""The adapter between the runtime and CPython: the only code that names a `Py*` symbol.

Start at `site`, which is what the rest of relight uses, and `entry`, which is one call from start
to end. `calls` has a call's state. `importing` and `exporting` convert values, and `syncing` keeps
both copies of a mutable value alike. `services` and `misses` are what the runtime asks of Python.
"""

IS_GLUE = True
