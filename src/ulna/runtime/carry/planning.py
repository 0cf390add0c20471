"""Finds the axes that grow, and makes a graph and its plan store them first and grow them in place."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ulna.backends.parts import Part
from ulna.core import Error, InputError, Shape, Shapes, TensorInfo
from ulna.core.sizes import Assumptions, Fixing, is_open, simplified
from ulna.graph import Graph, Node, Value
from ulna.graph.ports import final_outputs_of, outputs_of
from ulna.layers import Transpose
from ulna.layers.movement import inverse
from ulna.optimizer import Plan
from ulna.optimizer.in_place import with_growth_in_place, with_journal
from ulna.runtime.carry.journal import JOURNAL
from ulna.runtime.carry.pairs import Carried, Extent, matching, require_fit
from ulna.runtime.source import Source
from ulna.runtime.stages import FirstStage


def find_carried(
    source: Source, shapes: Shapes, inputs: Sequence[TensorInfo], carry: Mapping[str, str]
) -> tuple[Carried, ...]:
    """Checks the option against the model."""
    taken = {x.name: x for x in inputs}
    pairs = matching(carry, list(taken))
    given, input_sizes, output_sizes = _ports(source, shapes, inputs)
    for output, count in Counter(pairs.values()).items():
        if output not in given:
            raise InputError(
                f"carry names {output!r}, which is no output; the model's outputs are {list(given)}"
            )
        if count > 1:
            raise InputError(f"carry gives the output {output!r} to {count} inputs; it can go to only one")
    fed = [(x, axis) for x in inputs if x.name not in pairs and not x.any_rank for axis in x.open_axes]
    by_size = {input_sizes[x.name][axis]: (x.name, axis) for x, axis in fed[::-1] if x.name in input_sizes}
    by_name = {name: (x.name, axis) for x, axis in fed[::-1] if (name := _name_of(x, axis))}
    batch = next(((x.name, axis) for x, axis in fed if axis == 0), 1)

    def start(before: TensorInfo, after: TensorInfo, axis: int) -> Extent | None:
        """None for an axis that grows. What the layers imply comes first, and then what the names do."""
        if axis not in before.open_axes:
            return before.shape[axis]
        size = input_sizes[before.name][axis] if input_sizes else None
        if size is not None and (not is_open(size) or size in by_size):
            return by_size[size] if is_open(size) else size
        if not after.any_rank and axis not in after.open_axes:
            return after.shape[axis]
        name, later_name = _name_of(before, axis), _name_of(after, axis)
        if name and name == later_name and name in by_name:
            return by_name[name]
        grows = (
            output_sizes[after.name][axis] != size
            if output_sizes
            else name and later_name and name != later_name
        )
        return None if grows else by_name.get(name or "", batch)

    def carried(before: TensorInfo, after: TensorInfo) -> Carried:
        if before.any_rank or before.dtype.kind in "OUS":
            advice = "give its shape with shapes= or --shape" if before.any_rank else "only numbers can be"
            raise InputError(f"the input {before.name!r} is {before}, and cannot be carried; {advice}")
        require_fit(before, after)
        extents = [start(before, after, axis) for axis in range(before.rank)]
        growing_axis = extents.index(None) if None in extents else None
        return Carried(before.name, after.name, tuple(x or 0 for x in extents), growing_axis)

    return tuple(carried(taken[name], given[output]) for name, output in pairs.items())


def _name_of(info: TensorInfo, axis: int) -> str | None:
    return dict(zip(info.open_axes, info.axis_names, strict=True)).get(axis)


def _ports(
    source: Source, shapes: Shapes, inputs: Sequence[TensorInfo]
) -> tuple[dict[str, TensorInfo], dict[str, Shape], dict[str, Shape]]:
    """The outputs; and as far as an import with open sizes can tell, the formulas of the inputs and of the outputs."""
    from ulna.runtime.tracing import with_sizes

    stage = FirstStage(source, shapes, [x for x in inputs if x.open_axes])
    with Assumptions(None).in_force(), suppress(Fixing, Error):
        graph = stage.graph()
        outputs = final_outputs_of(graph)
        return (
            {x.name: with_sizes(x, lambda size: 1) for x in outputs},
            {name: tuple(map(simplified, x.shape)) for name, x in graph.inputs.items()},
            {} if graph.remainder else {x.name: x.shape for x in outputs},
        )
    return {x.name: x for x in final_outputs_of(source.graph(shapes))}, {}, {}


def with_growing_axes_first(graph: Graph, carried: Sequence[Carried]) -> Graph:
    """For any stage. Kernels read and write through the transposes, so they cost nothing."""
    graph = graph.derive(graph.nodes)
    for own in (x for x in carried if x.growing_axis):
        if (x := graph.inputs.get(own.input)) is not None:
            graph.inputs[own.input] = stored = Value(Transpose(own.order).infer(x.info))
            graph.nodes.insert(0, Node(Transpose(inverse(own.order)), (stored,), (x,), own.input))
        if not graph.remainder:
            graph.outputs[own.output] = graph.add(
                Transpose(own.order), graph.outputs[own.output], name=own.output
            )
    return graph


def growing_in_place(plan: Plan, carried: Sequence[Carried]) -> tuple[Plan, frozenset[str]]:
    """Also gives the outputs whose memory must start with their input's values, since nothing copies those."""
    part, inputs, outputs = plan.only_step, list(plan.graph.inputs), list(plan.graph.outputs)
    if not isinstance(part, Part) or plan.graph.remainder:
        return plan, frozenset()
    pairs = {
        (inputs.index(x.input), outputs.index(x.output))
        for x in carried
        if x.growing_axis is not None and x.input in inputs
    }
    part, shared = with_growth_in_place(part, pairs)
    old = {at: plan.graph.inputs[inputs[source]] for source, at in pairs if at in shared}
    position = len(outputs_of(plan.graph))
    part, journal = with_journal(part, old, position)
    graph = plan.graph
    if journal:
        graph = _with_output(graph, journal, position)
        part = replace(part, graph=_with_output(part.graph, journal, position))
    return replace(plan, graph=graph, steps=(part,)), frozenset(outputs[at] for at in shared)


def _with_output(graph: Graph, journal: Value, position: int) -> Graph:
    outputs = list(graph.outputs.items())
    return graph.derive(graph.nodes, dict([*outputs[:position], (JOURNAL, journal), *outputs[position:]]))
