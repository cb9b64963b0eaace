"""Operators that only old archives call: former meanings of today's names, and removed ones.

`registry/versions.py` says which archive formats get the meanings in `old_formats` and
`old_fourier`. Most published archives are of such a format, so `old_formats` is no rare family.
"""
