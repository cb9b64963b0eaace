"""Turns any function into one that TorchScript can express, and that gives Python's answers.

An operator of Python's has a rule in `rules`, or is refused. Most rules call `library`.
Start at `driver`. `walker` goes through a graph, `emitter` builds the new one, and `forms` gives
the types that stand for Python's. `fences`, `hidden_aliases` and `hidden_writes` each keep clear
of one fault of PyTorch's.
"""
