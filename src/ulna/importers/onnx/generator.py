"""Where the random operators get their words: each has a key of its own, and each run a stream of its own.

The stream is the count of runs, which is a state. Within a While layer the trip is mixed into it.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ulna import layers
from ulna.core import ENTROPY
from ulna.graph import Graph
from ulna.importers.onnx.protos import protos
from ulna.importers.onnx.tensor import Tensor

_RUNS = "<runs>"
# Knuth's multiplier for 64 bits. Its small multiples lie far apart, so no two trips share a stream.
_SPACING = 6364136223846793005
_ALWAYS_DRAW = {
    *("Bernoulli", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}


class Generator(NamedTuple):
    """Two int64 scalars. A subgraph that draws takes them as inputs."""

    entropy: Tensor
    stream: Tensor

    @classmethod
    def of(cls, graph: Graph, seeded: bool) -> "Generator":
        """For a model's own graph. Each state is added when it is first needed, so most models have neither."""
        runs = _state(graph, _RUNS)
        if graph.outputs[_RUNS] is runs.value:
            graph.output((runs + 1).value, _RUNS)
        return cls(runs.like(0) if seeded else _state(graph, ENTROPY), runs)

    def in_trip(self, trip: Tensor) -> "Generator":
        return Generator(self.entropy, self.stream * _SPACING + trip)

    def words(
        self, shape: Sequence[int], seed: float | None, place: object, trips: Sequence[int]
    ) -> tuple[Tensor, ...]:
        """`trips` are those of the unrolled loops round the node, and `place` tells it from every other.

        As in ONNX Runtime, nodes that have the same seed draw the same numbers.
        """
        text = repr((place if seed is None else seed, trips))
        digest = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little", signed=True)
        key = self.entropy + digest if seed is None else self.stream.like(digest)
        return key.apply_many(layers.Philox(tuple(shape)), self.stream, self.stream.like(0))


def _state(graph: Graph, name: str) -> Tensor:
    return Tensor(
        graph, graph.inputs[name] if name in graph.states else graph.state(name, np.zeros((), np.int64))
    )


def may_draw(nodes: Iterable[protos.NodeProto]) -> bool:
    """Whether there is a random operator among the nodes, or in their subgraphs."""
    return any(
        node.op_type in _ALWAYS_DRAW
        or (node.op_type == "Dropout" and len(node.input) > 2)
        or any(may_draw(attribute.g.node) for attribute in node.attribute)
        for node in nodes
    )
