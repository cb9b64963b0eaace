"""Attributes and calls, for every kind of object: the user's, built-in, loaded or left in Python.

Start at `calls` or `attributes`. `methods` has the methods of built-in types.
"""
