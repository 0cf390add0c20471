"""Convolutions whose channels are dealt out to several pixels, as a transposed convolution's are."""

import math
from dataclasses import replace

from ulna.backends.opencl.edges import Run
from ulna.backends.opencl.target import ALIGNMENT
from ulna.core import Shape, frozen
from ulna.graph import Graph, Node
from ulna.layers import Reshape, Transpose
from ulna.primitives import Convolve, View, axes_of
from ulna.primitives.expression import reshaped_index


@frozen
class Interleaved(Convolve):
    """Its output has the channels cut into pieces, on axes of their own, so that a view can put each piece anywhere."""

    pieces: int = 1

    def product_shape(self, output: Shape) -> Shape:
        """Its rows and its columns."""
        return math.prod(output[:-1]) // self.pieces, output[-1] * self.pieces

    def placed(self, width: int, run: Run) -> Run:
        """From the product to the output, whose rows have that width."""
        return run._replace(row=run.row * self.pieces + run.column // width, column=run.column % width)


def interleaved(graph: Graph) -> Graph:
    """Where that saves a copy: after the convolution come a reshape, a transpose, and a reshape that no view gives."""
    users, outputs, replaced = graph.users(), set(graph.outputs.values()), dict[Node, Node]()

    def following(node: Node | None, kind: type) -> Node | None:
        readers = users[node.output] if node and node.output not in outputs else []
        return readers[0] if len(readers) == 1 and isinstance(readers[0].layer, kind) else None

    for node in graph.nodes:
        if type(layer := node.layer) is not Convolve:
            continue
        split = following(node, Reshape)
        turn = following(split, Transpose)
        if split and turn and (merge := following(turn, Reshape)) and _takes_a_copy(node, turn, merge):
            flat, shape = node.output.shape, split.output.shape
            rank = len(flat) - 1
            at = axes_of(shape)
            place = *at[:rank], *reshaped_index(at[rank:], shape[rank:], flat[rank:])
            primitive = Interleaved(**vars(layer), pieces=math.prod(shape[rank:-1]))
            replaced[split] = replace(
                node,
                layer=replace(primitive, expression=layer.expression.at(flat, place)),
                outputs=split.outputs,
            )
    return graph.derive([replaced.get(node, node) for node in graph.nodes]) if replaced else graph


def _takes_a_copy(node: Node, turn: Node, merge: Node) -> bool:
    """And whether the pieces are whole vectors, of channels that stay together."""
    flat, split = node.output.shape, turn.inputs[0]
    view = View.unplaced(split.shape).through(turn.layer, turn.output.shape)
    return (
        view is not None
        and view.has_dense_rows
        and view.reshaped(merge.output.shape) is None
        and split.shape[: len(flat) - 1] == flat[:-1]
        and split.shape[-1] != flat[-1]
        and split.shape[-1] * split.dtype.itemsize % ALIGNMENT == 0
        and not split.info.is_empty
    )
