"""How fast a model starts and runs, and in how much memory."""

import sys
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ulna.core import InputError
from ulna.runtime.feed import Feed
from ulna.runtime.network import Network
from ulna.runtime.source import Model, opened
from ulna.tools.files.inputs import made_up
from ulna.tools.progress import Progress, unwatched

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_LEAST_RUNS = 5


@dataclass(frozen=True)
class Benchmark:
    backends: list[str]
    """Those that took a layer."""
    threads: int
    load_seconds: float
    """It is short once the cache has the model."""
    first_answer_seconds: float
    """From the start of loading, with reading the input and compiling for its shapes."""
    runs: int
    latency_seconds: dict[str, float]
    runs_per_second: float
    arena_bytes: int
    peak_memory_bytes: int | None
    """Of the whole process, where the system tells."""


def bench(
    model: Model,
    make_feed: Callable[[Network], Feed] = lambda network: made_up(network.inputs),
    seconds: float = 2,
    runs: int | None = None,
    progress: Progress = unwatched,
    **options: Any,
) -> Benchmark:
    """Times `Network.run` for about that many seconds, or else exactly `runs` times."""
    if not 0 < seconds < np.inf or (runs is not None and runs < 1):
        raise InputError(f"seconds is {seconds} and runs is {runs}; each needs to be more than 0")
    start = time.perf_counter()
    source, chosen = opened(model, options)
    with Network(source, chosen) as network:
        load_seconds = time.perf_counter() - start
        network.run(feed := make_feed(network))
        first_answer_seconds = time.perf_counter() - start
        (first,) = _times(network, feed, 1)
        # The warm-up also tells how many runs fit between two steps of the progress bar.
        group = max(1, int(0.05 / min(_times(network, feed, max(1, min(100, int(0.1 / first)))))))
        times, spent = array("d"), 0.0
        while len(times) < (runs or _LEAST_RUNS) or (not runs and spent < seconds):
            latest = _times(network, feed, min(group, runs - len(times)) if runs else group)
            times.extend(latest)
            spent += sum(latest)
            progress(*((len(times), runs) if runs else (spent, seconds)))
        return Benchmark(
            list(dict.fromkeys(row.backend for row in network.placement)),
            chosen.threads,
            load_seconds,
            first_answer_seconds,
            len(times),
            {name: float(np.percentile(times, share)) for name, share in _PERCENTILES.items()},
            len(times) / spent,
            chosen.pool.nbytes,
            peak_memory(),
        )


def _times(network: Network, feed: Feed, count: int) -> list[float]:
    stamps = [time.perf_counter()]
    for _ in range(count):
        network.run(feed)
        stamps.append(time.perf_counter())
    return np.diff(stamps).tolist()


def peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
