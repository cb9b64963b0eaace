"""Straight tensor work: records one call, and plans it as a table of steps.

Start at `plan`. `recording` turns a call into guards and a `trace` of tensor work, and `planning`
turns that trace into steps.
"""
