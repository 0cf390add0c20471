"""Sinks transposes and reshapes toward the outputs, so that they cancel and leave neighbors free to fuse."""

import math
from collections.abc import Sequence
from functools import partial

from ulna.core import Shape
from ulna.core.sizes import hint
from ulna.graph import Graph, Layer, Node, Order, Value
from ulna.graph.layer import stored_type
from ulna.layers import FullyConnected, MatrixProduct, Reshape, Resize, Transpose, Unary
from ulna.layers.elementwise import Elementwise
from ulna.layers.movement import inverse
from ulna.rewrites.rewriter import Rewriter, Rules
from ulna.rewrites.shuffles import merge_shuffles

_rules = Rules()
_LEAST_GROWTH = 8
_MOST_STEPS = 3
"""After a product: its bias, a scale and a residual."""


def sink_views(graph: Graph) -> Graph:
    sunk = Rewriter(_rules, recursive=True).rewrite(merge_shuffles(graph))
    if not any(isinstance(node.layer, Resize) for node in sunk.nodes):
        return sunk
    return Rewriter(Rules({Transpose: partial(_before_enlarging, set(sunk.outputs.values()))})).rewrite(sunk)


def _before_enlarging(outputs: set[Value], r: Rewriter, layer: Transpose, node: Node) -> Value | None:
    """A transpose that has reached an output is a copy, which costs less while a segmentation is still small."""
    found = r.producer(node.inputs[0], Resize, sole=True)
    if not found or node.output not in outputs or not _only_moves(node) or node.output.dtype.kind != "f":
        return None
    resize, earlier = found
    if hint(earlier.inputs[0].info.size) * _LEAST_GROWTH > hint(node.output.info.size):
        return None
    r.absorb(earlier)
    small = r.add(layer, earlier.inputs[0])
    return r.add(resize.transposed(inverse(layer.order)) or resize, small, like=node.output.info)


def _per_tensor(x: Value) -> bool:
    return not x.info.quantization or x.info.quantization.axis is None


def _only_moves(node: Node) -> bool:
    return _per_tensor(node.output) and stored_type(node.inputs[0].info) == stored_type(node.output.info)


def _transposed(r: Rewriter, x: Value) -> tuple[Order, Value] | None:
    """The order and the source, if a transpose gives `x`."""
    found = r.producer(x, Transpose)
    return (found[0].order, found[1].inputs[0]) if found and _only_moves(found[1]) else None


@_rules.on(Transpose)
def _merge_transposes(r: Rewriter, layer: Transpose, node: Node) -> Value | None:
    if not _only_moves(node):
        return None
    if earlier := _transposed(r, node.inputs[0]):
        return r.add(Transpose(tuple(earlier[0][axis] for axis in layer.order)), earlier[1])
    return node.inputs[0] if list(layer.order) == sorted(layer.order) else None


@_rules.on(Reshape)
def _reshape_first(r: Rewriter, layer: Reshape, node: Node) -> Value | None:
    """Moves a reshape ahead of a transpose. Only the part that gathers the merged axes has to stay before it."""
    x, shape = node.inputs[0], node.output.shape
    if not _only_moves(node) or x.info.is_empty:
        return None
    if x.shape == shape:
        return x
    if (found := r.producer(x, Reshape)) and _only_moves(found[1]):
        return r.reshape(found[1].inputs[0], *shape)
    if (product := r.producer(x, FullyConnected, sole=True)) and _splits_rows(x.shape, shape):
        # Ahead of the product the reshape is free, and what follows can be its epilogue.
        rows, *parameters = product[1].inputs
        r.absorb(product[1])
        return r.add(
            product[0], r.reshape(rows, *shape[:-1], rows.shape[-1]), *parameters, like=node.output.info
        )
    if not (earlier := _transposed(r, x)):
        return None
    order, source = earlier
    blocks = _matching_blocks(x.shape, shape)
    moved = sorted(blocks, key=lambda block: max((order[axis] for axis in block[0]), default=-1))
    if moved == blocks:
        return None
    gathered = r.add(Transpose(tuple(order[axis] for old, _ in moved for axis in old)), source)
    new_axes = tuple(axis for _, new in moved for axis in new)
    reshape = Reshape(tuple(shape[axis] for axis in new_axes))
    final = _transposed(r, gathered) is not None and gathered.shape != reshape.shape
    return r.add(Transpose(inverse(new_axes)), *r.add_many(reshape, gathered, final=final))


def _splits_rows(old: Shape, new: Shape) -> bool:
    return len(old) == 2 < len(new) and old[-1] == new[-1]


