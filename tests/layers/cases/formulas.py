"""Several layers that backends do as one kernel. Each acts as a case."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ulna import layers
from ulna.importers.onnx.tensor import Tensor, concat


@dataclass(frozen=True, eq=False)
class Formula:
    name: str
    build: Callable
    """Takes a function that makes an input, from its shape and its range or values."""
    type: str

    def __str__(self):
        return f"{self.name}-{self.type}"

    def add_to(self, graph):
        noise, feed = np.random.default_rng(zlib.crc32(self.name.encode())), {}

        def given(*shape, low=-2, high=2, values=None, type=self.type):
            name = f"{self}:x{len(feed)}"
            feed[name] = np.asarray(noise.uniform(low, high, shape) if values is None else values, type)
            return Tensor(graph, graph.input(name, feed[name].shape, type))

        graph.output(self.build(given).cast(self.type).value, f"{self}:y")
        return feed, [f"{self}:y"]


def wide(x):
    return x.apply(layers.Convert())


def attention(given, batch, heads, rows, keys, depth, columns=None, groups=1, scored=None, guarded=False):
    """With the heads side by side, as a product leaves them. `scored` changes the scores."""

    def split(length, count, size, **range):
        x = given(batch, length, count, size, **range).transpose(0, 2, 1, 3)
        return (
            x.unsqueeze(2)
            .broadcast(batch, count, heads // count, length, size)
            .reshape(batch, heads, length, size)
        )

    q, k = split(rows, heads, depth), split(keys, heads // groups, depth)
    v = split(keys, heads // groups, columns or depth, low=1, high=3)
    scores = q.times(k.transpose(0, 1, 3, 2), np.float32) * depth**-0.5
    weights = (scored(given, scores) if scored else scores).apply(layers.Softmax())
    weights = weights.like(0).where(weights.unary("is_nan"), weights) if guarded else weights
    return (weights.cast(v.dtype) @ v).transpose(0, 2, 1, 3).flatten(2)


def causal(given, scores):
    return scores.where(scores.constant(np.tri(*scores.shape[2:], dtype=bool)), -np.inf)


def banded(given, scores, lowest, highest, hole=False):
    """A constant that is added, and is written out for each batch, as exporters do."""
    diagonals = np.arange(scores.shape[3]) - np.arange(scores.shape[2])[:, None]
    mask = np.where((lowest <= diagonals) & (diagonals <= highest), 0, np.finfo(np.float32).min)
    mask[5, 4] -= hole
    return scores + scores.like(np.tile(mask, (scores.shape[0], 1, 1, 1)))


def hidden_rows(given, scores, value):
    """The first 70 keys are hidden from every row, and all of them from the second."""
    mask = np.zeros(scores.shape[2:])
    mask[:, :70] = mask[1] = value
    return scores + given(values=mask, type="float32")


def windows(given, scores):
    """As in Swin, the mask is added with the batch split into images and windows."""
    _, heads, rows, keys = scores.shape
    biased = (scores + given(heads, rows, keys)).reshape(2, -1, heads, rows, keys)
    return (biased + given(biased.shape[1], 1, rows, keys)).reshape(*scores.shape)


def capped(given, scores):
    return scores.unary("scaled_tanh", 2, 0.5)


def layer_norm(given, *shape, axes=(-1,)):
    x = wide(given(*shape)) + given(*shape)
    centered = x - x.reduce("mean", *axes)
    deviation = (centered.unary("square").reduce("mean", *axes) + 1e-5).unary("sqrt")
    return (centered / deviation * given(shape[-1]) + 8).unary("relu")


def rms_norm(given, *shape):
    x = wide(given(*shape))
    return x * ((x * x).reduce("mean", -1) + 1e-5).unary("rsqrt")


def softmax(given, *shape):
    x = wide(given(*shape))
    terms = (x - x.reduce("max", -1)).unary("exp")
    return terms / terms.reduce("sum", -1)


def shifted_windows(given):
    """Swin's way into its windows and out again, round a product."""

    def rolled(x, by):
        for axis in (1, 2):
            x = concat([x.part(axis, slice(by, None)), x.part(axis, slice(by))], axis)
        return x

    x = given(2, 6, 4, 16)
    y = rolled(x.apply(layers.LayerNormalization()), 1).reshape(2, 2, 3, 2, 2, 16).transpose(0, 1, 3, 2, 4, 5)
    y = y.reshape(8, 6, 16) @ x.like(np.eye(16)[::-1])
    return x + 8 + rolled(y.reshape(2, 2, 2, 3, 2, 16).transpose(0, 1, 3, 2, 4, 5).reshape(*x.shape), -1)


