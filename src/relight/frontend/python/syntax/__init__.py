"""Walks the `ast` of a function, and hands the values that it finds to the groups below.

Start at `functions`, `statements` and `expressions`, which pass each construct to its own file.
"""
