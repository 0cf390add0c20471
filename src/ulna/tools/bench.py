"""How fast a model starts and runs, and in how much memory."""

import sys
import time
from array import array
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from typing import Any

import numpy as np

from ulna.core import InputError, frozen
from ulna.runtime.feed import Feed
from ulna.runtime.network import Network, seconds_compiling
from ulna.runtime.source import Model, opened_for_study
from ulna.tools.files.inputs import made_up_feed
from ulna.tools.progress import Progress, unwatched
from ulna.tools.shapes import AxisSizes

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_LEAST_RUNS = 5


@frozen
class Timing:
    """Of the runs at one choice of the open sizes."""

    sizes: AxisSizes
    compile_seconds: float
    """What these sizes added, in compiling or in reading code from the cache."""
    runs: int
    latency_seconds: dict[str, float]
    runs_per_second: float


@frozen
class Benchmark:
    """The runs, their latency and their throughput are those of the first of `timings`."""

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
    timings: list[Timing]


def bench(
    model: Model,
    make_feed: Callable[[Network, AxisSizes], Feed] = made_up_feed,
    seconds: float = 2,
    runs: int | None = None,
    progress: Progress = unwatched,
    sweep: Sequence[AxisSizes] = ({},),
    **options: Any,
) -> Benchmark:
    """Times `Network.run` at each of the sizes in `sweep`: for about `seconds` in all, or `runs` times at each."""
    if not 0 < seconds < np.inf or (runs is not None and runs < 1):
        raise InputError(f"seconds is {seconds} and runs is {runs}; each needs to be more than 0")
    start = time.perf_counter()
    source, chosen = opened_for_study(model, options)
    with Network(source, chosen) as network:
        load_seconds, compiled, arena_bytes = time.perf_counter() - start, 0.0, 0
        answered, timings = list[float](), list[Timing]()
        for sizes in sweep:
            network.run(feed := make_feed(network, sizes))
            answered.append(time.perf_counter() - start)
            times = array("d")
            for done in _keep_running(network, feed, seconds / len(sweep), runs, times):
                progress(len(timings) + min(done, 1), len(sweep))
            latency = {name: float(np.percentile(times, share)) for name, share in _PERCENTILES.items()}
            compiling, compiled = seconds_compiling(network) - compiled, seconds_compiling(network)
            timings.append(Timing(sizes, compiling, len(times), latency, len(times) / sum(times)))
            arena_bytes = max(arena_bytes, chosen.pool.nbytes)
        return Benchmark(
            list(dict.fromkeys(row.backend for row in network.placement)),
            chosen.threads,
            load_seconds,
            answered[0],
            timings[0].runs,
            timings[0].latency_seconds,
            timings[0].runs_per_second,
            arena_bytes,
            peak_memory(),
            timings,
        )


def _keep_running(
    network: Network, feed: Feed, seconds: float, runs: int | None, times: MutableSequence[float]
) -> Iterator[float]:
    """Adds each run's time to `times`, and now and then gives the share of the work that is done."""
    (first,) = _times(network, feed, 1)
    # The warm-up also tells how many runs fit between two steps of the progress bar.
    group = max(1, int(0.05 / min(_times(network, feed, max(1, min(100, int(0.1 / first)))))))
    spent = 0.0
    while len(times) < (runs or _LEAST_RUNS) or (not runs and spent < seconds):
        latest = _times(network, feed, min(group, runs - len(times)) if runs else group)
        times.extend(latest)
        spent += sum(latest)
        yield len(times) / runs if runs else spent / seconds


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
