"""Random tensors. Each is drawn as the model is imported, so every run of a network sees the same draw."""

import zlib
from collections.abc import Callable

import numpy as np

from ulna import layers
from ulna.core import Array, Shape, reserve_table
from ulna.importers.onnx.call import Call, Table
from ulna.importers.onnx.model import Ints, element_type
from ulna.importers.onnx.tensor import Tensor


def _drawn(
    call: Call,
    like: Tensor | Ints,
    dtype: int,
    seed: float | None,
    draw: Callable[[np.random.Generator, Shape], Array],
) -> Tensor:
    """Nodes with no seed of their own are told apart by their names."""
    shape, usual = (like.shape, like.dtype) if isinstance(like, Tensor) else (like, np.dtype(np.float32))
    reserve_table(*shape)
    generator = np.random.default_rng(zlib.crc32(str(call.name if seed is None else seed).encode()))
    return call.constant(draw(generator, shape), element_type(dtype) if dtype else usual)


def normal(
    call: Call,
    shape: Tensor | Ints,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return _drawn(call, shape, dtype, seed, lambda generator, shape: generator.normal(mean, scale, shape))


def uniform(
    call: Call,
    shape: Tensor | Ints,
    *,
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return _drawn(call, shape, dtype, seed, lambda generator, shape: generator.uniform(low, high, shape))


def multinomial(
    call: Call, x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    """The largest of the log probabilities with Gumbel noise added is a sample of them."""
    batch, classes = x.shape
    noise = _drawn(
        call, (batch, sample_size, classes), 0, seed, lambda generator, shape: generator.gumbel(size=shape)
    )
    return (x.unsqueeze(1) + noise.cast(x.dtype)).apply(layers.ArgMinMax("max")).cast(element_type(dtype))


OPERATORS: Table = {
    "RandomNormal": normal,
    "RandomNormalLike": normal,
    "RandomUniform": uniform,
    "RandomUniformLike": uniform,
    "Multinomial": multinomial,
}
