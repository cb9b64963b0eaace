"""Compiles Python source, with Python's own meaning.

Each function is compiled for the types that it is called with. Annotations are bounds that those
types are checked against, so an int stays an int where a float was declared, as it does in Python.
"""
