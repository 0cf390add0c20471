"""A graph's inputs and outputs, as a caller sees them and as a backend does."""

from ulna.core import TensorInfo
from ulna.graph.graph import Graph
from ulna.graph.values import Value

Ports = tuple[tuple[Value, ...], tuple[Value, ...]]


_STAGE = "<stage "


def handover_name(stage: int, number: int | str) -> str:
    """For a tensor that a graph hands on to its remainder."""
    return f"{_STAGE}{stage}, tensor {number}>"


def handed_on(graph: Graph) -> set[Value]:
    """The inputs that the graphs before it computed."""
    return {x for name, x in graph.inputs.items() if name.startswith(_STAGE)}


def ports_of(graph: Graph) -> Ports:
    """All its inputs and all its outputs, with the states."""
    return tuple(graph.inputs.values()), tuple(graph.outputs.values())


def inputs_of(graph: Graph) -> tuple[TensorInfo, ...]:
    """Those that a caller gives, which leaves out the states."""
    return tuple(
        x.info.named(name, x.info.open_axes) for name, x in graph.inputs.items() if name not in graph.states
    )


def outputs_of(graph: Graph) -> tuple[TensorInfo, ...]:
    """Those that it gives a caller, or else its remainder."""
    return tuple(
        TensorInfo(x.shape, x.dtype, x.info.quantization, name, axes, axes.values())
        for name, x in graph.outputs.items()
        if name not in graph.states
        for axes in [graph.open_output_axes.get(name, {})]
    )


def final_outputs_of(graph: Graph) -> tuple[TensorInfo, ...]:
    """Those of the whole model, even where the graph is only its start."""
    return graph.remainder.outputs if graph.remainder else outputs_of(graph)
