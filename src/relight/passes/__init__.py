"""Graph to graph: analyses, the optimisations in one ordered list, and freezing.

Start at `pipeline`, which is that list, and `peephole` for a typical pass; `rewriting` drives the
rewrites. `effects` and `aliasing` say what may be moved or removed. `freezing` makes constants of
the attributes that `state` finds unchanged, and `autocast` turns autocast blocks into casts.
"""
