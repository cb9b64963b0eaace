"""Writes archives that PyTorch loads: code printed from graphs, pickles, and their zip file.

Start at `writer`. `program` gathers the code, `lowering` rewrites what TorchScript lacks, and
`printer` prints each graph. `pickler` writes the values, and `container` the zip.
"""
