"""The ways in which a graph grows. Each takes the sketch and a tensor, and adds layers that read it."""

import contextlib
import itertools
import math

import numpy as np

from tests.graphs.runs import NeedsValue, takes_its_hints
from tests.graphs.sketch import CHANNELS, SIDES, TYPES, Sketch, Unfit, need
from tests.layers.case import QUANTIZED, REAL, fitted
from ulna import layers
from ulna.core import UNBOUNDED
from ulna.core.sizes import is_open, minimum
from ulna.layers.checks import is_real
from ulna.layers.functions import BITWISE, COMPARISONS
from ulna.layers.indexing import UPDATES

MOVES = []


def move(weight):
    def register(function):
        MOVES.extend([function] * weight)
        return function

    return register


def bounds(s):
    return s.pick(UNBOUNDED, UNBOUNDED, (0, math.inf), (0, 6), (-1, 1))


def divisor(size, of):
    """One that the size has in every run."""
    return 1 if is_open(size) else math.gcd(size, of)


def window(s, x, sizes=(3, 1, 3, 2, 5)):
    need(3 <= x.rank <= 5)
    axes = range(x.rank - 2)
    size, stride = s.pick(*sizes), s.pick(1, 1, 2, 3)
    size = tuple(s.pick(*sizes) for _ in axes) if s.rarely(4) else (size,) * len(axes)
    pairs = tuple((s.between(0, own - 1), s.between(0, own - 1)) for own in size) if s.rarely(3) else None
    return size, stride, pairs or s.pick("same", "same", "valid"), s.pick(1, 1, 1, 2)


def add_spatial(s, layer, x, *others, **traits):
    """Sometimes with the channels first, between transposes that ought to cancel."""
    if not s.rarely(5):
        return s.add(layer, x, *others, **traits)
    first = s.add(layers.ChannelsFirst.to_first(x.rank), x, refit=False)
    y = s.add(layers.ChannelsFirst(layer), first, *others, **traits)
    return s.add(layers.ChannelsFirst.to_last(y.rank), y, refit=False) if s.flag() else y


