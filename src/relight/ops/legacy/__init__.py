"""Operators that only old archives call: former meanings of today's names, and removed ones.

`registry/versions.py` says which archive formats get the meanings in `old_formats`.
"""
