"""Recognizes what exporters spell out in several layers: GELU, hard swish, softmax and attention.

Normalizations need no rule here, since `rewrites.rows` joins any work along rows.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice, permutations

import numpy as np

from ulna.core import UNBOUNDED, Array
from ulna.graph import Graph, Layer, Movement, Node, Value
from ulna.layers import (
    Binary,
    Cast,
    Clip,
    Concat,
    Convert,
    MatrixProduct,
    Reduce,
    Reshape,
    Select,
    Softmax,
    Splitter,
    Unary,
)
from ulna.layers.elementwise import Elementwise
from ulna.rewrites.lowering.attention import SoftmaxProduct
from ulna.rewrites.rewriter import Rewriter, Rules

_FLOATS = (np.float16, np.float32)
_SMOOTH = {"add", "subtract", "multiply", "divide", "power", "square", "erf", "tanh"}
_GELUS: dict[Layer, Unary] = {Unary("erf"): Unary("gelu"), Unary("tanh"): Unary("gelu_tanh")}
_CLUES = (Unary("erf"), Unary("tanh"), Unary("exp"))
"""A graph with none of these, and no softmax, has nothing to recognize."""
_RELU6 = Clip(0, 6)
_PROBES = np.linspace(-9.1, 8.7, 41)
# The most layers between GELU's input and its `erf` or `tanh`, and between that and its output.
_BEFORE, _AFTER = 6, 3


def recognize(graph: Graph, fast_math: bool) -> Graph:
    """With `fast_math`, it also takes the forms that round a little differently."""
    if fast_math and any(node.layer == _RELU6 for node in graph.nodes):
        graph = Rewriter(Rules({Binary: _hard_swish})).rewrite(graph)
    if not any(isinstance(node.layer, Softmax) or node.layer in _CLUES for node in graph.nodes):
        return graph
    if fast_math:
        graph = Rewriter(Rules({Binary: _function})).rewrite(graph)
        graph = Rewriter(
            Rules({MatrixProduct: partial(_scale_afterwards, leading_to_softmax(graph))})
        ).rewrite(graph)
    return Rewriter(Rules({MatrixProduct: _attention})).rewrite(graph)


def _is_float(node: Node) -> bool:
    return all(x.dtype in _FLOATS for x in node.inputs + node.outputs)


def _is_plain(layer: MatrixProduct, node: Node) -> bool:
    return layer.bounds == UNBOUNDED and len(node.inputs) == 2 and _is_float(node)


def _made_by(r: Rewriter, x: Value, *functions: str) -> Node | None:
    """The layer that gives `x`, if it applies one of those functions to floats and does nothing else."""
    layer, node = r.producer(x, Layer) or (None, None)
    if node is None or not isinstance(layer, Unary | Binary | Reduce) or layer.function not in functions:
        return None
    is_clamped = isinstance(layer, Binary) and layer.bounds != UNBOUNDED
    return node if _is_float(node) and not is_clamped else None


def _function(r: Rewriter, layer: Binary, node: Node) -> Value | None:
    if layer.bounds != UNBOUNDED or not _is_float(node):
        return None
    if layer.function == "divide" and (softmax := _softmax(r, node)):
        return softmax
    return _gelu(r, node) if layer.function in ("multiply", "divide") else None


def _hard_swish(r: Rewriter, layer: Binary, node: Node) -> Value | None:
    """x * relu6(x + 3) / 6, whose division would take as long as a depthwise convolution's products."""
    if layer != Binary("divide") or not (_is_float(node) and _is_number(node.inputs[1], 6)):
        return None
    product = _made_by(r, node.inputs[0], "multiply")
    for x, gate in permutations(product.inputs) if product else ():
        clip, clipped = r.producer(gate, Clip) or (None, None)
        shifted = _made_by(r, clipped.inputs[0], "add") if clipped and clip == _RELU6 else None
        if not (product and clipped and shifted and x.shape == node.output.shape):
            continue
        if any(own is x and _is_number(other, 3) for own, other in permutations(shifted.inputs)):
            for absorbed in product, clipped, shifted:
                r.absorb(absorbed)
            return r.add(Unary("hard_swish"), x, like=node.output.info)
    return None


def _is_number(x: Value, number: float) -> bool:
    return x.constant is not None and x.info.size == 1 and x.constant.item() == number


def _softmax(r: Rewriter, node: Node) -> Value | None:
    """exp(x - max(x)) over its sum."""
    terms, sums = _made_by(r, node.inputs[0], "exp"), _made_by(r, node.inputs[1], "sum")
    if not terms or not sums or sums.inputs != terms.outputs:
        return None
    shifted = _made_by(r, terms.inputs[0], "subtract")
    top = shifted and _made_by(r, shifted.inputs[1], "max")
    if not shifted or not top or top.inputs[0] is not shifted.inputs[0]:
        return None
    x = top.inputs[0]
    axes = [axis for axis in range(x.rank) if x.shape[axis] != top.output.shape[axis]]
    if len(axes) != 1 or top.output.shape != sums.output.shape:
        return None
    for absorbed in sums, terms, shifted, top:
        r.absorb(absorbed)
    return r.add(Softmax(axes[0]), x, like=node.output.info)


