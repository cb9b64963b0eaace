"""Writes LLVM IR, compiles it and links it into this process.

Start at `builder`, which writes the IR, and then `jit`. `jobs` keeps LLVM off the caller's thread,
`linker` talks to llvmlite, `cache` keeps object code on disk, and `target` describes a processor.
"""
