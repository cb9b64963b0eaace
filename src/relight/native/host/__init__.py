"""Compiles a graph to a host program: machine code for its control flow, numbers and containers.

A node that has no native code, or whose native code declines, calls a site, where the Python engine
runs that one node. So any graph compiles, and nothing is ever undone.

Start at `program`, which makes an `Executable` of a function. `compiler` emits control flow and
calls, and `native_nodes` the other nodes. `values` says how values are held meanwhile, and `cells`
converts them to and from the runtime's. `steps` joins a node's native code to its sites, and
`elements` is the code for single elements of tensors.
"""
