"""Runs a model so that the tensors between its layers can be seen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from ulna.core import Array, InputError
from ulna.core.trips import Trips
from ulna.graph import Graph, Value, every_node, interpret
from ulna.graph.ports import inputs_of
from ulna.options import Options
from ulna.runtime.entropy import no_entropy
from ulna.runtime.feed import Feed, checked_inputs
from ulna.runtime.network import Network
from ulna.runtime.source import Source

Tensors = dict[Value, Array]


def listed(samples: Sequence[Feed] | Iterable[Feed] | Feed) -> Sequence[Feed]:
    """A lone {name: array} or array is one sample."""
    if isinstance(samples, Mapping | np.ndarray):
        return [samples]
    if isinstance(samples, str | bytes) or not isinstance(samples, Iterable):
        raise InputError(f"samples is {samples!r}; it needs to be a list of what Network.run takes")
    return samples if isinstance(samples, Sequence) else list(samples)


def sized_for(feed: Feed, graph: Graph) -> Graph:
    """The graph with the sizes of this feed on its open axes."""
    tensors = checked_inputs(feed, inputs := inputs_of(graph))
    return graph.resized({info.name: tensors[info.name].shape for info in inputs if info.open_axes})


def settled(feed: Feed, graph: Graph) -> Graph:
    """All the layers that this feed meets. Values that decide shapes stay as it makes them, and become outputs too."""
    first = graph = sized_for(feed, graph)
    tensors = checked_inputs(feed, inputs_of(graph)) | graph.states
    values, nodes, outputs = graph.inputs | graph.outputs, list(graph.nodes), graph.outputs
    deciders: dict[str, Value] = {}
    late: dict[str, Value] = {}
    trips = Trips()
    while remainder := graph.remainder:
        if remainder.trip_stages:
            trips.take(0)
        deciders |= {name: values[name] for name in remainder.deciders if name not in first.inputs}
        results = interpret(graph, [tensors[name] for name in graph.inputs])
        tensors |= zip(graph.outputs, results, strict=True)
        graph = remainder.resume({name: tensors[name] for name in remainder.deciders})
        for name, initial in graph.states.items():
            if name not in values:  # A state that only this part of the model has.
                values[name], tensors[name], late[name] = graph.inputs[name], initial, graph.inputs[name]
        earlier = {x: values[name] for name, x in graph.inputs.items()}
        nodes += [replace(node, inputs=tuple(earlier.get(x, x) for x in node.inputs)) for node in graph.nodes]
        values |= (outputs := {name: earlier.get(x, x) for name, x in graph.outputs.items()})
    whole = first.derive(nodes, outputs | deciders)
    whole.inputs, whole.states = whole.inputs | late, graph.states
    whole.remainder = whole.source = None
    return whole


def checked_sample(samples: Sequence[Feed], number: int, graph: Graph) -> dict[str, Array]:
    feed = samples[number]
    try:
        return checked_inputs(feed, [info.named(info.name) for info in inputs_of(graph)])
    except InputError as error:
        raise InputError(f"sample {number + 1}: {error}") from None


def network_of(graph: Graph, options: Options) -> Network:
    """For a graph that already has its shapes and its precision: keeping every layer leaves its types as they are."""
    graph = graph.derive(graph.nodes)
    kept = tuple(node.name for node in every_node(graph)) if options.precision == "float16" else ()
    options = replace(options, shapes={}, signature=None, outputs=None, keep_float32=kept)
    return Network(Source(graph, options), options, no_entropy)


class Probe:
    """A graph compiled with some of its values as outputs. Layers do not fuse across those."""

    def __init__(self, graph: Graph, values: Iterable[Value], options: Options) -> None:
        self._values = {f"<probe {at}>": x for at, x in enumerate(dict.fromkeys(values))}
        states = {name: graph.outputs[name] for name in graph.states}
        self.network = network_of(graph.derive(graph.nodes, self._values | states), options)

    def __call__(self, feed: Feed) -> Tensors:
        return {self._values[name]: array for name, array in self.network.run(feed).items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.network.close()
