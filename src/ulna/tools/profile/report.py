"""Times a model's workloads over many runs, and sets each against its backend's peak."""

import time
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ulna.backends.parts import Part, Workload
from ulna.core import Shape, ceil_divide, frozen
from ulna.core.sizes import value_of
from ulna.options import Options
from ulna.primitives import Buffer, View
from ulna.runtime.feed import Feed, checked_inputs
from ulna.runtime.network import Network
from ulna.runtime.profile import Event, Profile
from ulna.tools.profile import peaks
from ulna.tools.profile.peaks import Peak
from ulna.tools.profile.work import Limit, Planned
from ulna.tools.progress import Progress

_SECONDS, _LEAST_RUNS, _MOST_RUNS = 1.0, 3, 500
_WARMING_SECONDS = 3e-4


@frozen
class Row:
    """A workload. In a loop it is called many times, and its time and work are those of all the calls."""

    layer: str
    kind: str
    layers: tuple[str, ...]
    """All that it does the work of."""
    backend: str
    kernel: str
    type: str
    """What it multiplies: float32, float16 or int8."""
    shape: Shape
    """Of its first output."""
    after: tuple[int, ...]
    """The rows whose results it reads."""
    calls: int
    seconds: float
    share: float
    operations: int
    bytes: int
    of_peak: float | None = None
    """The least time that its operations or its bytes would take at the peak, over its own."""
    limit: Limit | None = None
    """Which of the two would take longer."""


@frozen
class KernelRun:
    row: int
    start: float
    seconds: float


@frozen
class Allocation:
    """A tensor's place in a backend's arena, from the start of its first workload to the end of its last."""

    backend: str
    offset: int
    bytes: int
    start: float
    end: float
    row: int
    """That which first writes it."""


@frozen
class Report:
    """Where a model's time goes.

    Each time is the mean over the faster half of `runs`, which leaves out those that other work disturbed.
    """

    model: str
    threads: int
    runs: int
    seconds: float
    """Of `Network.run`, with nothing being timed within it."""
    workload_seconds: float
    overhead_seconds: float
    """The rest of a run: the call itself, Python between parts, and a device's copies and final wait."""
    workloads: list[Row]
    peaks: dict[str, Peak]
    calls: list[KernelRun]
    arena: list[Allocation]
    inputs: dict[str, Shape]


def measure(
    name: str, network: Network, options: Options, feed: Feed, runs: int | None, progress: Progress
) -> Report:
    first, plain, durations = _time(network, feed, runs, progress)
    times = _undisturbed(durations)
    calls, groups = _calls(first, times)
    planned = [Planned(*first.parts[at], first.sizes[at]) for at, *_ in groups]
    backends = [first[at].backend for at, *_ in groups]
    measured = {
        backend: peaks.measure(backend, options, {x.type for x in planned if x.part.backend == backend})
        for backend in dict.fromkeys(backends)
    }
    total, weight_bytes = sum(times), sum(x.weight_bytes for x in planned)
    rows = [
        _row(first[group[0]], own, [times[at] for at in group], total, measured[backend], weight_bytes, after)
        for group, own, backend, after in zip(groups, planned, backends, _dependencies(planned), strict=True)
    ]
    arena = _arena(planned, [calls[at] for at, *_ in groups])
    (seconds,) = _undisturbed([[x] for x in plain])
    return Report(
        name,
        options.threads,
        len(plain),
        seconds,
        total,
        max(seconds - total, 0),
        rows,
        measured,
        calls,
        arena,
        {name: x.shape for name, x in checked_inputs(feed, network.inputs).items()},
    )


def _time(
    network: Network, feed: Feed, runs: int | None, progress: Progress
) -> tuple[Profile, list[float], list[list[float]]]:
    """Times plain and profiled runs. They alternate, so that other work on the machine slows them alike."""
    first = network.profile(feed)
    plain: list[float] = []
    durations: list[list[float]] = []
    start, done = time.perf_counter(), 0.0
    while done < 1:
        warm = time.perf_counter() + _WARMING_SECONDS
        while time.perf_counter() < warm:  # Making a profile's events has emptied the caches.
            network.run(feed)
        before = time.perf_counter()
        network.run(feed)
        plain.append(time.perf_counter() - before)
        network.reset()
        network.profile(feed)  # It has code and weights of its own, which the plain runs have pushed out.
        durations.append(_durations(network.profile(feed)))
        spent = min((time.perf_counter() - start) / _SECONDS, len(plain) / _LEAST_RUNS)
        done = len(plain) / runs if runs else max(spent, len(plain) / _MOST_RUNS)
        progress(min(done, 1), 1)
    return first, plain, durations