def _filters(x, *shape):
    return x.like(np.random.default_rng(0).uniform(0, 0.1, shape))


def excited(given):
    x = given(3, 5, 7, 40, low=0) * given(3, 1, 1, 40, low=0)
    return x.apply(layers.Convolution(), _filters(x, 12, 1, 1, 40))


def patches(given):
    x = given(2, 3, 9, 8, low=0)
    return x.apply(layers.ChannelsFirst(layers.Convolution(4)), _filters(x, 256, 4, 4, 3))


def segmentation(given):
    x = given(1, 4, 3, 5, low=0).apply(layers.Resize((13, 17)))
    return x.transpose(0, 3, 1, 2)


def rotary(given):
    x = wide(given(2, 45, 3, 32, low=1))
    turned = concat([-x.part(3, slice(16, None)), x.part(3, slice(16))], 3)
    return x * given(45, 1, 32, low=3, high=4) + turned * given(45, 1, 32, low=-1, high=1)


def unfolded(given):
    """MobileViT's way from an image to its patches."""
    x = given(2, 4, 6, 8).transpose(0, 3, 1, 2).reshape(32, 2, 3, 2).transpose(0, 2, 1, 3)
    return x.reshape(2, 8, 6, 4).transpose(0, 3, 2, 1).reshape(8, 6, 8)


def unfolded_twice(given):
    """The patches go both to a norm and to the residual after it."""
    x = unfolded(given)
    return x + (x.apply(layers.LayerNormalization()) @ x.like(np.eye(8)[::-1]) + 8)


def upsampled(given):
    """U-Net's way up."""
    x, skipped = given(2, 3, 5, 8, low=0), given(2, 6, 10, 8)
    return concat([x.apply(layers.TransposeConvolution(2), _filters(x, 8, 2, 2, 8)), skipped + 1], 3)


def dense_columns(given):
    return given(2, 9, 37, low=0) @ given(2, 37, 40, low=0)


def dense_depth(given):
    return given(2, 9, 40, low=0) @ given(2, 37, 40, low=0).transpose(0, 2, 1)


def narrow_groups(given):
    """What is infinite in one group must not reach the next."""
    values = np.random.default_rng(0).uniform(0, 2, (1, 5, 6, 48))
    values[0, 2, 3, 5], values[0, 0, 0, 30] = np.inf, np.nan
    x = given(values=values)
    return x.apply(layers.Convolution(1, "same", groups=12), _filters(x, 24, 3, 3, 4))


def exported_group_norm(given):
    x = given(2, 5, 7, 12).transpose(0, 3, 1, 2)
    norm = layers.ChannelsFirst(layers.InstanceNormalization())
    y = x.reshape(2, 3, -1).apply(norm, x.like([1, 2, 3]), x.like([9, 10, 11]))
    y = y.reshape(*x.shape) * x.like(np.linspace(0.5, 1, 12)).reshape(12, 1, 1) + given(2, 12, 1, 1, low=0)
    return y.unary("softplus").transpose(0, 2, 3, 1)


