"""Random operators, each as a formula in fractions that are drawn anew in every run."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ulna import layers
from ulna.core import Shape, is_float, require
from ulna.importers.onnx.call import Call, Table
from ulna.importers.onnx.elements import element_type, finite_range
from ulna.importers.onnx.elementwise import widened
from ulna.importers.onnx.model import Ints
from ulna.importers.onnx.tensor import Tensor

_FLOAT32 = np.dtype(np.float32)


def _leading(word: Tensor, bits: int, dtype: np.dtype[Any]) -> Tensor:
    """A word's highest bits, as a fraction."""
    return word.binary("shift_right", 32 - bits).cast(dtype) * 2.0**-bits


def _fraction(words: Sequence[Tensor], dtype: np.dtype[Any] = _FLOAT32) -> Tensor:
    """From 0 up to 1, with every digit of a float32, or from two words with every digit of a float64."""
    if dtype != np.float64:
        return _leading(words[0], 24, _FLOAT32)
    return _leading(words[0], 24, dtype) + _leading(words[1], 29, dtype) * 2.0**-24


def _result(like: Tensor | Ints, code: int) -> tuple[Shape, np.dtype[Any]]:
    """The shape and type to draw, given an input to follow or the attribute `shape`."""
    shape, usual = (like.shape, like.dtype) if isinstance(like, Tensor) else (like, _FLOAT32)
    dtype = element_type(code) if code else usual
    require(is_float(dtype), f"its result would be {dtype}; it needs to be a float")
    return shape, dtype


def normal(
    call: Call,
    shape: Tensor | Ints,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    """Box and Muller's transform."""
    sizes, stored = _result(shape, dtype)
    words = call.random_words(sizes, seed)
    radius = ((1 - _fraction(words[:2], stored)).unary("log") * -2.0).unary("sqrt")
    angle = _fraction(words[2:], stored) * (2 * math.pi)
    return (radius * angle.unary("cos") * scale + mean).cast(stored)


def uniform(
    call: Call,
    shape: Tensor | Ints,
    *,
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    sizes, stored = _result(shape, dtype)
    fraction = _fraction(call.random_words(sizes, seed), stored)
    if high - low > finite_range(fraction.dtype)[1]:
        drawn = (1 - fraction) * low + fraction * high
    else:
        drawn = fraction * (high - low) + low
    # Rounding could reach `high`, which the range leaves out.
    last = float(np.nextafter(np.array(high, stored), np.array(low, stored)))
    return (drawn.binary("minimum", last) if low < high else drawn).cast(stored)


def bernoulli(call: Call, chance: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    fraction = _fraction(call.random_words(chance.shape, seed), chance.dtype)
    return (fraction < widened(chance)).cast(element_type(dtype) if dtype else chance.dtype)


def multinomial(
    call: Call, x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    """The largest of the log probabilities with Gumbel noise added is a sample of them.

    As in ONNX Runtime, a class whose value is not finite is never chosen.
    """
    batch, classes = x.shape
    logits = widened(x).unsqueeze(1)
    logits = logits.where(logits.unary("abs") < math.inf, -math.inf)
    # Half a step keeps the fraction from both 0 and 1, and so keeps the noise finite.
    fraction = _leading(call.random_words((batch, sample_size, classes), seed)[0], 23, _FLOAT32) + 2.0**-24
    noise = -(-fraction.unary("log")).unary("log")
    scores = (logits - logits.reduce("max", 2)).cast(_FLOAT32) + noise
    return scores.apply(layers.ArgMinMax("max")).cast(element_type(dtype))


def dropout(
    call: Call,
    x: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The result and the mask of what was kept. Outside training, that is everything."""
    rate = call.constant(0, _FLOAT32)
    if training_mode is not None and (not training_mode.is_constant or training_mode.array.any()):
        rate = x.like(0.5 if ratio is None else ratio).reshape()
        rate = rate.cast(np.float64 if x.dtype == np.float64 else _FLOAT32).where(training_mode.reshape(), 0)
    if rate.is_constant:
        require(0 <= rate.array <= 1, f"its ratio is {rate.array}; it needs to be from 0 to 1")
        if not rate.array:
            return x, call.constant(1, np.bool_ if call.opset >= 10 else x.dtype).broadcast(*x.shape)
    kept = _fraction(call.random_words(x.shape, seed), x.dtype) >= rate
    return (widened(x) * (1 - rate).unary("reciprocal").where(kept, 0)).cast(x.dtype), kept


OPERATORS: Table = {
    "Bernoulli": bernoulli,
    "Dropout": dropout,
    "Multinomial": multinomial,
    "RandomNormal": normal,
    "RandomNormalLike": normal,
    "RandomUniform": uniform,
    "RandomUniformLike": uniform,
}
