"""Chooses, call by call, between compiled code, compiling, and the Python engine.

Start at `dispatcher`, which runs one function, and `engine`, which has a program's dispatchers.
`heat` says when to compile, `compiling` what to make, and `background` keeps that off the caller's
thread. `sharing` holds what is compiled, for a module and all its copies, and `variants` binds it
to one of them. `loops` lets a loop that is running in Python turn native.
"""
