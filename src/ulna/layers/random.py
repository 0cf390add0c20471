"""Random numbers as a function of a key and a counter, so that threads and backends cannot change them."""

import math
from typing import Any

import numpy as np

from ulna.core import Array, Shape, TensorInfo, frozen, require
from ulna.graph import Layer

_WORD = 2**32 - 1
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
ROUNDS = 10


@frozen
class Philox(Layer):
    """Four tensors of random uint32, from the generator Philox4x32-10 of Salmon and others.

    It takes three int64 scalars. Element i of the outputs holds the four words that `key` gives for the
    counter whose lower half is `first` + i, and whose upper half is `stream`.
    """

    shape: Shape

    converts = False

    def infer(self, key: TensorInfo, stream: TensorInfo, first: TensorInfo) -> tuple[TensorInfo, ...]:
        for x in key, stream, first:
            require(x == TensorInfo((), np.int64), f"an input is {x}; it needs to be one plain int64")
        return (TensorInfo(self.shape, np.uint32),) * 4

    def evaluate(self, key: Array, stream: Array, first: Array) -> list[Array]:
        key, stream, first = (x.astype(np.uint64) for x in (key, stream, first))
        numbers = first + np.arange(math.prod(self.shape), dtype=np.uint64)
        return [word.astype(np.uint32).reshape(self.shape) for word in philox(key, stream, numbers)]


def philox(key: Any, stream: Any, number: Any) -> list[Any]:
    """The four words, given arrays or expressions of uint64. That type has room for two words' product."""
    words = [*_halves(number), *_halves(stream)]
    for number in range(ROUNDS):
        keys = [(half + number * step) & _WORD for half, step in zip(_halves(key), _KEY_STEPS, strict=True)]
        products = [_halves(words[2 * i] * _MULTIPLIERS[i]) for i in (1, 0)]
        words = [
            word
            for (low, high), other, part in zip(products, words[1::2], keys, strict=True)
            for word in (high ^ other ^ part, low)
        ]
    return words


def _halves(x: Any) -> tuple[Any, Any]:
    return x & _WORD, x >> 32
