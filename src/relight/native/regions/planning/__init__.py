"""Turns a trace into kernel calls: fusion, tiling, weight packing and memory.

Start at `schedule`, which makes the ordered list of `steps`: `fusion` and `loops` for pointwise
work, `tiling` for products. `memory` places the buffers, and `table` writes what
`runtime.tables` runs.
"""
