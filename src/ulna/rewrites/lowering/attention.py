"""Attention: a product, any elementwise work on its scores, a softmax and another product, as one primitive."""

from collections.abc import Mapping, Sequence

import numpy as np

from ulna.core import TensorInfo, frozen
from ulna.graph import Layer, Node, Value
from ulna.layers import Broadcast, MatrixProduct, Reshape, Select, Softmax, Transpose, Unary
from ulna.loops import F32
from ulna.primitives import Attention, Compute, Expression, Multiply, axes_of
from ulna.primitives.expression import reshaped_index
from ulna.rewrites.lowering.tables import lowerings
from ulna.rewrites.rewriter import Rewriter

_MOST_STEPS = 16
"""Between the first product and the softmax."""


@frozen
class SoftmaxProduct(Layer):
    """The softmax of scores along their last axis, times values. Only rewrites make one, and lower it again."""

    beta: float
    guarded: bool
    foldable = False

    def infer(self, scores: TensorInfo, values: TensorInfo) -> TensorInfo:
        return MatrixProduct().infer(scores, values)


@lowerings.on(SoftmaxProduct)
def _attention(r: Rewriter, layer: SoftmaxProduct, node: Node) -> Value:
    (scores, values), info = node.inputs, node.output.info
    path = None if scores.info.is_empty else _path_to_product(r, scores, _MOST_STEPS)
    if not path or path[0].output.shape[-2:] != scores.shape[-2:] or info.shape[:-2] != scores.shape[:-2]:
        weights = r.add(Softmax(beta=layer.beta), scores, like=values.info)
        if layer.guarded:
            zero = np.zeros((), weights.dtype)
            weights = r.add(Select(), r.add(Unary("is_nan"), weights), zero, weights, like=weights.info)
        return r.add(MatrixProduct(), weights, values, like=info)
    for step in reversed(path):
        r.absorb(step)
    queries, keys = path[0].inputs[:2]
    if values.shape[:-2] != info.shape[:-2]:
        values = r.add(Broadcast((*info.shape[:-2], *values.shape[-2:])), values)
    score = _score(path).cast(F32)
    primitive = Attention(
        score if layer.beta == 1 else score * layer.beta, path[0].output.shape, layer.guarded
    )
    return r.fusing(
        primitive, [_matrices(r, queries), _matrices(r, keys, turned=True), _matrices(r, values)], info
    )


def _path_to_product(r: Rewriter, x: Value, steps: int) -> list[Node] | None:
    """The lowered nodes from a product to `x`, if each element of it comes from the product's in the same place."""
    layer, node = r.producer(x, Layer) or (None, None)
    if node is None or not steps:
        return None
    if isinstance(layer, Multiply):
        return [node]
    sources: Sequence[Value] = ()
    if isinstance(layer, Reshape) and node.inputs[0].shape[-1:] == x.shape[-1:]:
        sources = node.inputs
    elif isinstance(layer, Compute) and not layer.expression.find("reduce"):
        elsewhere = {load.data for load in layer.expression.find("load") if load.args != axes_of(x.shape)}
        sources = [y for y in node.inputs if y.shape == x.shape and y not in elsewhere]
    return next(([*path, node] for y in sources if (path := _path_to_product(r, y, steps - 1))), None)


def _score(path: Sequence[Node]) -> Expression:
    """The last node's element, over the axes and the `sums` of the first."""
    product, shape = path[0].layer, path[0].output.shape
    assert isinstance(product, Multiply)
    scores = {path[0].output: product.expression}
    for node in path[1:]:
        if not isinstance(node.layer, Compute):
            scores[node.output] = scores[node.inputs[0]]
            continue
        place = reshaped_index(axes_of(shape), shape, node.output.shape)
        scores[node.output] = _inlined(node.layer.expression.at(node.output.shape, place), scores, place)
    return scores[path[-1].output]


def _inlined(
    expression: Expression, known: Mapping[Value, Expression], place: Sequence[Expression]
) -> Expression:
    """With each load of a known tensor at that place replaced by its formula."""
    return expression.rewrite(
        lambda part: known.get(part.data) if part.op == "load" and part.args == place else None
    )


def _matrices(r: Rewriter, x: Value, turned: bool = False) -> Value:
    """The same matrices, or their transposes, before any reshape of their batch, which might have needed a copy."""
    while found := r.producer(x, Layer):
        layer, node = found
        if isinstance(layer, Transpose) and layer.order == _turning(x.rank).order:
            turned = not turned
        elif not isinstance(layer, Reshape) or node.inputs[0].shape[-2:] != x.shape[-2:]:
            break
        x = node.inputs[0]
    return r.add(_turning(x.rank), x) if turned else x


def _turning(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))
