"""From a graph to the steps that run it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from ulna.backends.base import Backend
from ulna.backends.parts import Part, Recipe, Workload
from ulna.core import DeviceError, Error, Refusal, UnsupportedError
from ulna.core.errors import BeyondDevice
from ulna.core.placement import Placement
from ulna.graph import Graph, Node, Value, every_node, excerpt
from ulna.graph.ports import ports_of
from ulna.layers import Debug
from ulna.optimizer.joining import join
from ulna.optimizer.memory import plan_arena
from ulna.optimizer.placement import is_control, lower, placements
from ulna.optimizer.steps import Control, Plan, Step
from ulna.optimizer.views import lay_out
from ulna.store import events


def make_plan(graph: Graph, backends: Sequence[Backend]) -> Plan:
    """Each layer goes to the first backend that takes it."""
    graph = graph.derive(graph.nodes)
    if plan := _plan_on_one(graph, backends[0]):
        return _with_joined(plan, backends[0])
    answers = placements(graph, backends)
    if refused := [(row, refusals) for row, refusals in answers.values() if not row.backend]:
        raise _cannot_run(refused)
    rows = {node: row for node, (row, _) in answers.items()}
    return _with_joined(_plan(graph, rows, {backend.name: backend for backend in backends}), backends[0])


def _with_joined(plan: Plan, backend: Backend) -> Plan:
    is_plain = isinstance(plan.only_step, Part) and not plan.graph.ends_trip
    if is_plain or not (backend.takes_flow and backend.alignment):
        return plan
    nodes = list(every_node(plan.graph))
    graphs = [plan.graph, *(inner for node in nodes for inner in node.layer.subgraphs)]
    if (
        any(row.backend != backend.name for row in plan.placement)
        or any(isinstance(node.layer, Debug) for node in nodes)
        or any(x.dtype.kind not in "biuf" for graph in graphs for side in ports_of(graph) for x in side)
    ):
        return plan
    return replace(plan, joined=join(plan, backend.name, backend.alignment))


def _cannot_run(refused: Sequence[tuple[Placement, list[Refusal]]]) -> Error:
    def sentence(row: Placement) -> str:
        answers = "; ".join(f"{name} refuses ({why})" for name, why in row.refusals.items())
        return f"layer {row.layer!r} ({row.kind}): {answers}"

    every = [why for _, refusals in refused for why in refusals]
    codes = {why.code for why in every}
    if codes == {"driver"}:
        return DeviceError(every[0].reason)
    return (BeyondDevice if "limit" in codes else UnsupportedError).listing(
        (sentence(row) for row, _ in refused), "Adding 'reference' to the backends lets it run them, slowly."
    )


def _plan_on_one(graph: Graph, backend: Backend) -> Plan | None:
    """The usual case needs no question about each layer by itself, which would lower it a second time."""
    if backend.alignment is None or any(map(is_control, graph.nodes)):
        return None
    rows = {node: Placement(node.name, node.layer.kind, backend.name, {}) for node in graph.nodes}
    try:
        return _plan(graph, rows, {backend.name: backend})
    except UnsupportedError:
        return None


def _plan(graph: Graph, rows: dict[Node, Placement], backends: dict[str, Backend]) -> Plan:
    runs = [
        list(run)
        for _, run in groupby(graph.nodes, lambda node: node if is_control(node) else rows[node].backend)
    ]
    last_read: dict[Value, int] = {x: at for at, run in enumerate(runs) for node in run for x in node.inputs}
    given, wanted = ports_of(graph)
    last_read.update(dict.fromkeys(wanted, len(runs)))
    first = next(iter(backends.values()))
    # Kernels can also pass on an input or a constant, so that nothing need stand between a lone part and the caller.
    passes_on = first.alignment and wanted and all(x.dtype.kind in "biuf" for x in given + wanted)
    if passes_on and all(rows[node].backend == first.name and not is_control(node) for node in graph.nodes):
        whole = _part(excerpt(graph.nodes, wanted, given), first)
        return Plan(graph, (whole,), tuple(map(rows.__getitem__, graph.nodes)))
    steps: list[Step] = []
    for at, run in enumerate(runs):
        if is_control(run[0]):
            plans = tuple(_plan(own, rows, backends) for own in run[0].layer.subgraphs)
            steps.append(Control(excerpt(run, run[0].outputs, run[0].inputs), plans))
            continue
        outputs = [x for node in run for x in node.outputs if last_read.get(x, at) > at]
        part = excerpt(run, outputs)
        if len(runs) == 1 and {*part.inputs.values(), *outputs} >= {*given, *wanted}:
            part = excerpt(run, wanted, given)
        steps.append(_part(part, backends[rows[run[0]].backend]))
    return Plan(graph, tuple(steps), tuple(rows[node] for node in every_node(graph)))


def _part(graph: Graph, backend: Backend) -> Part:
    def recipe(node: Node) -> Recipe:
        with events.span("construct", node):
            answer = backend.select(node)
        if isinstance(answer, Refusal):
            raise answer
        return answer

    try:
        lowered = lower(graph, backend)
        if backend.alignment is None:
            workloads = tuple(Workload(node, recipe(node)) for node in lowered.nodes)
            return Part(backend.name, graph, workloads, interpreted=backend.interprets)
        layout = lay_out(lowered)
        workloads = tuple(
            Workload(node, recipe(node), layout.views_of(node.inputs), layout.views_of(node.outputs))
            for node in layout.nodes
        )
    except Refusal as refused:
        raise UnsupportedError(
            f"{backend.name} takes these layers singly, but not together ({refused})"
        ) from None
    part = Part(backend.name, graph, workloads, copies_saved=layout.copies_saved)
    return replace(part, arena_bytes=plan_arena(workloads, backend.alignment, backend.repeated(part)))
