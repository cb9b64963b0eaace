"""Operators from outside PyTorch's core: torchvision, torch_scatter and XNNPACK's packed layers.

Each file is one library's.
"""
