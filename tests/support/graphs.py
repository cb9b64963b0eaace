"""Checks that a graph is well formed, against the schemas of the registered operators."""

from relight.ir.verifier import verify
from relight.ops.registry.matching import operator_of


def verify_graph(graph):
    verify(graph, lambda node: operator_of(node).schema)
