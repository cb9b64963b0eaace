"""Turns a trace into kernel calls: fusion, tiling, weight packing and memory."""
