"""Programs whose course or sizes depend on their data, timed on new values at every call.

Start with `timing.py`. `inputs.py` lists the programs and makes their arguments. `decoding.py`,
`numerics.py` and `perception.py` are model-written programs, and `published.py` wraps others'.
"""