def _gelu(r: Rewriter, node: Node) -> Value | None:
    """GELU's factors come in any order, so a formula in one tensor is evaluated at some points and compared with it."""
    step = next((own for own in _ancestors(r, node, _AFTER) if own.layer in _GELUS), None)
    if step is None:
        return None
    gelu = _GELUS[step.layer]
    for x in dict.fromkeys(x for own in _ancestors(r, step, _BEFORE) for x in own.inputs):
        used: list[Node] = []
        if x.constant is not None or x.shape != node.output.shape:
            continue
        if (found := _probed(r, node, x, used)) is None:
            continue
        given = (y for own in used for y in own.inputs if y.constant is not None or y is x)
        rounding = max(np.finfo(y.dtype).eps for y in given)
        if (np.abs(found - gelu.evaluate(_PROBES)) <= rounding * np.abs(_PROBES)).all():
            for absorbed in used[:-1]:
                r.absorb(absorbed)
            return r.add(gelu, x, like=node.output.info)
    return None


def _ancestors(r: Rewriter, node: Node, depth: int) -> Iterator[Node]:
    """The smooth layers that lead to it, the nearest first."""
    level = [node]
    for _ in range(depth):
        earlier = (_made_by(r, x, *_SMOOTH) for later in level for x in later.inputs)
        level = list(dict.fromkeys(filter(None, earlier)))
        yield from level


def _probed(r: Rewriter, node: Node, x: Value, used: list[Node]) -> Array | None:
    """The node's output where `x` is the probes. None if it depends on anything but that and single numbers."""
    known = {x: _PROBES}

    def evaluate(own: Node, depth: int) -> bool:
        for y in own.inputs:
            if y.constant is not None and y.info.size == 1:
                known[y] = y.constant.reshape(()).astype(np.float64)
            elif y not in known:
                earlier = _made_by(r, y, *_SMOOTH)
                if not (depth and earlier and evaluate(earlier, depth - 1)):
                    return False
        known[own.output] = own.layer.evaluate(*(known[y] for y in own.inputs))
        used.append(own)
        return True

    return known[node.output] if evaluate(node, _BEFORE + _AFTER) else None


def leading_to_softmax(graph: Graph) -> set[Value]:
    """The tensors from which a softmax's input comes by elementwise work and movement: its scores, and their masks."""
    scores = set[Value]()
    for node in reversed(graph.nodes):
        moves = isinstance(node.layer, Movement) and not isinstance(node.layer, Concat | Splitter)
        passes_on = (moves or isinstance(node.layer, Elementwise)) and node.output in scores
        scores.update(node.inputs if passes_on or isinstance(node.layer, Softmax) else ())
    return scores


def scaled_down(node: Node) -> tuple[Value, float] | None:
    """The tensor and the number, if the node multiplies one by the other as attention scales a query."""
    divides = node.layer == Binary("divide")
    if not (divides or node.layer == Binary("multiply")) or not _is_float(node):
        return None
    x, factor = node.inputs if divides else sorted(node.inputs, key=lambda x: x.constant is not None)
    number = factor.constant.item() if factor.constant is not None and factor.info.size == 1 else 0
    number = 1 / number if divides and number else number
    return (x, number) if 2.0**-10 < number < 1 and x.shape == node.output.shape else None


def _scale_afterwards(scores: set[Value], r: Rewriter, layer: MatrixProduct, node: Node) -> Value | None:
    """Exporters scale the queries and the keys. In the scores that is free, and they can be read where they lie."""
    if node.output not in scores or not _is_plain(layer, node):
        return None
    operands, scale = list(node.inputs), 1.0
    for position, operand in enumerate(node.inputs):
        if (scaling := _made_by(r, operand, "multiply", "divide")) and (found := scaled_down(scaling)):
            operands[position], scale = found[0], scale * found[1]
            r.absorb(scaling)
    if scale == 1:
        return None
    products = r.add(layer, *operands, like=node.output.info.with_type(np.float32))
    return r.add(Binary("multiply"), products, np.float32(scale), like=node.output.info)


def _attention(r: Rewriter, layer: MatrixProduct, node: Node) -> Value | None:
    """A product whose left side is a softmax. Lowering looks for the product that gave the scores."""
    if not _is_plain(layer, node):
        return None
    (weights, values), guarded, steps = node.inputs, False, list[Node]()
    for step in islice(_passed_on(r, weights), 8):
        steps.append(step)
        guarded |= isinstance(step.layer, Select)
        if isinstance(softmax := step.layer, Softmax):
            if softmax.log or softmax.axis % step.output.rank != step.output.rank - 1 or not _is_float(step):
                return None
            for absorbed in steps:
                r.absorb(absorbed)
            scores = r.reshape(step.inputs[0], *weights.shape)
            return r.add(SoftmaxProduct(softmax.beta, guarded), scores, values, like=node.output.info)
    return None


def _passed_on(r: Rewriter, x: Value) -> Iterator[Node]:
    """Back from `x`, through the layers that change no row. The last is the one that computed them, if any."""
    while (found := r.producer(x, Layer)) and x.dtype in _FLOATS:
        layer, node = found
        if isinstance(layer, Select) and not _replaces_nan(r, node):
            return
        yield node
        source = node.inputs[-1]
        if not isinstance(layer, Select | Cast | Convert | Reshape) or source.shape[-1:] != x.shape[-1:]:
            return
        x = source


def _replaces_nan(r: Rewriter, node: Node) -> bool:
    """Whether a `Select` replaces NaN with zero, as PyTorch does for a row that is wholly masked."""
    condition, zero, x = node.inputs
    test = r.producer(condition, Unary)
    is_zero = zero.constant is not None and not zero.constant.any() and x.shape == node.output.shape
    return is_zero and test is not None and test[0].function == "is_nan" and test[1].inputs[0] is x
