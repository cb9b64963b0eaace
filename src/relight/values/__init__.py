"""Run-time values.

None, bools, numbers, strings, tuples, lists and dicts are Python's own, and get their types from
the graph; a named tuple is a plain tuple. A string from an archive is a run of bytes, held as
`str` with the `surrogateescape` convention.

Start at `objects`, for the kinds of value that Python lacks. Most other modules do one thing to any
value: `comparison`, `hashing`, `copying`, `display`, `traversal`.
"""
