"""Lets the runs of several threads overlap."""

from dataclasses import replace

from ulna.core import Array
from ulna.core.pool import MemoryPool
from ulna.core.resources import usable_cores
from ulna.runtime.entropy import Entropy
from ulna.runtime.feed import Buffers, Feed
from ulna.runtime.network import Network, origin_of


class Clones:
    """A network with no state, and as many clones of it as the threads that run it at once have needed."""

    def __init__(self, network: Network, entropy: Entropy) -> None:
        self._first, self._entropy = network, entropy
        self._all, self._idle = [network], [network]
        self._most, self._shared_runs = max(4, usable_cores()), 0

    def run(self, feed: Feed, out: Buffers = None) -> dict[str, Array]:
        try:
            network = self._idle.pop()
        except IndexError:
            if len(self._all) >= self._most:  # More would only take memory, so it waits for a turn on one.
                self._shared_runs += 1
                return self._all[self._shared_runs % self._most].run(feed, out)
            self._all.append(network := self._another())
        try:
            return network.run(feed, out)
        finally:
            self._idle.append(network)

    def _another(self) -> Network:
        """`clone` waits for the run that is under way. A warm start does not, and it shares the weights too."""
        source, options = origin_of(self._first)
        if options.cache and all(row.backend == "cpu" for row in self._first.placement):
            return Network(source, replace(options, pool=MemoryPool()), self._entropy)
        return self._first.clone()
