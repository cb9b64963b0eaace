"""Compiles the programs of `torch.export` to graphs, with no torch.

Start at `program`, the data that `archive.exported` reads from a file. `method` makes a `forward`
of it: `nests` takes the arguments apart, `guards` checks them, and `nodes` translates the graph
with `operators`, `composites`, `arithmetic`, `control_flow` and `functionalized`. Tracing uses
some of these too.
"""
