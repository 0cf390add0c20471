"""Moves that spell out, in several layers, what a backend may recognize and run as one kernel."""

import math

import numpy as np

from tests.graphs.moves import broadcasting, move
from tests.graphs.sketch import CHANNELS, need
from ulna import layers


def need_floats(x, least_rank=1):
    need(x.rank >= least_rank and x.dtype.kind == "f")


def number(s, x, value):
    return s.given(np.asarray(value, x.dtype), constant=True)


def binary(s, function, x, y, gain=2):
    return s.add(layers.Binary(function), x, y, rounds=True, gain=gain)


def unary(s, function, x, gain=1):
    return s.add(layers.Unary(function), x, rounds=True, gain=gain)


def hide_steps(s, start):
    """Usually no later move may read the steps of a formula, since that would keep them from being joined."""
    if not s.rarely(4):
        del s.tensors[start:-1]


def spelled_softmax(s, x, axis):
    top = s.add(layers.Reduce("max", (axis,), True), x)
    terms = unary(s, "exp", binary(s, "subtract", x, top))
    total = s.add(layers.Reduce("sum", (axis,), True), terms, rounds=True, gain=4)
    return binary(s, "divide", terms, total)


@move(2)
def softmax(s, x):
    need_floats(x)
    need(x.info.size)
    start = len(s.tensors)
    spelled_softmax(s, x, s.axis(x))
    hide_steps(s, start)


@move(4)
def attention(s, x):
    """Keys, values and masks may each be constant, and may broadcast or be broadcast."""
    need_floats(x, 2)
    start, length = len(s.tensors), s.size(67, 48, 131, 1, 5, 16, *x.shape[-2:-1], others=x.shape)

    def matrices(*shape):
        batches = x.shape[:-2] if s.flag() else broadcasting(s, x)[:-2]
        if not s.flag():
            return s.random((*batches, *shape), x.dtype.name, s.rarely(5), -0.5, 0.5)
        y = s.random((*batches, *shape[::-1]), x.dtype.name, False, -0.5, 0.5)
        return s.add(layers.Transpose((*range(y.rank - 2), y.rank - 1, y.rank - 2)), y)

    queries = s.add(layers.Tile((*[1] * (x.rank - 2), s.pick(1, 1, 9), 1)), x)
    queries = binary(s, "multiply", queries, number(s, x, 0.25), 1) if s.flag() else queries
    keys = matrices(x.shape[-1], length)
    scores = s.add(layers.MatrixProduct(), queries, keys, rounds=True, gain=math.sqrt(s.most(x.shape[-1])))
    for step in [s.pick("bias", "mask", "cap", "merge") for _ in range(s.between(0, 2))]:
        if step == "bias":
            scores = binary(s, "add", scores, s.like(scores, broadcasting(s, scores)), 1)
        elif step == "mask":
            visible = s.random(broadcasting(s, scores), "bool", s.flag())
            scores = s.add(layers.Select(), visible, scores, number(s, x, s.pick(-30, -np.inf)))
        elif step == "cap":
            scores = unary(s, "tanh", scores)
        else:
            shape = scores.shape
            merged = s.add(layers.Reshape((math.prod(shape[:-2]), *shape[-2:])), scores)
            scores = s.add(layers.Reshape(shape), binary(s, "add", merged, s.like(merged, merged.shape), 1))
    if s.rarely(4) and scores.info.size:
        weights = spelled_softmax(s, scores, -1)
    else:
        weights = s.add(layers.Softmax(beta=s.pick(1, 0.5)), scores, rounds=True, gain=2)
    if s.rarely(4):
        weights = s.add(layers.Select(), s.add(layers.Unary("is_nan"), weights), number(s, x, 0), weights)
    values = matrices(length, s.pick(*CHANNELS))
    # The definition's float16 weight may round to 0, and so make NaN of an infinity that a kernel rightly keeps.
    need(x.dtype != np.float16 or not any(np.isinf(own).any() for own in s.known[values].values.values()))
    s.add(layers.MatrixProduct(), weights, values, rounds=True, gain=2)
    hide_steps(s, start)


@move(3)
def norm(s, x):
    need_floats(x)
    start, mean = (
        len(s.tensors),
        layers.Reduce("mean", (s.axis(x), s.axis(x)) if s.rarely(3) else (-1,), True),
    )
    need(x.info.size and s.largest(x) < 100)
    x = binary(s, "subtract", x, s.add(mean, x, rounds=True)) if s.flag() else x
    gain = 2 * s.largest(x)
    squares = binary(s, "multiply", x, x, gain) if s.flag() else unary(s, "square", x, gain)
    variance = binary(s, "add", s.add(mean, squares, rounds=True), number(s, x, 1), 1)
    function, root = s.pick(("divide", "sqrt"), ("multiply", "rsqrt"))
    binary(s, function, x, unary(s, root, variance), gain + 1)
    hide_steps(s, start)


@move(1)
def gelu(s, x):
    need_floats(x, 0)
    start = len(s.tensors)
    step = unary(s, "erf", binary(s, "divide", x, number(s, x, s.pick(math.sqrt(2), math.sqrt(2), 1.5)), 1))
    factors = x, binary(s, "add", step, number(s, x, 1), 1), number(s, x, 0.5)
    first, second, third = (factors[at] for at in s.order(3))
    gain = s.largest(x) + 2
    binary(s, "multiply", binary(s, "multiply", first, second, gain), third, gain)
    hide_steps(s, start)


@move(2)
def siblings(s, x):
    """Products of one input, each split into heads."""
    need_floats(x)
    for heads in [s.pick(1, 2, 3) for _ in range(s.between(2, 3))]:
        y = s.add(layers.FullyConnected(), x, *s.parameters(x, (8 * heads, x.shape[-1])), rounds=True, gain=3)
        s.add(layers.Reshape((*x.shape[:-1], heads, 8)), y)
        hide_steps(s, len(s.tensors) - 2)
