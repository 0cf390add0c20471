"""`Graph`, `Node`, `Value`, the `Layer` base, and a plain interpreter."""

from ulna.graph.graph import Graph, Remainder
from ulna.graph.interpreter import interpret
from ulna.graph.layer import Layer, Movement, Order, Types
from ulna.graph.nodes import every_node, excerpt, origins_of
from ulna.graph.values import Node, Value

__all__ = [
    "Graph",
    "Layer",
    "Movement",
    "Node",
    "Order",
    "Remainder",
    "Types",
    "Value",
    "every_node",
    "excerpt",
    "interpret",
    "origins_of",
]
