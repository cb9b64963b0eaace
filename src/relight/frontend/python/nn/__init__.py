"""`torch.nn.Module`s: their attributes, containers and hooks, and the compiling of a whole tree.

Start at `module_methods` for a tree, or at `modules` for the use of one module in compiled code.
"""
