"""Writes a program as Python source for eager PyTorch: what `to_torch` runs, and what is exported.

Text from an archive gets into that source in two ways only: as a string literal, through
`syntax.literal`, or as an identifier that `names.Names` has made of it.

Start at `program`, which puts a module together. `functions` writes each body, `tensors`, `scalars`
and `python` spell the operators, and `support` has the helpers that the source calls.
"""
