"""Gathers reductions, and the elementwise work round them, into `Rows`. It needs no name for what they compute."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from heapq import heappop, heappush

from ulna.core.sizes import hints, is_open
from ulna.graph import Graph, Node, Value, origins_of
from ulna.loops import I32, INDEX
from ulna.primitives import Axis, Compute, Expression, Rows, axes_of
from ulna.primitives.expression import axis, identity, total
from ulna.rewrites.fusion import is_too_large

Along = tuple[Axis, ...]

_MOST_MEMBERS = 16


def join_rows(graph: Graph, wanted: Callable[[Node], bool]) -> Graph:
    """Takes a fused graph. `wanted` says which of the new nodes the backend prefers to those that they replace."""
    readers, outputs = graph.users(), set(graph.outputs.values())
    writers = {node.output: at for at, node in enumerate(graph.nodes) if type(node.layer) is Compute}
    inner = {x: at for x, at in writers.items() if x not in outputs}
    replaced: dict[Node, Node | None] = {}
    for root in (graph.nodes[at] for at in reversed(writers.values())):
        if root in replaced:
            continue
        members, along = _members(root, graph.nodes, inner, readers)
        if not along:
            members, along = [root], _further_axes(root)
        if along and not is_too_large(joined := _joined(members, along)) and wanted(joined):
            replaced |= {**dict.fromkeys(members), root: joined}
    return graph.derive([own for node in graph.nodes if (own := replaced.get(node, node))])


def _expression(node: Node) -> Expression:
    assert isinstance(node.layer, Compute)
    return node.layer.expression


def _members(
    root: Node, nodes: Sequence[Node], writers: Mapping[Value, int], readers: Mapping[Value, list[Node]]
) -> tuple[list[Node], Along]:
    """The root and the nodes that only serve it, the latest first, and the root's axes that they reduce along."""
    domain = axes_of(root.output.shape)
    members, pending, node = list[Node](), list[int](), root
    along: Along = ()
    while True:
        found = {_missing_axes(part, domain) for part in _reductions(_expression(node))} | ({along} - {()})
        if (
            len(found) <= 1
            and () not in found
            and (node is root or _is_local(node, members, readers, domain))
        ):
            members.append(node)
            along = found.pop() if found else ()
            for at in {writers[x] for x in node.inputs if x in writers} - {-at for at in pending}:
                heappush(pending, -at)
        if not pending or len(members) == _MOST_MEMBERS:
            return members, along
        node = nodes[-heappop(pending)]


def _is_local(
    node: Node, members: Sequence[Node], readers: Mapping[Value, list[Node]], domain: Sequence[Axis]
) -> bool:
    """Whether only the members read its output, and each element only where it is, or along its row."""
    place = axes_of(node.output.shape)
    if len(place) != len(domain) or any(
        own.extent != 1 and own is not other for own, other in zip(place, domain, strict=True)
    ):
        return False
    return all(
        reader in members
        and all(
            load.args == place
            for load in _as_totals(_expression(reader), lambda part: _missing_axes(part, domain)).find("load")
            if load.data is node.output
        )
        for reader in readers[node.output]
    )


def _reductions(expression: Expression) -> Iterator[Expression]:
    """The expression's outermost reductions."""
    every = expression.find("reduce")
    nested = {inner for part in every for inner in part.args[1].find("reduce")}
    return (part for part in every if part not in nested and part.type != INDEX)


def _nest(part: Expression) -> tuple[Along, Expression]:
    """The axes of a reduction over several, and its term."""
    axes, function = [], part.data
    while part.op == "reduce" and part.data == function:
        axes.append(part.args[0])
        part = part.args[1]
    return tuple(axes), part


def _extents(axes: Sequence[Axis]) -> list[int]:
    return [own.extent for own in axes]


def _missing_axes(part: Expression, domain: Sequence[Axis]) -> Along:
    """The axes that a reduction does not vary along, if they can stand for those that it reduces."""
    missing = tuple(own for own in domain if own.op == "axis" and own not in part.axes)
    return missing if _extents(missing) == _extents(_nest(part)[0]) else ()


def _further_axes(node: Node) -> Along:
    """For the longest reduction of a node that has one result for each row."""
    nests = (_extents(_nest(part)[0]) for part in _reductions(_expression(node)))
    return tuple(
        axis(("row", at), extent)
        for at, extent in enumerate(max(nests, key=lambda x: math.prod(hints(x)), default=[]))
    )


def _as_totals(expression: Expression, along_of: Callable[[Expression], Along]) -> Expression:
    totals = {}
    for part in _reductions(expression):
        (axes, term), along = _nest(part), along_of(part)
        if _extents(axes) == _extents(along):
            totals[part] = _total(part.data, term.substitute(dict(zip(axes, along, strict=True))), along)
    return expression.rewrite(totals.get) if totals else expression


def _total(function: str, term: Expression, along: Along) -> Expression:
    """A narrow one is taken in 32 bits. The extreme of an empty row must still be that of the narrow type."""
    if term.type.bits >= 32:
        return total(function, term)
    wide = total(function, term.cast(I32))
    if function in ("max", "min") and is_open(*_extents(along)):
        start = identity(function, term.type)
        wide = wide.maximum(start) if function == "max" else wide.minimum(start)
    return wide.cast(term.type)


def _joined(members: Sequence[Node], along: Along) -> Node:
    definitions: dict[Value, Expression] = {}
    for node in reversed(members):
        own = _as_totals(_expression(node), lambda part: along)
        definitions[node.output] = own.rewrite(
            lambda part: definitions.get(part.data) if part.op == "load" else None
        )
    root = members[0]
    origins = origins_of(*reversed(members))
    return Rows(definitions[root.output], along).node([], root.output, root.name, origins)