@move(14)
def convolution(s, x):
    size, stride, padding, dilation = window(s, x, (3, 1, 1, 3, 2, 5))
    channels = x.shape[-1]
    groups = s.pick(1, 1, 1, channels, channels, divisor(channels, 6))
    need(groups)
    outputs = s.pick(*CHANNELS) if groups == 1 else groups * s.pick(1, 1, 1, 2, 3)
    layer = layers.Convolution(stride, padding, dilation, groups, bounds=bounds(s))
    add_spatial(s, layer, x, *s.parameters(x, (outputs, *size, channels // groups)), rounds=True, gain=3)


@move(3)
def bottleneck(s, x):
    """The block of mobile networks, whose layers a backend may run together."""
    need(x.rank == 4 and x.shape[-1])
    y, wide, size = x, s.pick(*CHANNELS), s.pick(3, 3, 5)
    for layer, shape in (
        (layers.Convolution(bounds=(0, 6)), (wide, 1, 1, x.shape[-1])),
        (layers.Convolution(s.pick(1, 1, 2), "same", groups=wide, bounds=(0, 6)), (wide, size, size, 1)),
        (layers.Convolution(), (x.shape[-1], 1, 1, wide)),
    ):
        y = s.add(layer, y, *s.parameters(y, shape), rounds=True, gain=3)
    s.add(layers.Binary("add"), y, x, gain=2)


@move(1)
def transposed_convolution(s, x):
    size, stride, padding, dilation = window(s, x, (2, 3, 4, 1))
    groups = s.pick(1, 1, divisor(x.shape[-1], 6))
    crops = () if isinstance(padding, str) else padding
    layer = layers.TransposeConvolution(stride, crops, dilation, groups, bounds=bounds(s))
    shape = (groups * s.pick(*CHANNELS[:8]), *size, x.shape[-1] // groups)
    add_spatial(s, layer, x, *s.parameters(x, shape), rounds=True, gain=3)


@move(3)
def fully_connected(s, x):
    need(x.rank)
    parameters = s.parameters(x, (s.pick(*CHANNELS), x.shape[-1]))
    s.add(layers.FullyConnected(bounds=bounds(s)), x, *parameters, rounds=True, gain=3)


@move(2)
def matrix_product(s, x):
    need(x.rank >= 2)
    batches = x.shape[:-2] if s.flag() else ()
    columns = s.size(x.shape[-2], *CHANNELS, others=x.shape)
    if s.flag():
        y = s.like(x, (*batches, x.shape[-1], columns))
    else:
        y = s.like(x, (*batches, columns, x.shape[-1]))
        need(y.constant is None)
        y = s.add(layers.Transpose((*range(y.rank - 2), y.rank - 1, y.rank - 2)), y, refit=False)
    gain = 2 * math.sqrt(s.most(x.shape[-1])) * max(s.largest(x), s.largest(y))
    s.add(layers.MatrixProduct(), x, y, rounds=True, gain=gain)


@move(3)
def pool(s, x):
    function = s.pick("max", "average", "l2")
    layer = layers.Pool(function, *window(s, x), s.rarely(4), s.rarely(4), bounds(s))
    add_spatial(s, layer, x, rounds=function != "max", refit=s.flag())


@move(3)
def reduce(s, x):
    function, axes = s.pick("mean", "sum", "max", "min"), (s.axis(x), s.axis(x))
    gain = s.most(math.prod(x.shape[axis] for axis in axes)) if function == "sum" else 1
    s.add(layers.Reduce(function, axes, s.flag()), x, rounds=function in ("mean", "sum"), gain=gain)


@move(2)
def softmax(s, x):
    s.add(layers.Softmax(s.axis(x), s.pick(1, 0.5), s.rarely(3)), x, rounds=True, gain=2)


@move(2)
def normalization(s, x):
    need(x.rank and is_real(x.info))
    affine = [s.random(x.shape[-1:], "float32", not s.rarely(6), 0.5, 2) for _ in range(4)]
    layer, count, gain = s.pick(
        (layers.BatchNormalization(), 4, 3),
        (layers.BatchNormalization(), 4, 3),
        (layers.LayerNormalization((s.axis(x),), 0.1, s.rarely(3)), s.between(0, 2), 20),
        (layers.InstanceNormalization(0.1, s.pick(0, 1, divisor(x.shape[-1], 6))), 2, 20),
        (layers.L2Normalization(s.axis(x), 0.1), 0, 10),
        (layers.LocalResponseNormalization(s.pick(3, 2, 5), 0.1, 0.75, 1, s.flag()), 0, 3),
    )
    s.add(layer, x, *affine[:count], rounds=True, gain=gain)


@move(5)
def unary(s, x):
    exact = ("relu", "abs", "negate", "leaky_relu", "hard_swish", "hard_sigmoid", "linear")
    smooth = ("sigmoid", "tanh", "gelu", "elu", "softplus", "erf", "atan")
    jumping = ("floor", "round", "sign", "square", "sqrt", "is_nan", "not")
    function = s.pick("clip", *exact, *smooth, *jumping)
    layer = layers.Clip(*bounds(s)) if function == "clip" else layers.Unary(function, 0.3, 0.5)
    s.add(layer, x, rounds=function in smooth, gain=None if function in jumping else 1.5, refit=s.flag())


def broadcasting(s, x):
    """A shape that broadcasts with that of `x`."""
    some = tuple(0 if size == 0 else s.pick(1, 1, 3) if size == 1 else s.pick(size, 1) for size in x.shape)
    return s.pick(x.shape, x.shape, x.shape[-1:], (), some)


@move(7)
def binary(s, x):
    steady = ("add", "add", "add", "multiply", "multiply", "subtract", "maximum", "minimum", "prelu")
    function = s.pick(*steady, "squared_difference", "divide", "and", s.pick(*COMPARISONS))
    y = s.like(x, broadcasting(s, x))
    layer = layers.Binary(function, bounds(s) if function in steady else UNBOUNDED)
    gain = s.largest(x) + s.largest(y) + 1 if function in ("multiply", "prelu") else 2
    s.add(layer, *s.pick((x, y), (y, x)), gain=gain if function in steady else None)


@move(3)
def integer_arithmetic(s, x):
    """Processors trap on some divisors, and differ on shifts that are past the width."""
    need(x.dtype.kind in "iu" and not x.info.quantization)
    function = s.pick("divide", "floor_divide", "remainder", "floor_modulo", "power", *BITWISE)
    s.add(layers.Binary(function), *(x, s.like(x, broadcasting(s, x)))[:: s.pick(1, -1)], gain=None)


@move(1)
def select(s, x):
    condition = s.like(s.given(False, constant=True), broadcasting(s, x))
    s.add(layers.Select(), condition, x, s.like(x, s.pick(x.shape, ())), refit=s.flag())


@move(3)
def convert(s, x):
    if not is_real(x.info) or s.rarely(8):
        s.add(
            layers.Cast(
                s.pick("float32", "float64", "int32", "int64", "bool", "uint8", "int16", "uint32", "uint64")
            ),
            x,
            gain=None,
        )
        return
    type, real = s.pick(*REAL, "float64"), np.clip(s.reals(x), -1e4, 1e4)
    s.add(
        layers.Convert(type, fitted(real * s.pick(1, 0.4), type) if type in QUANTIZED else None),
        x,
        refit=False,
    )


def add_movement(s, layer, *inputs):
    return s.add(layer, *inputs, refit=s.rarely(8))


@move(3)
def reshape(s, x):
    need(x.rank)
    axis = s.axis(x) % x.rank
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    factor = divisor(size, s.pick(2, 3, 4, 1))
    merged = (*before, size * math.prod(after[:1]), *after[1:])
    shape = s.pick(
        merged, (*before, factor, size // factor, *after), (*before, size // factor, factor, *after)
    )
    need(len(shape) <= 6)
    add_movement(s, layers.Reshape(shape), x)


@move(3)
def transpose(s, x):
    add_movement(s, layers.Transpose(s.order(x.rank)), x)


@move(3)
def slices(s, x):
    axis = s.axis(x) % x.rank
    start, stop = sorted(s.up_to(x.shape[axis]) for _ in range(2))
    if s.flag():
        add_movement(s, layers.Splitter.along(x.shape, axis, [stop, x.shape[axis] - stop]), x)
    else:
        part = s.pick(
            slice(start, stop + 1), slice(start, None, 2), slice(stop, None, -1), slice(None, None, 5)
        )
        add_movement(s, layers.Slice.of(x.shape, *[slice(None)] * axis, part), x)


@move(5)
def concat(s, x):
    axis, parts = s.axis(x) % x.rank, [x]

    def rest(y):
        return y.dtype, y.rank, y.shape[:axis], y.shape[axis + 1 :]

    for _ in range(s.between(1, 2)):
        sizes = (y.shape[axis] for y in s.tensors if rest(y) == rest(x))
        size = s.size(*sizes, 3, others=x.shape[:axis] + x.shape[axis + 1 :])
        parts.insert(s.between(0, 1), s.like(x, (*x.shape[:axis], size, *x.shape[axis + 1 :])))
    add_movement(s, layers.Concat(axis), *parts)


@move(3)
def pad(s, x):
    inner = s.flag()
    widths = tuple(
        (0, 0) if inner and axis in (0, x.rank - 1) else (s.between(0, 2), s.between(0, 1))
        for axis in range(x.rank)
    )
    mode = s.pick("constant", "constant", "constant", "reflect", "symmetric", "edge", "wrap")
    add_movement(s, layers.Pad(widths, mode, s.pick(0, 0, 1)), x)


@move(2)
def regroup(s, x):
    axis, major = s.axis(x), s.flag()
    spatial = x.shape[1:3]
    layer = s.pick(
        layers.ChannelShuffle(divisor(x.shape[axis], 6), axis),
        layers.Tile(tuple(s.pick(1, 1, 2) for _ in x.shape)),
        layers.Reverse((axis,)),
        layers.Broadcast((2, *(3 if size == 1 else size for size in x.shape))),
        layers.SpaceToDepth(2, major),
        layers.DepthToSpace(2, major),
        layers.SpaceToBatch((2,) * len(spatial), tuple((size % 2, 0) for size in spatial)),
        layers.BatchToSpace((2 if is_open(x.shape[0]) else max(x.shape[0], 1),), ((0, int(major)),)),
        layers.Stack(axis),
    )
    need(x.rank <= 5)
    add_movement(s, layer, x, *[s.like(x, x.shape)] * isinstance(layer, layers.Stack))


@move(2)
def resize(s, x):
    need(x.rank >= 3)
    axes, mode = s.pick((1, 2), (1,), (-2, -1)), s.pick("linear", "nearest", "cubic")
    sizes = tuple(s.pick(2 * x.shape[axis], 1, 4, 7) for axis in axes)
    layer = layers.Resize(sizes, mode, s.pick("half_pixel", "asymmetric", "align_corners"), axes=axes)
    s.add(layer, x, rounds=mode != "nearest", gain=2, refit=s.rarely(4))


@move(2)
def gather(s, x):
    axis = s.axis(x) % x.rank
    shape, depth = s.pick((), (3,), (2, 9), (s.size(19, others=x.shape),)), s.between(1, x.rank)
    kind = s.pick(layers.Gather, layers.Gather, layers.GatherElements, layers.GatherNd)
    need(x.rank + len(shape) <= 6)
    if kind is layers.GatherNd:
        add_movement(s, kind(), x, s.indices((*shape, depth), x.shape[:depth]))
    else:
        shape = shape if kind is layers.Gather else (*x.shape[:axis], 4, *x.shape[axis + 1 :])
        add_movement(s, kind(axis), x, s.indices(shape, x.shape[axis]))


@move(1)
def scatter(s, x):
    axis, update, count = s.axis(x) % x.rank, s.pick("replace", *UPDATES), s.size(3, 1, 7, 0, others=x.shape)
    if s.flag():
        layer, shape = layers.ScatterNd(update), (count, *x.shape[axis + 1 :])
        indices = s.indices((count, axis + 1), x.shape[: axis + 1])
    else:
        layer, shape = layers.ScatterElements(axis, update), (*x.shape[:axis], count, *x.shape[axis + 1 :])
        indices = s.indices(shape, x.shape[axis])
    s.add(layer, x, indices, s.like(x, shape), gain=None if update == "multiply" else 8, refit=s.flag())


@move(2)
def ordering(s, x):
    axis = s.axis(x)
    layer = s.pick(
        layers.ArgMinMax(s.pick("max", "min"), axis, s.flag(), s.flag()),
        layers.TopK(s.up_to(x.shape[axis]), axis, s.flag()),
        layers.Cumulative("sum", axis, s.flag(), s.flag()),
        layers.NonZero(),
    )
    s.add(
        layer, x, gain=s.most(x.shape[axis]) if isinstance(layer, layers.Cumulative) else None, refit=s.flag()
    )


@move(1)
def recurrence(s, x):
    need(x.rank == 3 and x.dtype.kind == "f")
    options = {"reverse": s.flag(), "time_major": s.flag()}
    batch, units = x.shape[options["time_major"]], s.pick(*CHANNELS)
    layer, gates, states, biases = s.pick(
        (layers.Lstm(**options), 4, 2, 1),
        (layers.Gru(linear_before_reset=s.flag(), **options), 3, 1, 2),
        (layers.Rnn(**options), 1, 1, 1),
    )
    first = [s.random((batch, units), x.dtype.name, s.flag(), -1, 1) for _ in range(states)]
    weights = [s.parameters(x, (gates * units, size))[0] for size in (x.shape[2], units)]
    offsets = [s.random((gates * units,), "float32", True, -1, 1) for _ in range(biases)]
    s.add(layer, x, *first, *weights, *offsets, rounds=True, gain=5)


@move(1)
def fourier(s, x):
    need(1 <= x.rank <= 4 and x.dtype.kind == "f" and np.isfinite(s.reals(x)).all())
    x = x if x.rank > 1 and x.shape[-1] in (1, 2) else s.add(layers.Reshape((*x.shape, 1)), x)
    axis = s.between(0, x.rank - 2)
    layer = layers.Fourier(s.pick(x.shape[axis], 8, 45, 64, 131), axis, s.flag(), s.flag())
    s.add(layer, x, rounds=True, gain=s.most(x.shape[axis]))


@move(2)
def positions(s, x):
    """Adds the position along an open axis, or that axis's size."""
    axis = s.axis(x) % x.rank
    need(is_open(x.shape[axis]) and not x.info.quantization)
    if s.flag():
        line = s.add(layers.Broadcast(x.shape[axis : axis + 1]), s.random((1,), "int32"))
        numbers = s.add(layers.Cumulative("sum", 0, s.flag()), line)
        numbers = s.add(layers.Reshape((-1, *[1] * (x.rank - 1 - axis))), numbers)
    else:
        numbers = s.add(layers.Slice((axis,), (1,)), s.add(layers.ShapeOf(), x, gain=0))
    s.add(layers.Binary("add"), x, s.add(layers.Cast(x.dtype), numbers))


def wide_convolution(s, x):
    """One that suits Winograd's transform."""
    need(x.rank == 4)
    layer = layers.Convolution(1, s.pick("same", "same", "valid"), bounds=bounds(s))
    s.add(layer, x, *s.parameters(x, (s.pick(32, 48, 67), 3, 3, x.shape[-1])), rounds=True, gain=3)


def open_image(s):
    """Chance alone seldom reaches the kernels that are chosen only for large images with many channels."""
    batch, channels = s.pick(1, 1, 2), s.pick(16, 24, 32, 33, 48)
    width = s.symbol(s.pick(*SIDES), (batch, channels, 3))
    height = s.symbol(s.pick(*SIDES[:7]), (batch, channels, width))
    s.hints[:] = s.pick(56, 200), s.pick(56, 200)
    return s.random((batch, height, width, channels), s.pick("float32", "float32", "int8"))


def crop(s, x):
    """Gives open axes a small bound, as a count of the best boxes has. Formulas of such sizes often fold to numbers."""
    sizes = (minimum(size, s.pick(1, 2, 3, 4, 7, 16, 33)) if is_open(size) else size for size in x.shape)
    add_movement(s, layers.Slice((0,) * x.rank, tuple(sizes)), x)


def drawn(seed, has_open_axes):
    """Mostly a chain, with branches from earlier tensors. Its outputs are the loose ends, and a few more."""
    s = Sketch(seed, has_open_axes)
    with s.judge.in_force(), np.errstate(all="ignore"):
        if has_open_axes and s.rarely(12):
            x, moves = (
                open_image(s),
                (wide_convolution, wide_convolution, bottleneck, bottleneck, convolution),
            )
        else:
            x, moves = s.random(s.shape(), s.pick(*TYPES)), MOVES
        s.tensors.append(x)
        if has_open_axes and seed % 4 == 1:
            with contextlib.suppress(Unfit):
                crop(s, x)
        wanted = s.pick(2, 2, 3, 3, 5) if has_open_axes else s.pick(3, 2, 4, 5, 7)
        wanted += len(s.graph.nodes)
        for attempt in itertools.count():
            if len(s.graph.nodes) >= (wanted if attempt < 4 * wanted else 1):
                break
            with contextlib.suppress(Unfit, NeedsValue):
                s.pick(*moves)(s, s.pick(*s.tensors) if s.rarely(4) else s.tensors[-1])
    users = s.graph.users()
    s.graph.inputs = {name: x for name, x in s.graph.inputs.items() if x in users or x is s.tensors[0]}
    for number, x in enumerate([s.tensors[0], *(y for node in s.graph.nodes for y in node.outputs)]):
        if not users.get(x) or (x in s.tensors and s.rarely(8)):
            s.graph.output(x, f"y{seed}_{number}")
    s.hints = s.hints if takes_its_hints(s) else s.sizes[0]
    return s
