"""`Graph`, `Node`, `Value`, the `Layer` base, and a plain interpreter."""

from ulna.graph.graph import Graph, Remainder, Shapes
from ulna.graph.interpreter import interpret
from ulna.graph.layer import Layer, Movement, Order, Types
from ulna.graph.nodes import every_node, excerpt, origins_of
from ulna.graph.ports import ENTROPY
from ulna.graph.values import Node, Value

__all__ = [
    "ENTROPY",
    "Graph",
    "Layer",
    "Movement",
    "Node",
    "Order",
    "Remainder",
    "Shapes",
    "Types",
    "Value",
    "every_node",
    "excerpt",
    "interpret",
    "origins_of",
]
