"""Splits integer weights into what a dot product of bytes takes exactly, and a few words that are left over.

A weight less its zero point may not fit in a byte. And x86 without VNNI multiplies bytes only into 16-bit
halves of a lane, where a pair of products saturates and a chain of pairs wraps round. But weights are known
at load, and most are small. So the few words that could go wrong for some input are taken out of the main
product, and each is multiplied in a step of its own.
"""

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
    if not dot.saturating and weights.min() >= -128 and weights.max() <= 127:
        nowhere = np.zeros(0, np.intp)
        return Split(weights, nowhere, nowhere, np.zeros((0, lanes, 4), weights.dtype))
    padded = in_chains(weights, dot.chain)
    chains = padded.reshape(-1, dot.chain, lanes, 2, 2)
    pending, places, leftovers = np.arange(len(chains)), list[Array](), []
    while True:
        blame = _blame(chains[pending] if places else chains, dot)
        at_fault = blame.any(axis=1)
        pending, word = pending[at_fault], blame[at_fault].argmax(axis=1)
        places.append(pending * dot.chain + word)
        leftovers.append(_safe_part(chains[pending, word], dot))
        chains[pending, word] -= leftovers[-1]
        if not pending.size:
            break
    order = np.argsort(flat := np.concatenate(places), kind="stable")
    vectors, outer, inner = np.unravel_index(flat[order], (count, runs, padded.shape[2] * dot.chain))
    main = padded.reshape(count, runs, -1, lanes, 4)[:, :, :run]
    return Split(main, vectors, outer * run + inner, np.concatenate(leftovers)[order].reshape(-1, lanes, 4))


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
    safe = np.clip(words, -128, 127)
    if dot.saturating:
        first = safe[..., 0]
        safe[..., 1] = np.clip(safe[..., 1], -_PAIR_SUM - first, _PAIR_SUM - first)
    return safe


def _blame(chains: Array, dot: Dot) -> Array:
    """For each word of each chain, how much taking it out would help. A chain that is safe has only zeros."""
    unsafe = (
        (_safe_part(chains, dot) != chains).reshape(*chains.shape[:2], np.prod(chains.shape[2:])).any(axis=2)
    )
    if not dot.saturating:
        return unsafe
    sizes = np.abs(chains[..., 0]) + np.abs(chains[..., 1])
    excess = np.maximum(sizes.sum(axis=1, keepdims=True, dtype=np.int16) - _CHAIN_SPAN, 0)
    return np.minimum(sizes, excess).sum(axis=(2, 3)) + (unsafe << 20)
