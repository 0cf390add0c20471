"""The memory and the work that a plan will take, which are held to the limits before anything is compiled."""

from collections.abc import Iterable, Sequence
from functools import reduce

from ulna.backends.parts import Part
from ulna.core import limits
from ulna.core.sizes import maximum
from ulna.graph import Graph, Node, Value
from ulna.graph.work import work_of
from ulna.optimizer.steps import Plan, Step
from ulna.primitives import Compute, Scan

_CALL = 1 << 20
"""The work of starting a part from Python."""


def check_footprint(plan: Plan) -> None:
    ports = _bytes([*plan.graph.inputs.values(), *plan.graph.outputs.values()])
    held = (
        plan.joined.arena_bytes if plan.joined else sum(part.arena_bytes for part in plan.parts) + _peak(plan)
    )
    # A constant that repeats one value costs nothing in the file, or until a backend lays it out.
    read = {x for part in plan.parts for node in part.graph.nodes for x in node.inputs}
    repeated = _bytes(x for x in read if x.is_repeated)
    limits.check("arena_bytes", ports + held + repeated, "the model's working memory in bytes")
    limits.check("work", work(plan), "the model's work in multiply-adds")


def work(plan: Plan) -> int:
    """With both branches of each If, and one trip of each While."""
    total = 0
    for part in plan.parts:
        each = [work_of(node.layer, node.types()) for node in part.graph.nodes]
        total += _CALL + sum(own.by_definition if part.interpreted else own.compiled for own in each)
        total += sum(_untuned(workload.node) for workload in part.workloads)
    return total


def _untuned(node: Node) -> int:
    """Arithmetic outside the tuned products is slower, most of all where each step waits for the last.

    A scan that may end early is not counted.
    """
    match node.layer:
        case Compute(expression) if expression.find("reduce"):
            return 16 * node.layer.operations(node)
        case Compute() | Scan(until=None):
            return 4 * node.layer.operations(node)
    return 0


def _peak(plan: Plan) -> int:
    """The most that is held at one time outside the arenas and the plan's own inputs and outputs."""
    steps = [(step.graph.inputs.values(), step.graph.outputs.values(), _within(step)) for step in plan.steps]
    return _most_held(plan.graph, steps, {*plan.graph.outputs.values()})


def _within(step: Step) -> int:
    if not isinstance(step, Part):
        return _bytes(step.graph.outputs.values()) + reduce(maximum, map(_peak, step.plans), 0)
    if not step.interpreted:
        return 0
    nodes = [workload.node for workload in step.workloads]
    steps = [(x.inputs, x.outputs, work_of(x.layer, x.types()).temporary_bytes) for x in nodes]
    return _most_held(step.graph, steps, set())


def _most_held(
    graph: Graph, steps: Sequence[tuple[Iterable[Value], Iterable[Value], int]], elsewhere: set[Value]
) -> int:
    """Each step has what it reads, what it writes, and the bytes that it needs while it runs."""
    last_use = {x: at for at, (reads, writes, _) in enumerate(steps) for x in (*reads, *writes)}
    last_use.update(dict.fromkeys(graph.outputs.values(), len(steps)))
    held, most, freed = 0, 0, [0] * (len(steps) + 1)
    for at, (_, writes, temporary) in enumerate(steps):
        for x in set(writes) - elsewhere:
            held += x.info.nbytes
            freed[last_use[x]] += x.info.nbytes
        most = maximum(most, held + temporary)
        held -= freed[at]
    return most


def _bytes(values: Iterable[Value]) -> int:
    return sum(x.info.nbytes for x in values)
