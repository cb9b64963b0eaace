"""Python's data model for values of the graph: members, conversions, truth, containers, iteration.

The groups above build on these. Start at `members`, which finds special methods, and `containers`.
"""
