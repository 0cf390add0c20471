"""A transform rounds only its results, so a quiet bin is right beside a loud one."""

import numpy as np
import pytest

import ulna
from ulna.layers import Fourier

LAYERS = [
    (Fourier(128, onesided=True), 1),
    (Fourier(15, onesided=True), 1),
    (Fourier(17, inverse=True), 2),
]


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_quiet_bins_keep_their_precision(backend):
    graph, feed = ulna.Graph(), {}
    for number, (layer, parts) in enumerate(LAYERS):
        angles = 2 * np.pi * np.outer(np.arange(11), np.arange(layer.length)) / layer.length
        tones = np.cos(angles[..., None] + np.arange(parts))
        feed[name := f"x{number}"] = (1000 * tones).astype(np.float32)
        graph.output(graph.add(layer, graph.input(name, tones.shape, np.float32)), f"y{number}")
    found, wanted = (ulna.load(graph, backends=[name]).run(feed) for name in (backend, "reference"))
    for name, spectrum in wanted.items():
        np.testing.assert_allclose(found[name], spectrum, rtol=2e-7, atol=1e-12 * np.abs(spectrum).max())
