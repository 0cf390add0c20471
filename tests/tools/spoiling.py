"""Backends with a fault in the layer named "relu1"."""

from dataclasses import replace

from ulna import layers
from ulna.backends.reference import Reference


class Spoiling(Reference):
    def spoils(self, node, graph):
        return node.name == "relu1"

    def lower(self, graph):
        leaky = layers.Unary("leaky_relu", 0.002)
        return graph.derive([replace(x, layer=leaky) if self.spoils(x, graph) else x for x in graph.nodes])


class SpoilingWhenFused(Spoiling):
    def spoils(self, node, graph):
        return node.name == "relu1" and node.inputs[0] not in {
            *graph.inputs.values(),
            *graph.outputs.values(),
        }
