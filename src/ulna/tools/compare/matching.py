"""Finds the layers of two graphs that are meant to give the same values."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from difflib import SequenceMatcher

from ulna.core import InputError
from ulna.graph import Graph, Node, Value
from ulna.layers import Cast, Convert
from ulna.tools.merging import merged


def matching_ports(graph: Graph, baseline: Graph, side: str) -> dict[str, str]:
    """The baseline's name for each of the inputs or outputs: the same one, or else that in the same place."""
    ours, theirs = ([name for name in getattr(x, side) if name not in x.states] for x in (graph, baseline))
    if len(ours) != len(theirs):
        raise InputError(f"the models cannot be compared: one's {side} are {ours}, and the other's {theirs}")
    return dict(zip(ours, ours if set(ours) == set(theirs) else theirs, strict=True))


def matching_layers(graph: Graph, baseline: Graph) -> dict[Node, Node]:
    """In running order. Two copies of a model may differ in their names, and in what they have merged."""
    pairs = _matching_layers(graph, baseline)
    return {ours: theirs for ours, theirs in pairs.items() if _varies(ours.output)}


def _matching_layers(graph: Graph, baseline: Graph) -> dict[Node, Node]:
    if list(map(_named, graph.nodes)) == list(map(_named, baseline.nodes)):
        return dict(zip(graph.nodes, baseline.nodes, strict=True))
    ours, theirs = (
        [node for node in merged(x).nodes if not isinstance(node.layer, Convert | Cast)]
        for x in (graph, baseline)
    )
    by_name = _numbered(theirs, _named)
    pairs = {node: by_name[key] for key, node in _numbered(ours, _named).items() if key in by_name}
    taken = set(pairs.values())
    ours, theirs = [x for x in ours if x not in pairs], [x for x in theirs if x not in taken]
    alignment = SequenceMatcher(None, list(map(_form, ours)), list(map(_form, theirs)), autojunk=False)
    for start, other, size in alignment.get_matching_blocks():
        pairs.update(zip(ours[start : start + size], theirs[other : other + size], strict=True))
    users = graph.users() | baseline.users()
    ends = {_end(a, users[b.output]): _end(b, users[a.output]) for a, b in pairs.items()}
    return {node: ends[node] for node in graph.nodes if node in ends}


def _form(node: Node) -> Hashable:
    return node.layer.kind, *(x.shape for x in node.outputs)


def _named(node: Node) -> Hashable:
    return node.name, _form(node)


def _numbered(nodes: Sequence[Node], key: Callable[[Node], Hashable]) -> dict[Hashable, Node]:
    seen: Counter[Hashable] = Counter()
    numbered: dict[Hashable, Node] = {}
    for node in nodes:
        seen[key(node)] += 1
        numbered[key(node), seen[key(node)]] = node
    return numbered


def _end(group: Node, following: Sequence[Node]) -> Node:
    """The last of the merged layers that the other graph's has done, given the layers that follow that."""
    pending = {node.layer.kind for node in following if sum(map(_varies, node.inputs)) == 1}
    later = (at for at, node in enumerate(group.origins) if at and node.layer.kind in pending)
    return group.origins[next(later, 0) - 1]


def _varies(x: Value) -> bool:
    return not x.is_fixed
