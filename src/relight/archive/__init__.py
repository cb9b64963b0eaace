"""Reads and writes TorchScript archives: the zip container, its pickles and its code.

Start at `reader`. It opens the zip with `container`, reads values with `unpickler` and `objects`,
and finds classes and functions through `code`. `bounds`, `allowance` and `pickle_size` limit what
a hostile file can cost. `survey` inspects an archive without running it, and `writing` saves one.
`exported` reads the `.pt2` files of `torch.export` from the same container.
"""
