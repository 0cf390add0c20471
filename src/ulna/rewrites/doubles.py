"""Kernels compute float64 themselves, so nothing is narrowed."""

from ulna.graph import Graph


def narrow_doubles(graph: Graph) -> Graph:
    return graph
