"""`relight.script` and `relight.CompilationUnit`: drives the Python frontend, and runs its output.

Start with `functions.py`; `modules.py` does the same for an `nn.Module`. `host.py` is what the
frontend calls back. `guards.py` checks before each call that the globals still fit the compiled
code, and picks what to recompile if they do not.
"""