def shuffled(parts):
    """ShuffleNet's concatenation and shuffle of channels, as PyTorch exports them."""
    x = concat([part.transpose(0, 3, 1, 2) for part in parts], 1)
    batch, channels, *image = x.shape
    x = x.reshape(batch, len(parts), channels // len(parts), *image).transpose(0, 2, 1, 3, 4)
    return x.reshape(batch, channels, *image).transpose(0, 2, 3, 1)


def shuffled_halves(given):
    x = given(2, 3, 5, 20, low=0)
    for _ in range(2):
        kept, y = x.split(3, (10, 10))
        x = shuffled([kept, y.apply(layers.Convolution(bounds=(0, 0.6)), _filters(x, 10, 1, 1, 10))])
    return x


def shuffled_groups(given):
    """As in the first ShuffleNet. The second shuffle has other parts than its convolution has groups."""
    x = given(2, 3, 5, 12, low=0)
    x = x.apply(layers.Convolution(groups=3, bounds=(0, 0.6)), _filters(x, 60, 1, 1, 4))
    x = x.apply(layers.ChannelShuffle(3))
    x = x.apply(layers.Convolution(1, "same", groups=60), _filters(x, 60, 3, 3, 1))
    return x.apply(layers.ChannelShuffle(4))


def shuffled_thirds(given):
    x = given(1, 4, 3, 8, low=0)
    return shuffled([x, x.apply(layers.Convolution(1, "same", groups=8), _filters(x, 8, 3, 3, 1)), x])


def merged_heads(given):
    """As in DeBERTa: the heads join the batch, and the queries also meet a table of positions."""

    def heads(**range):
        return given(2, 9, 3, 8, **range).transpose(0, 2, 1, 3).reshape(6, 9, 8)

    q, k, v = heads(low=0, high=0.5), heads(), heads(low=1, high=3)
    positions = q @ q.like(np.random.default_rng(0).uniform(0, 0.1, (6, 8, 9))) + given(
        6, 1, 9, low=0, high=0.1
    )
    weights = (q.times(k.transpose(0, 2, 1), np.float32) + wide(positions)).apply(layers.Softmax())
    return (weights.cast(v.dtype) @ v).reshape(2, 3, 9, 8).transpose(0, 2, 1, 3).flatten(2)


def _attention(*sizes, **options):
    return lambda given: attention(given, *sizes, **options)


_ATTENTIONS = {
    "plain": _attention(2, 2, 37, 133, 16),
    "causal": _attention(1, 2, 70, 70, 24, scored=causal),
    "wide-heads": _attention(1, 1, 20, 75, 128, 128, scored=causal),
    "odd-heads": _attention(1, 3, 9, 11, 5, 7),
    "large-heads": _attention(1, 1, 5, 18, 136, 72),
    "grouped": _attention(2, 4, 3, 32, 8, groups=2, scored=capped),
    "heads-of-36": _attention(1, 2, 18, 21, 36),
    "heads-of-6": _attention(1, 3, 5, 17, 6, 10),
    "sliding": _attention(2, 1, 33, 40, 8, scored=partial(banded, lowest=-3, highest=4)),
    "long-sliding": _attention(1, 1, 200, 210, 64, scored=partial(banded, lowest=-40, highest=9)),
    "long-causal": _attention(1, 2, 150, 150, 8, scored=causal),
    "holed": _attention(2, 1, 33, 40, 8, scored=partial(banded, lowest=-3, highest=4, hole=True)),
    "unmasked": _attention(2, 1, 17, 32, 8, scored=partial(banded, lowest=-99, highest=99)),
    "one-row": _attention(1, 2, 1, 75, 8),
    "windows": _attention(6, 2, 7, 7, 8, scored=windows),
    "hidden": _attention(1, 1, 3, 80, 8, scored=partial(hidden_rows, value=-np.inf)),
    "guarded": _attention(1, 1, 3, 80, 8, scored=partial(hidden_rows, value=-np.inf), guarded=True),
    "lowest": _attention(1, 1, 3, 80, 8, scored=partial(hidden_rows, value=np.finfo(np.float32).min)),
}
_ROWS = {
    "layer-norm": lambda given: layer_norm(given, 3, 7, 96),
    "long-norm": lambda given: layer_norm(given, 2, 2051),
    "group-norm": lambda given: layer_norm(given, 2, 19, 3, 6, axes=(1, 3)),
    "instance-norm": lambda given: layer_norm(given, 2, 5, 7, 24, axes=(1, 2)),
    "rms-norm": lambda given: rms_norm(given, 5, 40),
    "spelled-softmax": lambda given: softmax(given, 3, 77),
}
_NEIGHBORS = {
    build.__name__: build
    for build in (
        *(shifted_windows, excited, patches, segmentation),
        *(rotary, unfolded, narrow_groups, exported_group_norm),
        *(unfolded_twice, upsampled, dense_columns, dense_depth),
        *(shuffled_halves, shuffled_groups, shuffled_thirds, merged_heads),
    )
}
FORMULAS = [
    Formula(f"{kind}-{name}", build, type)
    for kind, table in {"attention": _ATTENTIONS, "rows": _ROWS, "neighbors": _NEIGHBORS}.items()
    for name, build in table.items()
    for type in ("float32", "float16")
]
