"""The operator table, and what is derived from it. No operator is defined here.

Start with `table`, which has `@operator`. `traits` is what an operator may declare beyond its
schema, and `matching` picks the overload for a call. `out_forms` and `updating` derive `out=` and
in-place forms, and `custom` adds the user's operators and classes.
"""
