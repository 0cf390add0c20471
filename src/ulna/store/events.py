"""Times the steps of loading a model, while someone asks for that."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from ulna.core.forks import admit_forks

Phase = Literal["construct", "configure", "compile", "execute"]
Spans = dict[tuple[Phase, Hashable], tuple[int, int]]
"""For a phase and its subject, the start and end by `time.perf_counter_ns`."""

_spans: ContextVar[Spans | None] = ContextVar("spans", default=None)


@contextmanager
def recording() -> Iterator[Spans]:
    spans: Spans = {}
    token = _spans.set(spans)
    try:
        yield spans
    finally:
        _spans.reset(token)


@contextmanager
def span(phase: Phase, subject: Hashable) -> Iterator[None]:
    """The subject of a workload's span is its node."""
    admit_forks()
    start = time.perf_counter_ns()
    yield
    if (spans := _spans.get()) is not None:
        spans[phase, subject] = start, time.perf_counter_ns()
