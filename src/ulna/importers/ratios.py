"""Follows arithmetic on shapes through floats, as in `int(math.ceil(height / 32))`, so that it gives sizes again.

The layers stay in the graph as floats. Only where one is cast to an integer are they traced back, as ratios of sizes,
and only while float arithmetic is sure to give what the ratios do. Otherwise the graph pauses for the value.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from ulna.core import Array, frozen
from ulna.core.sizes import is_open, maximum, minimum
from ulna.graph import Graph, Movement, Node, Value
from ulna.graph.nodes import producer
from ulna.graph.sizes import MOST_SIZES, size_array
from ulna.layers import Binary, Cast, Unary

_MOST_DENOMINATOR = 1 << 10
"""Of the fraction that a constant stands for, as 0.3 does for 3/10."""
_MOST_STEPS = 64


class _Unsure(Exception):
    """The floats may differ from the ratios."""


@frozen
class _Ratio:
    """The float itself, with a power of two below. If `rounded`, a number with the same floor and the same ceiling."""

    above: int
    below: int = 1
    rounded: bool = False

    def floor(self) -> int:
        return self.above // self.below

    def ceiling(self) -> int:
        return (self.above + self.below - 1) // self.below

    def truncated(self) -> int:
        return self.floor() if self.below == 1 or self.above >= 0 else self.ceiling()


@frozen
class _Multiple:
    """A ratio times a constant that only comes near its fraction. It has a sure floor, but no sure ceiling."""

    ratio: _Ratio


def truncated_sizes(graph: Graph, x: Value) -> list[int] | None:
    """The elements of a small tensor of floats as integers, if they follow exactly from the open sizes."""
    if x.constant is not None or x.dtype.kind != "f":
        return None
    try:
        return [
            _floor(own) if isinstance(own, _Multiple) else _ratio(own).truncated()
            for own in _Trace(graph).of(x).flat
        ]
    except _Unsure:
        return None


class _Trace:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._steps = graph, 0

    def of(self, x: Value) -> Array:
        """Its elements: ratios, multiples, or a constant's own numbers."""
        self._steps += 1
        _sure(self._steps <= _MOST_STEPS and not x.info.is_open and x.info.size <= MOST_SIZES)
        _sure(not x.info.quantization and (x.dtype.kind == "i" or x.dtype in (np.float32, np.float64)))
        if x.constant is not None:
            return size_array(x.constant.ravel().tolist(), x.shape)
        if x.sizes is not None:
            return size_array(map(_Ratio, x.sizes.flat), x.shape)
        node = producer(self._graph, x)
        if node is None or x.dtype.kind != "f":
            raise _Unsure
        if isinstance(node.layer, Movement):
            return self._moved(node.layer, node)[node.outputs.index(x)]
        function, inputs = _function(node), np.broadcast_arrays(*map(self.of, node.inputs))
        return size_array(
            (_held(function(*own), x) for own in zip(*(y.flat for y in inputs), strict=True)), x.shape
        )

    def _moved(self, layer: Movement, node: Node) -> list[Array]:
        moved = layer.moved(node.inputs)
        _sure(all(x in moved or x.constant is not None for x in node.inputs))
        inputs = [self.of(x) if x in moved else np.asarray(x.constant) for x in node.inputs]
        return [np.asarray(y, object) for y in layer.evaluate_sizes(node.types(), inputs) or ()]


def _sure(condition: object) -> None:
    if not condition:
        raise _Unsure


def _held(x: _Ratio | _Multiple, tensor: Value) -> _Ratio | _Multiple:
    """Guards that the float has digits to spare, so that rounding cannot carry it across a whole number."""
    ratio, most = x.ratio if isinstance(x, _Multiple) else x, 1 << np.finfo(tensor.dtype).nmant - 1
    _sure(-most <= ratio.above <= most and ratio.below <= most)
    _sure(x is ratio or tensor.dtype == np.float32)
    return x


def _ratio(x: Any) -> _Ratio:
    if isinstance(x, _Ratio):
        return x
    _sure(not isinstance(x, _Multiple) and math.isfinite(x) and Fraction(x).denominator <= _MOST_DENOMINATOR)
    return _Ratio(*x.as_integer_ratio())


def _exact(x: Any) -> _Ratio:
    _sure(not (ratio := _ratio(x)).rounded)
    return ratio


def _floor(x: Any) -> int:
    return (x.ratio if isinstance(x, _Multiple) else _ratio(x)).floor()


def _on_one_denominator(function: Callable[[int, int], int]) -> Callable[[Any, Any], _Ratio]:
    def apply(left: Any, right: Any) -> _Ratio:
        x, y = _exact(left), _exact(right)
        below = max(x.below, y.below)
        return _Ratio(function(x.above * (below // x.below), y.above * (below // y.below)), below)

    return apply


def _multiply(left: Any, right: Any) -> _Ratio | _Multiple:
    left, right = (right, left) if isinstance(left, float) else (left, right)
    x = _exact(left)
    if isinstance(right, float) and 0 < right < math.inf:
        near = Fraction(right).limit_denominator(_MOST_DENOMINATOR)
        if near != right:
            # A product that should be whole must not round down. Half a step of float32 is at least 2^-25 of it.
            _sure(near and -(2.0**-25) <= Fraction(right) / near - 1 <= 2.0**-24 and x.above >= 0)
            return _Multiple(_Ratio(x.above * near.numerator, x.below * near.denominator))
    y = _exact(right)
    return _Ratio(x.above * y.above, x.below * y.below)


def _divide(left: Any, right: Any) -> _Ratio:
    x, y = _exact(left), _exact(right)
    _sure(y.above > 0)
    below = x.below * y.above
    return _Ratio(x.above * y.below, below, is_open(below) or below & (below - 1) != 0)


_UNARY: dict[str, Callable[[Any], _Ratio]] = {
    "floor": lambda x: _Ratio(_floor(x)),
    "ceil": lambda x: _Ratio(_ratio(x).ceiling()),
    "negate": lambda x: replace(_ratio(x), above=-_ratio(x).above),
}
_BINARY: dict[str, Callable[[Any, Any], _Ratio | _Multiple]] = {
    "add": _on_one_denominator(lambda x, y: x + y),
    "subtract": _on_one_denominator(lambda x, y: x - y),
    "maximum": _on_one_denominator(maximum),
    "minimum": _on_one_denominator(minimum),
    "multiply": _multiply,
    "divide": _divide,
}


def _function(node: Node) -> Callable[..., _Ratio | _Multiple]:
    match node.layer:
        case Cast():
            return _ratio
        case Unary(function) if function in _UNARY:
            return _UNARY[function]
        case Binary(function) if function in _BINARY and node.layer == Binary(function):
            return _BINARY[function]
    raise _Unsure
