"""The adapter between the runtime and CPython: the only code that names a `Py*` symbol."""
