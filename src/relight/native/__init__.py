"""The native engine: compiles hot functions to host programs and regions, on one runtime.

Start at `dispatch`, which decides how each call runs. `regions` plans straight tensor work as steps
for `kernels`, and `host` compiles the control flow around it. Both run on `runtime`, which
`cpython` connects to Python. `explanation` and `profiling` report on all this to users.
"""
