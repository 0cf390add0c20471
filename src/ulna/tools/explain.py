"""How a model would run, worked out without compiling it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ulna import backends
from ulna.backends.base import Part
from ulna.core import Shape, TensorInfo, UnsupportedError
from ulna.graph import Node, Value, every_node
from ulna.graph.ports import final_outputs_of, inputs_of
from ulna.optimizer import Plan
from ulna.optimizer.placement import place
from ulna.runtime.planning import at_precision, plan_for
from ulna.runtime.source import Model, opened


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: Shape
    open_axes: tuple[int, ...]
    quantization: str | None

    @classmethod
    def of(cls, info: TensorInfo) -> "Tensor":
        quantization = str(info.quantization) if info.quantization else None
        return cls(info.name, str(info.dtype), info.shape, info.open_axes, quantization)

    def __str__(self) -> str:
        return str(TensorInfo(self.shape, self.dtype, open_axes=self.open_axes))


@dataclass(frozen=True)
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


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Explanation:
    inputs: list[Tensor]
    outputs: list[Tensor]
    states: list[Tensor]
    layers: list[Row]
    parts: list[PartSummary]
    complete: bool
    """If not, the shapes of the remaining layers depend on data."""
    obstacle: str | None
    """Why the model cannot run on these backends."""


def explain(model: Model, **options: Any) -> Explanation:
    """Takes the options of `ulna.load`."""
    source, chosen = opened(model, options)
    graph, candidates = source.typical_graph(chosen), backends.create(chosen)
    try:
        plan, obstacle = plan_for(graph, candidates), None
    except UnsupportedError as error:
        refused = at_precision(graph, chosen)
        plan = Plan(refused, (), tuple(place(x, candidates)[0] for x in every_node(refused)))
        obstacle = str(error)
    arenas = {backend.name for backend in candidates if backend.alignment}
    return Explanation(
        list(map(Tensor.of, inputs_of(graph))),
        list(map(Tensor.of, final_outputs_of(graph))),
        [Tensor.of(graph.inputs[name].info) for name in graph.states],
        _rows(plan),
        [_summary(part, part.backend in arenas) for part in plan.parts],
        graph.remainder is None,
        obstacle,
    )


def _rows(plan: Plan) -> list[Row]:
    rows: dict[Node, Row] = {}
    for id, (node, placed) in enumerate(zip(every_node(plan.graph), plan.placement, strict=True)):
        inputs, outputs = ([Tensor.of(x.info) for x in side] for side in (node.inputs, node.outputs))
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


def _summary(part: Part, has_arena: bool) -> PartSummary:
    def nbytes(values: Iterable[Value]) -> int:
        return sum(x.info.nbytes for x in set(values))

    graph = part.graph
    return PartSummary(
        part.backend,
        len(graph.nodes),
        len(part.workloads),
        part.arena_bytes if has_arena else None,
        nbytes(x for node in graph.nodes for x in node.inputs if x.constant is not None),
        nbytes(graph.inputs.values()),
        nbytes(graph.outputs.values()),
        part.copies_saved,
    )
