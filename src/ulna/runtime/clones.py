"""Lets the runs of several threads overlap."""

from ulna.core import Array
from ulna.core.resources import usable_cores
from ulna.runtime.feed import Buffers, Feed
from ulna.runtime.network import Network


class Clones:
    """A network with no state, and as many clones of it as the threads that run it at once have needed."""

    def __init__(self, network: Network) -> None:
        self.first = network
        self._all, self._idle = [network], [network]
        self._most, self._shared_runs = max(4, usable_cores()), 0

    def run(self, feed: Feed, out: Buffers = None) -> dict[str, Array]:
        try:
            network = self._idle.pop()
        except IndexError:
            if len(self._all) >= self._most:  # More would only take memory, so it waits for a turn on one.
                self._shared_runs += 1
                return self._all[self._shared_runs % self._most].run(feed, out)
            self._all.append(network := self.first.clone())
        try:
            return network.run(feed, out)
        finally:
            self._idle.append(network)
