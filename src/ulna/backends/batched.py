"""How `reference` multiplies by compressed weights: by the two layers' definitions, for a few outputs at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ulna.core import Array, TensorInfo, frozen
from ulna.graph import Graph, Layer, Node, Types
from ulna.graph.work import Work, work_of
from ulna.layers import Decompress, FullyConnected
from ulna.layers.codes import WEIGHTS_AT_ONCE, row_batches
from ulna.layers.compressed import Compressed


@frozen
class _Batched(Layer):
    """Takes the product's inputs without its weights, and then the inputs of `decompress`."""

    product: Node
    decompress: Decompress

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        weights, first = self.product.inputs[1].info, len(self.product.inputs) - 1
        x, *bias = map(TensorInfo.dequantize, types.inputs[:first], inputs)

        def outputs(rows: slice) -> Array:
            stored = weights.quantize(self.decompress.evaluate(*(part[rows] for part in inputs[first:])))
            sums: Array = self.product.layer.evaluate(
                x, weights.dequantize(stored), *(own[rows] for own in bias)
            )
            return sums

        return [types.output.quantize(np.concatenate(list(map(outputs, row_batches(*weights.shape))), -1))]


@work_of.register
def _work(layer: _Batched, types: Types) -> Work:
    arrays = types.inputs[0].size, types.output.size, WEIGHTS_AT_ONCE
    return replace(work_of(layer.product.layer, layer.product.types()), arrays=arrays)


def batched(node: Node) -> Node:
    """A product then widens no whole matrix. Any other node stays as it is."""
    weights = Compressed.of(node.inputs[1]) if isinstance(node.layer, FullyConnected) else None
    if not (weights and (matrix := weights.matrix())):
        return node
    inputs = node.inputs[0], *node.inputs[2:], *map(Graph().constant, matrix.parts)
    return Node(_Batched(node, matrix.layer), inputs, node.outputs, node.name, (node,))
