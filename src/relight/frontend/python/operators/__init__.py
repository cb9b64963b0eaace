"""Python's operators on values of any type: arithmetic, comparisons, subscripts and formatting.

Start at `arithmetic`. `reductions` applies them over an iterable, for `sum`, `max` and sorting.
"""
