"""The routines behind a library's C functions. They are to C what `cpython` is to Python.

Start at `records`, which lays out a library's data, and then `calls`. `arguments` and `results`
convert values, `instances` makes and frees instances, and `services` is what the runtime asks of
one. `posix`, `windows` and `opening` are all that depends on the system or the processor.
"""

IS_GLUE = True
