"""Python `ast` to graph: `saved` compiles the code of archives, and `python` the user's source.
`exported` compiles the programs of `torch.export`.

All emit nodes through `builder`, and report errors through `context`. `markers` has the
decorators and annotations that users write.
"""
