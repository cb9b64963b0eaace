"""`relight.compile` and `relight.load_library`.

`compiling` has the first: it takes methods and examples from `sources`, has `native.library` build
them, and writes `files`. `loading` has the second, which passes `c_values` and needs only NumPy.
"""
