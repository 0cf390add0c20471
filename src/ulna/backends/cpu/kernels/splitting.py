"""Splits integer weights into what a dot product of bytes takes exactly, and a few words that are left over.

A weight less its zero point may not fit in a byte. And x86 without VNNI multiplies bytes only into 16-bit
halves of a lane, where a pair of products saturates and a chain of pairs wraps round. But weights are known
at load, and most are small. So the few words that could go wrong for some input are taken out of the main
product, and each is multiplied in a step of its own.
"""

from collections.abc import Iterator

import numpy as np

from ulna.backends.cpu.isa.base import Dot
from ulna.core import Array, frozen, round_up

# Inputs reach 255. So a pair of weights may add up to 128, and a chain's may span 257 and stay within 16 bits.
_PAIR_SUM, _CHAIN_SPAN = 128, 257


@frozen
class Split:
    main: Array
    """[vectors, runs, words of a run, lanes, 4], as the weights were."""
    vectors: Array
    """For each word that is left over, its vector, in ascending order."""
    words: Array
    """Its place among all the words of that vector."""
    leftovers: Array
    """[leftovers, lanes, 4]"""


def split(weights: Array, dot: Dot) -> Split:
    """Takes int16 of [vectors, runs, words of a run, lanes, 4]."""
    count, runs, run, lanes, _ = weights.shape
    if _are_all_safe(weights, dot):
        nowhere = np.zeros(0, np.intp)
        return Split(weights, nowhere, nowhere, np.zeros((0, lanes, 4), weights.dtype))
    padded = in_chains(weights, dot.chain)
    places, leftovers = map(np.concatenate, zip(*_take_out(padded, dot), strict=True))
    order = np.argsort(places, kind="stable")
    vectors, outer, inner = np.unravel_index(places[order], (count, runs, padded.shape[2] * dot.chain))
    main = padded.reshape(count, runs, -1, lanes, 4)[:, :, :run]
    return Split(main, vectors, outer * run + inner, leftovers[order].reshape(-1, lanes, 4))


def count_leftovers(weights: Array, dot: Dot, enough: float) -> int:
    """How many words `split` would leave over. It stops counting once it has passed `enough`."""
    total = 0
    if enough >= 0 and not _are_all_safe(weights, dot):
        for places, _ in _take_out(in_chains(weights, dot.chain), dot):
            if (total := total + len(places)) > enough:
                break
    return total


def _are_all_safe(weights: Array, dot: Dot) -> bool:
    return not dot.saturating and weights.min() >= -128 and weights.max() <= 127


def _take_out(padded: Array, dot: Dot) -> Iterator[tuple[Array, Array]]:
    """Makes the result of `in_chains` safe. Each round takes the worst word from every chain that is not safe yet.

    It yields those words' places among all the words, and what it took of them.
    """
    chains = padded.reshape(-1, dot.chain, 2 * padded.shape[4], 2)
    pending, (unsafe, sizes) = np.arange(len(chains)), _measure(chains, dot)
    while pending.size:
        blame = _blame(unsafe, sizes) if dot.saturating else unsafe
        at_fault = blame.any(axis=1)
        pending, unsafe, sizes = pending[at_fault], unsafe[at_fault], sizes[at_fault]
        word, each = blame[at_fault].argmax(axis=1), np.arange(len(pending))
        worst = chains[pending, word]
        leftovers = _safe_part(worst, dot)
        yield pending * dot.chain + word, leftovers
        chains[pending, word] = rest = worst - leftovers
        unsafe[each, word], sizes[each, word] = _measure(rest, dot)


def in_chains(weights: Array, chain: int) -> Array:
    """A copy, as [vectors, runs, chains, words of a chain, lanes, halves, 2]. A run's last chain may be short."""
    count, runs, run, lanes, _ = weights.shape
    padded = np.zeros((count, runs, round_up(run, chain), lanes, 4), weights.dtype)
    padded[:, :, :run] = weights
    return padded.reshape(count, runs, -1, chain, lanes, 2, 2)


def chain_starts(main: Array, chain: int) -> Array:
    """What each chain's halves start from, so that all that they can reach lies within int16."""
    negative = np.minimum(in_chains(main, chain), 0).sum(axis=3, dtype=np.int32)
    return (-255 * (negative[..., 0] + negative[..., 1]) - 32768).astype(np.int16)


def _safe_part(words: Array, dot: Dot) -> Array:
    """As much of each word as one step can take."""
    safe = np.maximum(np.minimum(words, 127), -128)
    if dot.saturating:
        total = safe[..., 0] + safe[..., 1]
        safe[..., 1] += np.maximum(np.minimum(total, _PAIR_SUM), -_PAIR_SUM) - total
    return safe


def _measure(words: Array, dot: Dot) -> tuple[Array, Array]:
    """Takes [..., halves, 2]. Gives whether one step cannot take each word, and the span of each half's weights."""
    first, second = words[..., 0].copy(), words[..., 1].copy()
    unsafe = (np.minimum(first, second) < -128) | (np.maximum(first, second) > 127)
    if dot.saturating:
        unsafe |= np.abs(first + second) > _PAIR_SUM
    return np.asarray(unsafe.any(axis=-1)), np.abs(first) + np.abs(second)


def _blame(unsafe: Array, sizes: Array) -> Array:
    """For each word of each chain, how much taking it out would help. A chain that is safe has only zeros."""
    excess = np.maximum(sizes.sum(axis=1, keepdims=True, dtype=np.int16) - _CHAIN_SPAN, 0)
    return np.minimum(sizes, excess).sum(axis=2) + (unsafe << 20)