def _undisturbed(runs: Sequence[Sequence[float]]) -> list[float]:
    """Whole runs are chosen: each workload's own best times would add up to less than any run took."""
    return np.mean(sorted(runs, key=sum)[: ceil_divide(len(runs), 2)], axis=0).tolist()


def _durations(run: Profile) -> list[float]:
    """On a device, the wait for a launch is a cost of its workload, so each counts from the end of the one before."""
    durations, end = [], 0.0
    for event, (part, workload) in zip(run, run.parts, strict=True):
        follows = workload is not None and workload is not part.workloads[0]
        durations.append(event.seconds + (max(event.start - end, 0) if follows else 0))
        end = event.start + event.seconds
    return durations


def _calls(first: Profile, times: Sequence[float]) -> tuple[list[KernelRun], list[list[int]]]:
    """The calls end to end, and the places among them of each workload's."""
    groups: dict[int, tuple[int, list[int]]] = {}
    calls, start = [], 0.0
    for at, ((part, workload), seconds) in enumerate(zip(first.parts, times, strict=True)):
        row, places = groups.setdefault(id(workload or part), (len(groups), []))
        places.append(at)
        calls.append(KernelRun(row, start, seconds))
        start += seconds
    return calls, [places for _, places in groups.values()]


def _row(
    event: Event,
    planned: Planned,
    times: Sequence[float],
    total: float,
    peak: Peak,
    weight_bytes: int,
    after: tuple[int, ...],
) -> Row:
    seconds, calls = sum(times), len(times)
    row = Row(
        event.layer,
        event.kind,
        event.layers,
        event.backend,
        event.kernel,
        planned.type,
        planned.shape,
        after,
        calls,
        seconds,
        seconds / (total or 1),
        event.operations * calls,
        sum(planned.moved.values()) * calls,
    )
    if not (seconds and (least := planned.least_time(event.operations, peak, weight_bytes))):
        return row
    # The peak is a measurement too, and the counts are estimates, so a workload that is at it may seem to pass it.
    return replace(row, of_peak=min(least[0] * calls / seconds, 1), limit=least[1])


def _dependencies(planned: Sequence[Planned]) -> list[tuple[int, ...]]:
    writers: dict[Hashable, list[int]] = {}
    found = []
    for row, own in enumerate(planned):
        reads, writes = _touched(own.part, own.workload)
        found.append(tuple(sorted({earlier for tensor in reads for earlier in writers.get(tensor, ())})))
        for tensor in writes:
            writers.setdefault(tensor, []).append(row)
    return found


def _touched(part: Part, workload: Workload | None) -> tuple[Sequence[Hashable], Sequence[Hashable]]:
    """What it reads and writes. Between parts a tensor is known by its value, and within one by its buffer."""
    ports = {"input": list(part.graph.inputs.values()), "output": list(part.graph.outputs.values())}
    if workload is None:
        return ports["input"], ports["output"]
    if not workload.outputs:
        return workload.node.inputs, workload.node.outputs

    def tensor(view: View) -> Hashable:
        return ports[view.buffer.kind][view.buffer.place] if view.buffer.kind in ports else view.buffer

    return list(map(tensor, workload.inputs)), list(map(tensor, workload.outputs))


def _arena(planned: Sequence[Planned], calls: Sequence[KernelRun]) -> list[Allocation]:
    users: dict[Buffer, list[KernelRun]] = {}
    for own, call in zip(planned, calls, strict=True):
        for view in (*own.workload.inputs, *own.workload.outputs) if own.workload else ():
            if view.buffer.kind == "arena":
                users.setdefault(view.buffer, []).append(call)
    blocks = []
    for buffer, uses in users.items():
        first, last, writer = uses[0], uses[-1], planned[uses[0].row]
        offset, nbytes = (value_of(x, writer.sizes) for x in (buffer.place, buffer.nbytes))
        blocks.append(
            Allocation(writer.part.backend, offset, nbytes, first.start, last.start + last.seconds, first.row)
        )
    return blocks
