"""Writes archives that PyTorch loads: code printed from graphs, pickles, and their zip file."""
