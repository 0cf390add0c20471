"""gemmlowp's fixed-point arithmetic, which defines the integer LSTM. Values are held as int64."""

import math
from functools import cache, singledispatch
from typing import Any

import numpy as np

from ulna.core import Array

_ONE = 2**15 - 1
"""The nearest that 15 fractional bits come to 1."""


def saturate(x: Array, dtype: Any) -> Array:
    limits = np.iinfo(dtype)
    return np.clip(x, limits.min, limits.max)


def shift_right(x: Array, bits: Any) -> Array:
    """Divides by 2 ** bits, with ties away from zero."""
    return np.sign(x) * ((np.abs(x) + (1 << bits >> 1)) >> bits)


def rescale(x: Array, scales: Any) -> Array:
    """Multiplies by real scales, each as a 31-bit fraction and a shift."""
    fractions, exponents = np.frexp(np.minimum(np.asarray(scales, np.float64), 2.0**15))
    multipliers, exponents = np.floor(fractions * 2**31 + 0.5).astype(np.int64), exponents.astype(np.int64)
    if (exponents > 0).any():
        x = x << np.maximum(exponents, 0)
    return shift_right((saturate(x, np.int32) * multipliers + 2**30) >> 31, np.clip(-exponents, 0, 40))


@singledispatch
def entries(indices: Any, table: Array) -> Any:
    """Dispatches on the indices, as `numpy.take` does not, so that a definition can be traced."""
    return np.take(table, indices)


def sigmoid(x: Array) -> Array:
    """The logistic function, from int16 with 12 fractional bits to 15 fractional bits."""
    return entries(x + 2**15, _sigmoids()).astype(np.int64)


def tanh(x: Array, bits: int) -> Array:
    """From int16 with that many fractional bits to 15 fractional bits."""
    return entries(x + 2**15, _tanhs(bits)).astype(np.int64)


@cache
def _sigmoids() -> Array:
    x = np.arange(-(2**15), 2**15)
    above = saturate(_two_over_one_plus(_exp(-np.abs(x), 12)) << 1, np.int16)
    return np.select([x > 0, x < 0], [above, _ONE - above], 2**14).astype(np.int16)


@cache
def _tanhs(bits: int) -> Array:
    x = np.arange(-(2**15), 2**15)
    above = saturate((_two_over_one_plus(_exp(-np.abs(x), bits - 1)) - 2**13) << 2, np.int16)
    return (np.sign(x) * above).astype(np.int16)


def _times(x: Any, y: Any) -> Array:
    return (x * y + 2**14) >> 15


def _exp(x: Array, bits: int) -> Array:
    """For x <= 0: a series about -1/8 for the last quarter, times a constant for each higher bit."""
    quarter = 1 << (bits - 2)
    last = (x & (quarter - 1)) - quarter
    offset = (last << (15 - bits)) + 2**12
    square = _times(offset, offset)
    higher = _times(shift_right(_times(square, square), 2) + _times(square, offset), round(2**15 / 3))
    middle = round(math.exp(-1 / 8) * 2**15)
    result = saturate(middle + _times(middle, offset + shift_right(higher + square, 1)), np.int16)
    for bit in range(bits - 2, 15):
        factor = round(math.exp(-(2.0 ** (bit - bits))) * 2**15)
        result = np.where((last - x) >> bit & 1, _times(result, factor), result)
    return result


def _two_over_one_plus(x: Array) -> Array:
    """Three steps of Newton's method, with 13 fractional bits."""
    half = (x + _ONE + 1) >> 1
    guess = round(48 / 17 * 2**13) + _times(half, round(-32 / 17 * 2**13))
    for _ in range(3):
        guess = guess + (_times(guess, 2**13 - _times(half, guess)) << 2)
    return guess
