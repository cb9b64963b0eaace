"""Operators that compute each element from the elements in the same place, with broadcasting.

Start with `arithmetic`. `elementary` has `exp`, `sin` and the like, and `special` the functions
of `torch.special`.
"""
