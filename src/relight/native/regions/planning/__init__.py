"""Turns a trace into kernel calls: fusion, tiling, weight packing and memory.

Start at `schedule`, which makes the ordered list of `steps`: `fusion` and `loops` for pointwise
work, `tiling` for products. `memory` places the buffers, `program` assembles the table that the
driver runs, and `instances` fills that in for the sizes of a call.
"""
