"""Recurrent operators, Fourier transforms and attention."""

import numpy as np

from tests.importers.onnx.building import (
    CONTRIB,
    F32,
    I32,
    fixed,
    node,
    real,
    weights,
    whole,
)

STEPS, LENGTHS = real(5, 2, 3), I32([3, 5])
RECURRENT = [
    node(
        "RNN",
        STEPS,
        weights(2, 4, 3),
        weights(2, 4, 4),
        opset=7,
        outputs=2,
        hidden_size=4,
        direction="bidirectional",
    ),
    *(
        node(
            "GRU",
            STEPS,
            weights(1, 12, 3),
            weights(1, 12, 4),
            weights(1, 24),
            LENGTHS,
            real(1, 2, 4),
            outputs=2,
            hidden_size=4,
            direction="reverse",
            linear_before_reset=early,
        )
        for early in (0, 1)
    ),
    node(
        "LSTM",
        *(
            STEPS,
            weights(2, 16, 3),
            weights(2, 16, 4),
            weights(2, 32),
            LENGTHS,
            real(2, 2, 4),
            real(2, 2, 4),
            weights(2, 12),
        ),
        outputs=3,
        hidden_size=4,
        direction="bidirectional",
    ),
    node(
        "RNN",
        STEPS,
        weights(1, 4, 3),
        weights(1, 4, 4),
        None,
        I32([0, 2]),
        real(1, 2, 4),
        outputs=2,
        hidden_size=4,
    ),
    node("LSTM", STEPS, real(1, 16, 3), real(1, 16, 4), outputs=3, hidden_size=4, input_forget=1, clip=0.7),
    node(
        "LSTM",
        *(STEPS, weights(1, 16, 3), weights(1, 16, 4)),
        hidden_size=4,
        activations=["HardSigmoid", "Tanh", "LeakyRelu"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
    node(
        "GRU",
        STEPS,
        weights(1, 12, 3),
        weights(1, 12, 4),
        hidden_size=4,
        activations=["ThresholdedRelu", "Softsign"],
        activation_alpha=[0.1],
    ),
]
SIGNALS = [
    node("DFT", real(2, 12, 3, 1), opset=17, onesided=1),
    node("DFT", real(2, 3, 6, 2), fixed(8), fixed(2), inverse=1),
    node("DFT", real(2, 3, 6, 1), None, np.int64(-3)),
    node("STFT", real(2, 50, 1), fixed(7), weights(16)),
    node("STFT", real(1, 30, 1), fixed(5), None, fixed(10), onesided=0),
    node("MelWeightMatrix", fixed(8), fixed(64), np.int64(8000), F32(50), F32(3900)),
    node("HannWindow", np.int64(9)),
]
TOKENS = real(2, 3, 16)
ATTENTION = [
    node("Attention", real(2, 4, 3, 8), real(2, 2, 5, 8), real(2, 2, 5, 6), real(3, 5), opset=23),
    node("Attention", TOKENS, weights(16, 48), weights(48), I32([2, 3]), domain=CONTRIB, num_heads=2),
    node(
        "Attention",
        TOKENS,
        weights(16, 48),
        weights(48),
        I32([[1, 0, 1, 1, 1]] * 2),
        real(2, 2, 2, 2, 8),
        domain=CONTRIB,
        outputs=2,
        num_heads=2,
        unidirectional=1,
    ),
    node(
        "MultiHeadAttention",
        TOKENS,
        real(2, 5, 16),
        real(2, 5, 8),
        weights(40),
        I32([[1, 1, 0, 1, 0]] * 2),
        real(1, 2, 3, 5),
        domain=CONTRIB,
        num_heads=2,
    ),
    *(
        node(
            "MultiHeadAttention",
            real(2, queries, 16),
            *real(2, 2, 5, 16),
            domain=CONTRIB,
            num_heads=2,
            unidirectional=1,
        )
        for queries in (1, 3, 5, 7)
    ),
    node(
        "MultiHeadAttention",
        *(TOKENS, *real(2, 2, 5, 16), None, None, None, *real(2, 2, 2, 4, 8)),
        domain=CONTRIB,
        outputs=3,
        num_heads=2,
        unidirectional=1,
    ),
    node(
        "SkipLayerNormalization",
        *(TOKENS, real(2, 3, 16), weights(16), weights(16), weights(16)),
        domain=CONTRIB,
        outputs=4,
    ),
    node(
        "RotaryEmbedding", TOKENS, np.array([2]), weights(9, 4), weights(9, 4), domain=CONTRIB, interleaved=1
    ),
    node(
        "RotaryEmbedding",
        TOKENS,
        whole(2, 3),
        weights(9, 2),
        weights(9, 2),
        domain=CONTRIB,
        num_heads=2,
        rotary_embedding_dim=4,
    ),
    node(
        "GroupQueryAttention",
        *(
            real(1, 2, 64),
            real(1, 2, 32),
            real(1, 2, 32),
            real(1, 2, 3, 16),
            real(1, 2, 3, 16),
            I32([4]),
            I32(5),
        ),
        *(weights(9, 8), weights(9, 8)),
        domain=CONTRIB,
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
        local_window_size=3,
        softcap=2.0,
    ),
    node(
        "GroupQueryAttention",
        *(real(1, 1, 64), None, None, real(1, 1, 3, 16), real(1, 1, 3, 16), I32([3]), I32(4)),
        *(weights(9, 8), weights(9, 8), np.array([[6]]), real(1, 2, 1, 4), weights(2)),
        domain=CONTRIB,
        outputs=3,
        num_heads=2,
        kv_num_heads=1,
        qk_output=0,
        k_quant_type="NONE",
        do_rotary=1,
    ),
]
CASES = RECURRENT + SIGNALS + ATTENTION
