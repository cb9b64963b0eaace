"""Reverse-mode gradients of the primitives. The tape and its rules are imported on first use.

Start with `tape`, which notes each step as a node of `graph`, and `rules`, which has each
primitive's derivative. `requests` is what a program can ask of the tape. `geometry` adds up the
gradients of views. `@derivative` is in `tensor/gradient_overrides.py`.
"""
