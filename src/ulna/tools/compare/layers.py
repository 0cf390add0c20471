"""Runs two graphs side by side, and measures where they part."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from ulna.core import Array, InputError, TensorInfo, frozen
from ulna.graph import Graph, Node, Value
from ulna.options import Options
from ulna.runtime.feed import Feed
from ulna.tools.compare.difference import FLOAT32, Difference, tolerance_of
from ulna.tools.compare.matching import matching_layers, matching_ports
from ulna.tools.layerwise import Probe, Tensors, checked_sample
from ulna.tools.progress import Progress, unwatched


@frozen
class LayerError:
    """An error is the norm of the difference over that of the right values. With an overflow it is infinite."""

    layer: str
    kind: str
    backend: str
    error: float
    """After the layer, with all that the layers before it have added."""
    own_error: float
    """When it is given the baseline's inputs."""
    tolerance: float
    largest_difference: float
    """Of one element, after the layer."""
    largest_value: float
    not_finite: int
    """Elements after the layer that differ, and are infinite or NaN on either side."""


@frozen
class OutputError:
    """An output's error in a run of the whole model, with its layers fused as they are in use."""

    name: str
    error: float
    tolerance: float
    largest_difference: float
    not_finite: int


@frozen
class Comparison:
    layers: list[LayerError]
    outputs: list[OutputError]
    first: LayerError | None
    """The first layer at which the two part."""
    cause: Literal["own", "accumulated", "fused"] | None
    """The layer is wrong by itself; or small errors add up there; or it is wrong only when it is fused."""


@frozen
class Side:
    """A graph that has its shapes and its precision, and how to load it."""

    graph: Graph
    options: Options


def restored(array: Array, source: TensorInfo, target: TensorInfo) -> Array:
    if source == target:
        return array
    with np.errstate(over="ignore"):
        return target.quantize(source.dequantize(array))


def _stretches(graph: Graph, matched: set[Node]) -> dict[Node, list[Node]]:
    """Each matched layer, after those that lead to it and have no match, such as conversions."""
    before: dict[Value, list[Node]] = {}
    stretches = {}
    for node in graph.nodes:
        stretch = [*dict.fromkeys(earlier for x in node.inputs for earlier in before.get(x, ())), node]
        if node in matched:
            stretches[node] = stretch
        else:
            before.update(dict.fromkeys(node.outputs, stretch))
    return stretches


