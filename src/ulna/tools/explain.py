"""How a model would run, worked out without compiling it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ulna import backends
from ulna.backends.base import Backend
from ulna.backends.parts import Part
from ulna.core import ModelError, Shape, TensorInfo, UnsupportedError, frozen
from ulna.core.sizes import Assumptions, is_open, value_of
from ulna.graph import Node, Value, every_node
from ulna.graph.ports import final_outputs_of
from ulna.optimizer import Plan
from ulna.optimizer.placement import placements
from ulna.runtime.keys import axes_of_run
from ulna.runtime.planning import at_precision
from ulna.runtime.source import Model, Source, opened_for_study
from ulna.runtime.stages import FirstStage
from ulna.runtime.tracing import Trace
from ulna.tools.guards import guards_in_words
from ulna.tools.shapes import AxisSizes, names_of_symbols, with_suitable_shapes


@frozen
class Tensor:
    name: str
    dtype: str
    shape: Shape
    open_axes: tuple[int, ...]
    quantization: str | None
    axis_names: tuple[str | None, ...]
    """For each open axis, the file's name for it or its formula."""
    any_rank: bool

    @classmethod
    def of(cls, info: TensorInfo, sizes: Sequence[int] = ()) -> "Tensor":
        """`sizes` has the values of the symbols in its shape."""
        names = dict(zip(info.open_axes, info.axis_names, strict=True))
        names |= {axis: str(size) for axis, size in enumerate(info.shape) if is_open(size)}
        shape, axes = tuple(value_of(size, sizes) for size in info.shape), tuple(sorted(names))
        quantization = str(info.quantization) if info.quantization else None
        return cls(
            info.name, str(info.dtype), shape, axes, quantization, tuple(map(names.get, axes)), info.any_rank
        )

    def __str__(self) -> str:
        return str(
            TensorInfo(self.shape, self.dtype, None, "", self.open_axes, self.axis_names, self.any_rank)
        )


@frozen
class Row:
    """A layer. With no backend it cannot run, and with no kernel it costs nothing."""

    id: int
    layer: str
    kind: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    backend: str | None
    refusals: dict[str, str]
    kernels: tuple[str, ...] = ()
    fused_with: tuple[int, ...] = ()
    """The ids of the other layers that its kernels do."""


@frozen
class PartSummary:
    """Consecutive layers on one backend. Its inputs and outputs pass through the host's memory."""

    backend: str
    layers: int
    workloads: int
    arena_bytes: int | None
    weight_bytes: int
    input_bytes: int
    output_bytes: int
    copies_saved: int
    """Parts of a Concat or a Splitter, and slices, that lie within their parent."""


@frozen
class Explanation:
    """Where axes are open, it is of the variant that serves `sizes`, and counts bytes at those."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    states: list[Tensor]
    layers: list[Row]
    parts: list[PartSummary]
    complete: bool
    """If not, the shapes of the remaining layers depend on data."""
    obstacle: str | None
    """Why the model cannot run on these backends."""
    metadata: dict[str, str]
    signatures: list[str]
    sizes: dict[str, int]
    guards: list[str]
    """What must hold of other sizes for the same variant to serve them."""
    fixed: dict[str, str]
    """The open axes for which each size is compiled anew, with the reasons."""


def explain(model: Model, sizes: AxisSizes | None = None, **options: Any) -> Explanation:
    """Takes the options of `ulna.load`. Open axes that are not in `sizes` get typical ones."""
    source, chosen = opened_for_study(model, options | {"cache": False})
    inputs, candidates = source.inputs(chosen.shapes), backends.create(chosen)
    resizable = [info for info in inputs if info.open_axes]
    arenas = {backend.name for backend in candidates if backend.alignment}

    def explained(shapes: Mapping[str, Shape]) -> Explanation:
        key, values = axes_of_run(resizable, list(shapes.values()))
        stage = FirstStage(source, chosen.shapes, resizable, key)
        trace, obstacle = Trace(stage, values, candidates), None
        try:
            plan = trace.plan()
            outputs = trace.outputs(values)
        except UnsupportedError as error:
            plan, obstacle = _refused(source, {**chosen.shapes, **shapes}, candidates), str(error)
            outputs = final_outputs_of(plan.graph)
        graph, assumptions = plan.graph, Assumptions(values) if obstacle else trace.assumptions
        names = dict(zip(stage.symbols, names_of_symbols(resizable, shapes), strict=False))
        parts = [plan.joined] if plan.joined else plan.parts
        if not graph.remainder:
            chosen.require_kept_layers(row.layer for row in plan.placement)
        return Explanation(
            list(map(Tensor.of, inputs)),
            list(map(Tensor.of, outputs)),
            [Tensor.of(graph.inputs[name].info, values) for name in graph.states],
            _rows(plan, values),
            [_summary(part, part.backend in arenas, values) for part in parts if part.graph.outputs],
            graph.remainder is None,
            obstacle,
            _metadata(source),
            list(source.description.signatures),
            {name: values[symbol.number] for symbol, name in names.items()},
            guards_in_words(assumptions, names),
            {names[symbol]: reason for symbol, reason in assumptions.fixed.items()},
        )

    return with_suitable_shapes(explained, source, chosen.shapes, inputs, sizes)


def _refused(source: Source, shapes: Mapping[str, Sequence[int]], candidates: Sequence[Backend]) -> Plan:
    """It has no steps, only each backend's answer for each layer."""
    graph = at_precision(source.graph(shapes), candidates[0].options)
    return Plan(graph, (), tuple(row for row, _ in placements(graph, candidates).values()))


def _metadata(source: Source) -> dict[str, str]:
    with suppress(ModelError):  # Damage there does not keep the model from running.
        found = {**source.description.provenance, **source.description.metadata}
        return {key: f"{len(x):,} bytes" if isinstance(x, bytes) else str(x) for key, x in found.items() if x}
    return {}


def _rows(plan: Plan, sizes: Sequence[int]) -> list[Row]:
    rows: dict[Node, Row] = {}
    for id, (node, placed) in enumerate(zip(every_node(plan.graph), plan.placement, strict=True)):
        inputs, outputs = ([Tensor.of(x.info, sizes) for x in side] for side in (node.inputs, node.outputs))
        rows[node] = Row(
            id, placed.layer, placed.kind, inputs, outputs, placed.backend or None, placed.refusals
        )
    for kernel, origins in _kernels(plan):
        ids = {rows[node].id for node in origins if node in rows}
        for node in rows.keys() & origins:
            row = rows[node]
            fused = tuple(sorted({*row.fused_with, *ids} - {row.id}))
            rows[node] = replace(row, kernels=(*row.kernels, kernel), fused_with=fused)
    return list(rows.values())


def _kernels(plan: Plan) -> Iterator[tuple[str, tuple[Node, ...]]]:
    for part in plan.parts:
        for workload in part.workloads:
            yield workload.recipe.kernel, workload.node.origins or (workload.node,)


def _summary(part: Part, has_arena: bool, sizes: Sequence[int]) -> PartSummary:
    def nbytes(values: Iterable[Value]) -> int:
        return sum(value_of(x.info.nbytes, sizes) for x in set(values))

    graph = part.graph
    return PartSummary(
        part.backend,
        len(graph.nodes),
        len(part.workloads),
        value_of(part.arena_bytes, sizes) if has_arena else None,
        nbytes(x for node in graph.nodes for x in node.inputs if x.constant is not None),
        nbytes(graph.inputs.values()),
        nbytes(graph.outputs.values()),
        part.copies_saved,
    )
