import numpy as np
import pytest

from ulna.backends.cpu.isa.avx2 import AVX2
from ulna.backends.cpu.isa.avx512 import AVX512_VNNI
from ulna.backends.cpu.kernels.splitting import chain_starts, count_leftovers, in_chains, split


@pytest.mark.parametrize("spread", [3, 45, 300])
@pytest.mark.parametrize("dot", [*AVX2.quads, *AVX512_VNNI.quads], ids=lambda dot: str(dot.chain))
def test_the_parts_add_up_and_no_input_can_overflow_them(dot, spread):
    weights = (
        np.random.default_rng(spread).normal(0, spread, (3, 2, 11, 8, 4)).clip(-255, 255).astype(np.int16)
    )
    parts = split(weights, dot)
    total = parts.main.reshape(3, 22, 8, 4).copy()
    np.add.at(total, (parts.vectors, parts.words), parts.leftovers)
    assert np.array_equal(total.reshape(weights.shape), weights)
    assert bool(parts.words.size) == (spread > 3)
    assert count_leftovers(weights, dot, len(parts.words)) == len(parts.words)
    assert spread == 3 or count_leftovers(weights, dot, len(parts.words) // 2) > len(parts.words) // 2
    for words in (parts.main, parts.leftovers):
        assert np.array_equal(words.astype(np.int8), words)
        pairs = words.reshape(-1, 2).astype(int)
        assert not dot.saturating or (255 * np.abs(pairs.sum(axis=1)) < 1 << 15).all()
    if dot.saturating:
        chains, starts = in_chains(parts.main, dot.chain).astype(int), chain_starts(parts.main, dot.chain)
        for sign in (np.minimum, np.maximum):
            reached = starts + 255 * sign(chains, 0).sum(axis=(3, 6))
            assert np.array_equal(reached.astype(np.int16), reached)
