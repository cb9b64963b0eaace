"""The typed SSA graph: structure, attributes, text form and verifier."""
