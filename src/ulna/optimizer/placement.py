"""Asks backends about layers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ulna.backends.base import Backend
from ulna.core import Refusal, frozen
from ulna.core.placement import Placement
from ulna.core.sizes import Fixing, current_assumptions
from ulna.graph import Graph, Node, every_node, excerpt
from ulna.graph.sizes import sizes_in
from ulna.layers import Debug, If, While
from ulna.optimizer.views import FREE


@frozen
class Verdict:
    """Whether a backend takes a layer. If not, `code` is the kind of obstacle and `reason` a sentence."""

    layer: str
    kind: str
    supported: bool
    code: str = ""
    reason: str = ""


def verdicts(graph: Graph, backend: Backend) -> Iterator[Verdict]:
    """For each layer, and after a layer that holds graphs, for each of theirs."""
    for node in every_node(graph):
        why = refusal(node, backend)
        yield Verdict(node.name, node.layer.kind, why is None, *((why.code, why.reason) if why else ()))


def is_control(node: Node) -> bool:
    """Whether the plan itself does the layer between its parts, so that it needs no kernel on any backend."""
    return isinstance(node.layer, If | While | Debug)


def placements(graph: Graph, backends: Sequence[Backend]) -> dict[Node, tuple[Placement, list[Refusal]]]:
    """A deferred layer goes with the layer that reads it, which may then need no more than its constants."""
    nodes = list(every_node(graph))
    readers = {x: node for node in nodes if not is_control(node) for x in node.inputs if x.deferred}
    leaders = {node: next((readers[x] for x in node.outputs if x in readers), node) for node in nodes}
    answers = {node: _place(node, backends) for node in dict.fromkeys(leaders.values())}
    return {
        node: (replace(row, layer=node.name, kind=node.layer.kind), refusals)
        for node, leader in leaders.items()
        for row, refusals in [answers[leader]]
    }


def _place(node: Node, backends: Sequence[Backend]) -> tuple[Placement, list[Refusal]]:
    """On the first backend that takes it, after those refusals. If none does, the backend's name is empty."""
    refusals: dict[str, Refusal] = {}
    for backend in backends:
        if (why := refusal(node, backend)) is None:
            break
        refusals[backend.name] = why
    taker = next((backend.name for backend in backends if backend.name not in refusals), "")
    reasons = {name: str(why) for name, why in refusals.items()}
    return Placement(node.name, node.layer.kind, taker, reasons), list(refusals.values())


def lower(graph: Graph, backend: Backend) -> Graph:
    """A backend that takes no open sizes starts the compile over with them fixed."""
    if not backend.takes_open_sizes:
        for node in graph.nodes:
            sizes = [
                *sizes_in(node.layer),
                *(n for x in node.inputs + node.outputs for n in sizes_in(x.shape)),
            ]
            if sizes:
                current_assumptions().specialize(
                    sizes, f"{node} meets {backend.name}, which takes no open sizes"
                )
                raise Fixing
    return backend.lower(graph)


def refusal(node: Node, backend: Backend) -> Refusal | None:
    """A backend takes a layer if it takes all that the layer lowers to, with any deferred ones that it reads."""
    if is_control(node):
        return None
    deferred = [Node(*x.deferred, (x,), node.name) for x in dict.fromkeys(node.inputs) if x.deferred]
    try:
        lowered = lower(excerpt([*deferred, node], node.outputs), backend)
    except Refusal as refused:
        return refused.with_traceback(None)
    kernels = (own for own in lowered.nodes if backend.alignment is None or not isinstance(own.layer, FREE))
    return next((answer for answer in map(backend.select, kernels) if isinstance(answer, Refusal)), None)
