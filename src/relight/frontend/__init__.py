"""Python `ast` to graph: `saved` compiles the code of archives, and `python` the user's source.

Both emit nodes through `builder`, and report errors through `context`. `markers` has the
decorators and annotations that users write.
"""
