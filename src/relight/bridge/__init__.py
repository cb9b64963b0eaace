"""Everything that imports torch. Only programs that have imported it themselves get here.

Start at `values`, which converts tensors, and `calls`, which runs a call on torch tensors.
`modules` reads an `nn.Module` for the compiler, and `reference` runs an archive in PyTorch.
`tracing` makes graphs of PyTorch code, and `eager` makes PyTorch code of graphs.
"""
