"""Sizes that change from call to call. Start at `symbolic`, which is their algebra.

`formulas` compiles them and their guards for the runtime.
"""
