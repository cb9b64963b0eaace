"""Generates and compiles machine code. Kernels take their sizes as arguments."""
