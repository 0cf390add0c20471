"""What a backend reaches on this machine, given the work that suits it best."""

from collections.abc import Callable
from dataclasses import field, replace
from functools import partial
from typing import Any

import numpy as np

from ulna.core import Quantization, UnsupportedError, frozen
from ulna.core.pool import MemoryPool
from ulna.graph import Graph
from ulna.layers import FullyConnected, Unary
from ulna.options import Options
from ulna.store.tuning import Tuning
from ulna.tools.files.inputs import made_up
from ulna.tools.layerwise import network_of

_RUNS = 5
# Work that ends sooner than this has not filled a large device.
_LEAST_SECONDS = 2e-3


@frozen
class Peak:
    """Operations a second by the type that is multiplied, and bytes a second. What a backend refuses is absent."""

    operations: dict[str, float]
    bandwidth: float | None
    cache_bandwidth: dict[int, float] = field(default_factory=dict)
    """For smaller sets of bytes, which a cache may hold, by their sizes."""

    def bandwidth_for(self, nbytes: int) -> float | None:
        """The most that a set of that size can get."""
        smaller = [size for size in self.cache_bandwidth if size <= nbytes]
        if not self.cache_bandwidth or nbytes > 4 * max(self.cache_bandwidth):
            return self.bandwidth
        return self.cache_bandwidth[max(smaller, default=min(self.cache_bandwidth))]


def measure(backend: str, options: Options, types: set[str]) -> Peak:
    """`reference` is held to the processor's limit too. Any other backend is given a large product and copy."""
    if backend in ("cpu", "reference"):
        from ulna.backends.cpu import peak

        limit = peak.measure(int(options.threads) if backend == "cpu" else 1)
        operations = {name: limit.int8 if name == "int8" else limit.float32 for name in sorted(types)}
        return Peak(operations, limit.bandwidth, limit.cache_bandwidth)
    options = replace(options, backends=[backend], pool=MemoryPool(), tuning=Tuning(), precision="float32")
    rates = {name: _rate(partial(_product, np.dtype(name)), "operations", options) for name in sorted(types)}
    return Peak({name: rate for name, rate in rates.items() if rate}, _rate(_copy, "bytes", options))


def _product(dtype: np.dtype[Any], scale: int) -> Graph:
    graph, size = Graph(), 384 * scale
    quantization = Quantization(1) if dtype.kind == "i" else None
    x = graph.input("x", (size, size), dtype, quantization)
    graph.output(graph.add(FullyConnected(), x, graph.constant(np.ones((size, size), dtype), quantization)))
    return graph


def _copy(scale: int) -> Graph:
    graph = Graph()
    graph.output(graph.add(Unary("negate"), graph.input("x", (4096 * scale // 2, 1024))))
    return graph


def _rate(make: Callable[[int], Graph], work: str, options: Options) -> float | None:
    best = 0.0
    for scale in (1, 2, 8):
        try:
            network = network_of(make(scale), options)
        except UnsupportedError:
            return None
        with network:
            feed = made_up(network.inputs)
            runs = [network.profile(feed) for _ in range(_RUNS)]
        seconds = min(sum(event.seconds for event in run) for run in runs)
        best = max(best, max(getattr(event, work) for event in runs[0]) / seconds)
        if seconds > _LEAST_SECONDS:
            break
    return best
