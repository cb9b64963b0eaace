"""Converts values between the caller's Python and the run time.

For a module's methods, `arguments.py` converts what goes in and `results.py` what comes out; start
there. For script functions, `inbound.py` converts what goes in, and `boundary.py` adds what comes
out and writes changes back to the caller's objects. `callbacks.py` and `annotations.py` serve
custom operators, where a model calls Python.
"""
