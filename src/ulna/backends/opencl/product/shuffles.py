"""A shuffle of channels, as in ShuffleNet, done by the convolution before it.

If the channels are first concatenated, the convolution that gives the last part does that too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ulna.backends.opencl.target import ALIGNMENT
from ulna.core.sizes import hint, is_open
from ulna.graph import Graph, Node, Value, origins_of
from ulna.layers import Concat, Reshape, Transpose
from ulna.primitives import Convolve, Depthwise, Expression, View, axes_of, load
from ulna.primitives.expression import deal, zip_of
from ulna.rewrites.fusion import is_too_large

_MOST_DEALT = 2048
"""Elements for each compute unit. They are stored one by one, so for more, a pass of its own is quicker."""


class _Shuffle(NamedTuple):
    steps: Sequence[Node]
    """The views that deal out the parts' channels in turn. The last is the reshape that would take a copy."""
    parts: int


def fuse_shuffles(graph: Graph, units: int) -> Graph:
    """No later rewrite may move work into or out of the epilogues, since this changes what their last axis means."""
    users, outputs = graph.users(), set(graph.outputs.values())
    readers = {x: own[0] for x, own in users.items() if len(own) == 1 and x not in outputs}
    hosts = {
        node.output: node
        for node in graph.nodes
        if isinstance(node.layer, Convolve) and node.output in readers
    }
    replaced: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        is_host = node.outputs[0] in hosts
        if (is_host or _joins_equal_parts(node)) and (shuffle := _shuffle(node.output, readers)):
            fused = _dealt(node, shuffle, units) if is_host else _zipped(node, shuffle, hosts)
            if fused and not is_too_large(fused):
                merge = shuffle.steps[-1]
                replaced[merge] = [fused, replace(merge, inputs=fused.outputs)]
    return graph.derive([own for node in graph.nodes for own in replaced.get(node, [node])])


def _can_zip(node: Node) -> bool:
    return isinstance(layer := node.layer, Convolve) and (layer.groups == 1 or isinstance(layer, Depthwise))


def _joins_equal_parts(node: Node) -> bool:
    """Along the last axis, and so few that one access stores an element of each."""
    return (
        isinstance(node.layer, Concat)
        and not node.layer.origins
        and not node.output.info.is_empty
        and 1 < len(node.inputs) <= ALIGNMENT // node.output.dtype.itemsize
        and all(
            x.shape == node.inputs[0].shape and x.shape[:-1] == node.output.shape[:-1] for x in node.inputs
        )
    )


def _shuffle(x: Value, readers: Mapping[Value, Node]) -> _Shuffle | None:
    (*rows, channels), view, steps = x.shape, View.unplaced(x.shape), []
    while (node := readers.get(x)) and isinstance(node.layer, Reshape | Transpose):
        steps.append(node)
        if (following := view.through(node.layer, node.output.shape)) is None:
            parts = view.runs()[-1][0]
            if is_open(parts, channels) or x.info.is_empty or channels % parts:
                return None
            apart = View.dense(view.buffer, (*rows, parts, channels // parts))
            dealt = apart.transposed((*range(len(rows)), len(rows) + 1, len(rows)))
            return _Shuffle(steps, parts) if view.runs() == dealt.runs() else None
        x, view = node.output, following
    return None


def _dealt(host: Node, shuffle: _Shuffle, units: int) -> Node | None:
    if hint(host.output.info.size) > _MOST_DEALT * units:
        return None
    assert isinstance(host.layer, Convolve)
    return _with_epilogue(host, deal(host.layer.expression, shuffle.parts), host.output, shuffle.steps)


def _zipped(concat: Node, shuffle: _Shuffle, hosts: Mapping[Value, Node]) -> Node | None:
    inputs, at = concat.inputs, axes_of(concat.output.shape)
    host = next(
        (hosts[x] for x in reversed(inputs) if x in hosts and _can_zip(hosts[x]) and inputs.count(x) == 1),
        None,
    )
    if host is None or shuffle.parts != len(inputs):
        return None
    assert isinstance(host.layer, Convolve)
    own = host.layer.expression.at(host.output.shape, at)
    parts = [own if x is host.output else load(x, at) for x in inputs]
    return _with_epilogue(host, zip_of(parts), concat.output, [concat, *shuffle.steps])


def _with_epilogue(host: Node, epilogue: Expression, like: Value, absorbed: Sequence[Node]) -> Node:
    assert isinstance(host.layer, Convolve)
    return replace(host.layer, expression=epilogue).node(
        host.inputs[: host.layer.operands], Value(like.info), host.name, origins_of(host, *absorbed)
    )
