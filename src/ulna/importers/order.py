"""Puts a file's operators in an order that they can run in."""

import heapq
from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from ulna.core import ModelError


def running_order(sources: Mapping[int, Collection[int]], names: Sequence[str]) -> list[int]:
    """Given the positions that each position reads from. It stays as near to the file's own order as it can."""
    sorter = TopologicalSorter(sources)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = [repr(names[position]) for position in error.args[1]]
        raise ModelError(f"layer {cycle[0]} is part of the cycle {' -> '.join(cycle)}") from None
    ready: list[int] = []
    order: list[int] = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order
