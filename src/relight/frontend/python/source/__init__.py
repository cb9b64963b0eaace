"""Finds and reads Python source: functions, their names and hints, text, and PyTorch's names.

Nothing here knows of types or graphs. Start at `definitions`. `prelude` is relight's own source
for parts of Python's library, which is compiled as the user's is.
"""
