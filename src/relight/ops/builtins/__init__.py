"""Numbers, strings, lists and dicts with TorchScript's meaning, which is mostly that of C++.

Archives call these; `ops/python` has Python's meaning of the same things. Start with
`number_arithmetic` or `containers`. `runtime` has identity, exceptions, printing and modes.
"""
