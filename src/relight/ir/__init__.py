"""The typed SSA graph: structure, attributes, text form and verifier.

Start at `graph`, and then `kinds`, which lists the nodes that are not operators. A `function` is a
graph with a name and a schema. `printer` and `parser` are the text form, and `verifier` says what
is well formed.
"""
