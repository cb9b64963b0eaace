"""Sizes that change from call to call. Start at `symbolic`, which is their algebra.

`symbols` holds the formulas and guards of one recording, in terms of `polynomials` and
`operations`, and `formulas` compiles them for the runtime. `reals` has the floats between sizes,
and `reasoning` answers the planner's questions about layouts.
"""
