"""Reverse-mode gradients of the primitives. Only `overrides` is imported before they are needed."""