def _matching_blocks(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    blocks, i, j = [], 0, 0
    while i < len(old) or j < len(new):
        # An axis of size 1 is a block by itself, or with one that faces it.
        unit_old, unit_new = old[i : i + 1] == (1,), new[j : j + 1] == (1,)
        stop_old, stop_new = (i + unit_old, j + unit_new) if unit_old or unit_new else (i + 1, j + 1)
        while (left := math.prod(old[i:stop_old])) != (right := math.prod(new[j:stop_new])):
            grows_old = stop_new >= len(new) or (stop_old < len(old) and hint(left) <= hint(right))
            if grows_old and stop_old >= len(old):  # Open sizes can be equal and be spelled differently.
                return [(range(len(old)), range(len(new)))]
            stop_old, stop_new = stop_old + grows_old, stop_new + (not grows_old)
        blocks.append((range(i, stop_old), range(j, stop_new)))
        i, j = stop_old, stop_new
    return blocks


@_rules.on(FullyConnected)
def _product_first(r: Rewriter, layer: FullyConnected, node: Node) -> Value | None:
    """Moves a fully connected layer ahead of a transpose of its rows, since it does the same to each row."""
    x, *parameters = node.inputs
    earlier = _transposed(r, x)
    if not earlier or earlier[0][-1] != x.rank - 1 or not _per_tensor(node.output):
        return None
    return r.add(Transpose(earlier[0]), r.add(layer, earlier[1], *parameters, like=node.output.info))


@_rules.on(Layer)
def _layer_first(r: Rewriter, layer: Layer, node: Node) -> list[Value] | None:
    """Moves a layer ahead of the view that gives its largest input."""
    if all(x.constant is not None for x in node.inputs) or not all(
        map(_per_tensor, node.inputs + node.outputs)
    ):
        return None
    largest = _largest(r, node.inputs)
    if (earlier := _transposed(r, largest)) and all(x.rank == largest.rank for x in node.outputs):
        return None if _turns_product(r, node, earlier[0]) else _before_transpose(r, node, earlier[0])
    if isinstance(layer, Elementwise) and (found := r.producer(largest, Reshape)) and _only_moves(found[1]):
        return _before_reshape(r, node, found[1])
    return None


def _largest(r: Rewriter, inputs: Sequence[Value]) -> Value:
    return max(inputs, key=lambda x: (x.constant is None, hint(x.info.size), _transposed(r, x) is not None))


def _turns_product(r: Rewriter, node: Node, order: Order) -> bool:
    """Whether another input has its rows from a product, which could then no longer take the layer as its epilogue."""

    def is_product(x: Value, steps: int) -> bool:
        layer, source = r.producer(x, Layer) or (None, None)
        if source and steps and isinstance(layer, Elementwise):
            return any(y.shape == x.shape and is_product(y, steps - 1) for y in source.inputs)
        # A fully connected layer can itself take its rows in another order.
        return isinstance(layer, MatrixProduct) or (isinstance(layer, FullyConnected) and moves_rows)

    moves_rows = order[-1] != len(order) - 1
    whole = (x for x in node.inputs if x.shape == node.outputs[0].shape)
    return any(is_product(x, _MOST_STEPS) for x in whole)


def _before_transpose(r: Rewriter, node: Node, order: Order) -> list[Value] | None:
    if (layer := node.layer.transposed(order)) is None:
        return None
    inputs = (r.reshape(x, *(1,) * (len(order) - x.rank), *x.shape) for x in node.inputs)
    moved = [r.add(Transpose(inverse(order)), x) for x in inputs]
    # Another input of the same size now has the transpose, and would only send the layer back.
    final = _transposed(r, _largest(r, moved)) is not None
    outputs = r.add_many(layer, *moved, like=[x.info for x in node.outputs], final=final)
    return [r.add(Transpose(order), y) for y in outputs]


def _before_reshape(r: Rewriter, node: Node, reshape: Node) -> list[Value] | None:
    """The other inputs must be scalars, or vectors along a last axis that the reshape leaves alone."""
    source, operands = reshape.inputs[0], []
    if node.layer == Unary("square") and source.shape[-1:] != reshape.output.shape[-1:]:
        return None  # It is a norm's first step, and stays with the rows that are summed.
    for x in node.inputs:
        if x is reshape.output:
            operands.append(source)
        elif x.info.size == 1:
            operands.append(r.reshape(x))
        elif (x.info.size,) == x.shape[-1:] == source.shape[-1:] == reshape.output.shape[-1:]:
            operands.append(r.reshape(x, x.info.size))
        else:
            return None
    return [r.reshape(r.add(node.layer, *operands, like=node.output.info), *node.output.shape)]
