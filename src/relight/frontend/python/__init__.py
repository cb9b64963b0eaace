"""Compiles Python source, with Python's own meaning.

Each function is compiled for the types that it is called with. Annotations are bounds that those
types are checked against, so an int stays an int where a float was declared, as it does in Python.

Start at `entry_points`, and then `syntax.statements`. From the bottom up, the groups are `source`,
`inference`, `core`, `datamodel`, `pytorch`, `operators`, `nn`, `objects`, `syntax` and `library`.
Each imports only from those before it, and reaches the later ones through `core.recursion`.
"""
