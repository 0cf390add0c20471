"""Runs a model on one input from files, with the whole of a recording, and says what came out."""

import time
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from ulna.core import Array, InputError, frozen
from ulna.runtime.network import Network, seconds_compiling
from ulna.tools.files.arguments import Arguments
from ulna.tools.files.inputs import Note, feed_for, read_windows
from ulna.tools.files.outputs import top_classes
from ulna.tools.files.preprocessing import Preprocessing
from ulna.tools.files.saving import Results

if TYPE_CHECKING:
    from ulna.tools.files.sound import Windows


@frozen
class Outcome:
    results: Results
    lengths: list[int] | None
    """For a recording that ran in several windows, the samples that each holds."""
    seconds: float
    """Of the runs, without any compiling."""


@frozen
class Segment:
    """Consecutive windows of a recording that have the same best class. The times are in seconds."""

    start: float
    end: float
    index: int
    label: str
    score: float


def run(network: Network, given: Arguments, preprocessing: Preprocessing, note: Note) -> Outcome:
    """From a cleared state. A recording runs in windows of its input's length, and states carry over between them."""
    infos = {info.name: info for info in network.inputs}
    recordings = {
        name: windows
        for name, path in given.files.items()
        if (windows := read_windows(path, infos[name], preprocessing, note))
    }
    lengths = _lengths(list(recordings.values()), [given.files[name] for name in recordings])
    try:
        feed = feed_for(
            given, network, preprocessing, note, {name: x.arrays[0] for name, x in recordings.items()}
        )
    except InputError as error:
        for name, x in recordings.items():
            if x.length != infos[name].size:
                window = ",".join("SAMPLES" if size == x.length else "1" for size in x.arrays.shape[1:])
                advice = (
                    f"If the model takes a recording in windows, give their length: --shape {name}={window}"
                )
                raise InputError(f"{error}\n{advice}") from None
        raise
    states = {name: output for name, output in given.states.items() if name not in recordings}
    network.reset()
    runs: list[dict[str, Array]] = []
    start = time.perf_counter() - seconds_compiling(network)
    for number in range(len(lengths) or 1):
        if runs:
            feed |= {name: runs[-1][output] for name, output in states.items()}
        runs.append(network.run(feed | {name: x.arrays[number] for name, x in recordings.items()}))
    seconds = time.perf_counter() - seconds_compiling(network) - start
    if len(runs) == 1:
        return Outcome(Results(network.outputs, runs[0]), None, seconds)
    # A state is of use only to the next window, unless it is all that the model gives.
    shown = [x for x in network.outputs if x.name not in states.values()] or network.outputs
    stacked = {x.name: _stacked(x.name, [results[x.name] for results in runs]) for x in shown}
    filled = sum(lengths) / (lengths[0] * len(lengths))
    return Outcome(Results(shown, stacked, len(runs), filled), lengths, seconds)


def _lengths(recordings: Sequence["Windows"], paths: Sequence[str]) -> list[int]:
    if len(counts := {len(x.arrays) for x in recordings}) > 1:
        raise InputError(
            f"{' and '.join(paths)} fill {' and '.join(map(str, sorted(counts)))} windows; cut them to one length"
        )
    return [min(x.length, x.samples - at * x.length) for x in recordings[:1] for at in range(len(x.arrays))]


def _stacked(name: str, arrays: Sequence[Array]) -> Array:
    if len({x.shape for x in arrays}) > 1:
        raise InputError(
            f"output {name!r} has another shape in each window of the recording; cut that to one window"
        )
    return np.stack(arrays)


def timeline(outcome: Outcome, labels: Sequence[str], rate: int) -> list[Segment]:
    """The best class through a recording that ran in windows."""
    infos, arrays, lengths = outcome.results.infos, outcome.results.arrays, outcome.lengths or []
    best = [
        top_classes(infos, {name: x[at] for name, x in arrays.items()}, labels, lambda sentence: None)[0]
        for at in range(len(lengths))
    ]
    stretches, start = [], 0
    for _, group in groupby(zip(best, lengths, strict=True), lambda pair: pair[0].index):
        classes, own = zip(*group, strict=True)
        score = float(np.average([x.score for x in classes], weights=own))
        stretches.append(
            Segment(start / rate, (start + sum(own)) / rate, classes[0].index, classes[0].label, score)
        )
        start += sum(own)
    return stretches
