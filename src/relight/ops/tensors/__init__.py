"""Operators that make, view, index, join, sort and reduce tensors, or ask about them.

Start with `shapes` for views, `creation` for factories, `indexing` or `reductions`. `items` reads
numbers out of tensors, and `gradients` has `backward` and `grad`.
"""