class Pair:
    """Two graphs, with their layers matched, and samples for the first."""

    def __init__(self, side: Side, baseline: Side, samples: Sequence[Feed]) -> None:
        self._side, self._baseline, self._samples = side, baseline, samples
        graph, other = side.graph, baseline.graph
        self.nodes = matching_layers(graph, other)
        self._inputs = matching_ports(graph, other, "inputs")
        self._outputs = matching_ports(graph, other, "outputs")
        ports = [(name, graph.inputs[name], other.inputs[theirs]) for name, theirs in self._inputs.items()]
        ports += [
            (name, graph.outputs[name], other.outputs[theirs]) for name, theirs in self._outputs.items()
        ]
        for name, x, y in ports:
            if x.shape != y.shape:
                raise InputError(
                    f"the models cannot be compared: {name!r} is {x.info} in one and {y.info} in the other"
                )
        self._right = {x: y for _, x, y in ports}
        """The baseline's value for each of the graph's that has one."""
        for name in graph.states.keys() & other.states.keys():
            if graph.inputs[name].shape == other.inputs[name].shape:
                self._right[graph.inputs[name]] = other.inputs[name]
        for node, counterpart in self.nodes.items():
            self._right.update(zip(node.outputs, counterpart.outputs, strict=True))

    def compare(self, tolerance: float | None = None, progress: Progress = unwatched) -> Comparison:
        graph, options = self._side.graph, self._side.options
        seen = [x for node in self.nodes for x in node.outputs]
        results = {name: graph.outputs[name] for name in self._outputs}
        after, own = ({node: Difference() for node in self.nodes} for _ in range(2))
        final = {name: Difference() for name in results}
        apart, given = self._taken_apart()
        with (
            self._probe_baseline() as baseline,
            Probe(graph, results.values(), options) as whole,
            Probe(graph, seen or results.values(), options) as chained,
            Probe(apart, seen or results.values(), options) as singly,
        ):
            for number in range(len(self._samples)):
                progress(number, len(self._samples))
                feed, right = self._run_baseline(baseline, number)
                found = whole(feed)
                for name, x in results.items():
                    self._add(final[name], [x], found, right)
                inputs = {
                    name: restored(right[self._right[x]], self._right[x].info, x.info)
                    for name, x in given.items()
                }
                for differences, found in ((after, chained(feed)), (own, singly(inputs))):
                    for node in self.nodes:
                        self._add(differences[node], node.outputs, found, right)
            backends = {row.layer: row.backend for row in chained.network.placement}
        ours = _stretches(graph, set(self.nodes))
        theirs = _stretches(self._baseline.graph, set(self.nodes.values()))
        rows = {
            node: LayerError(
                node.name,
                node.layer.kind,
                backends[node.name],
                error=after[node].error,
                own_error=own[node].error,
                tolerance=tolerance_of(ours[node], theirs[counterpart]) if tolerance is None else tolerance,
                largest_difference=after[node].largest,
                largest_value=after[node].peak,
                not_finite=after[node].not_finite,
            )
            for node, counterpart in self.nodes.items()
        }
        loosest = max(
            (row.tolerance for row in rows.values()), default=FLOAT32 if tolerance is None else tolerance
        )
        outputs = [OutputError(name, x.error, loosest, x.largest, x.not_finite) for name, x in final.items()]
        layers = list(rows.values())
        if first := next((row for row in layers if row.own_error > row.tolerance), None):
            return Comparison(layers, outputs, first, "own")
        if not layers or all(x.error <= loosest for x in outputs):
            return Comparison(layers, outputs, None, None)
        if first := next((row for row in layers if row.error > loosest), None):
            return Comparison(layers, outputs, first, "accumulated")
        at = bisect_left(list(rows)[:-1], True, key=lambda node: self._parted_by(node, loosest))
        return Comparison(layers, outputs, layers[at], "fused")

    def _taken_apart(self) -> tuple[Graph, dict[str, Value]]:
        """A graph in which layers read inputs instead of each other, and what each input stands for."""
        graph, apart = self._side.graph, Graph()
        given = {f"<given {at}>": x for at, x in enumerate(self._right) if x.constant is None}
        new = {x: apart.input(name, x.shape, x.dtype, x.info.quantization) for name, x in given.items()}
        for name, initial in graph.states.items():
            new.setdefault(graph.inputs[name], Value(graph.inputs[name].info, initial))
        apart.nodes = [
            replace(node, inputs=tuple(new.get(x, x) for x in node.inputs)) for node in graph.nodes
        ]
        return apart, given

    def _probe_baseline(self) -> Probe:
        return Probe(self._baseline.graph, self._right.values(), self._baseline.options)

    def _run_baseline(self, baseline: Probe, number: int) -> tuple[Mapping[str, Array], Tensors]:
        ours, theirs = self._side.graph.inputs, self._baseline.graph.inputs
        feed = checked_sample(self._samples, number, self._side.graph)
        converted = {
            other: restored(feed[name], ours[name].info, theirs[other].info)
            for name, other in self._inputs.items()
        }
        return feed, baseline(converted)

    def _add(self, difference: Difference, values: Sequence[Value], found: Tensors, right: Tensors) -> None:
        for x in values:
            difference.add(found[x], x.info, right[self._right[x]], self._right[x].info)

    def _parted_by(self, last: Node, tolerance: float) -> bool:
        """Cuts the model short after that layer, which leaves those before it fused."""
        graph = self._side.graph
        cut = graph.nodes.index(last) + 1
        read = {
            *graph.outputs.values(),
            *(x for node in graph.nodes[cut:] for x in node.inputs),
            *last.outputs,
        }
        live = {
            x: Difference()
            for node in graph.nodes[:cut]
            for x in node.outputs
            if x in read and x in self._right
        }
        with self._probe_baseline() as baseline, Probe(graph, live, self._side.options) as shortened:
            for number in range(len(self._samples)):
                feed, right = self._run_baseline(baseline, number)
                found = shortened(feed)
                for x, difference in live.items():
                    self._add(difference, [x], found, right)
        return any(difference.error > tolerance for difference in live.values())
