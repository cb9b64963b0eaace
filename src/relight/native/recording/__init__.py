"""Walks a graph for one call, leaving guards, a trace of tensor work, and effects."""
