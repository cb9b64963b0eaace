"""The operators behind `torch.nn`: layers, activations and losses.

Start with `activations` or `convolution`. `sliding` has the windows that convolution, pooling
and patches share.
"""
