"""Reverse-mode gradients of the primitives. The tape and its rules are imported on first use."""
