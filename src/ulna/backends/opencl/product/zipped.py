"""A concatenation and a shuffle of its channels, as in ShuffleNet, done by the convolution that gives the last part."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ulna.backends.opencl.target import ALIGNMENT
from ulna.graph import Graph, Node, Value, origins_of
from ulna.layers import Concat, Reshape, Transpose
from ulna.primitives import Convolve, Depthwise, View, axes_of, load
from ulna.primitives.expression import zip_of
from ulna.rewrites.fusion import is_too_large


def zip_channels(graph: Graph) -> Graph:
    """No later rewrite may move work into or out of the epilogues, since this changes what their last axis means."""
    users, outputs = graph.users(), set(graph.outputs.values())
    readers = {x: own[0] for x, own in users.items() if len(own) == 1 and x not in outputs}
    hosts = {node.output: node for node in graph.nodes if _can_zip(node) and node.output in readers}
    replaced: dict[Node, list[Node]] = {}
    for concat in filter(_joins_equal_parts, graph.nodes):
        host = next(
            (hosts[x] for x in reversed(concat.inputs) if x in hosts and concat.inputs.count(x) == 1), None
        )
        if (
            host
            and (steps := _shuffle(concat, readers))
            and not is_too_large(node := _zipped(host, concat, steps))
        ):
            replaced[steps[-1]] = [node, replace(steps[-1], inputs=node.outputs)]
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


def _shuffle(concat: Node, readers: Mapping[Value, Node]) -> list[Node] | None:
    """The views that deal out the parts' channels in turn. The last is the reshape that would take a copy."""
    x, steps, (*rows, width), count = concat.output, [], concat.inputs[0].shape, len(concat.inputs)
    view = View.unplaced(x.shape)
    dealt = View.dense(view.buffer, (*rows, count, width)).transposed(
        (*range(len(rows)), len(rows) + 1, len(rows))
    )
    while (node := readers.get(x)) and isinstance(node.layer, Reshape | Transpose):
        steps.append(node)
        if (following := view.through(node.layer, node.output.shape)) is None:
            return steps if view.runs() == dealt.runs() else None
        x, view = node.output, following
    return None


def _zipped(host: Node, concat: Node, steps: Sequence[Node]) -> Node:
    layer, shape, at = host.layer, host.output.shape, axes_of(concat.output.shape)
    assert isinstance(layer, Convolve)
    parts = [layer.expression.at(shape, at) if x is host.output else load(x, at) for x in concat.inputs]
    return replace(layer, expression=zip_of(parts)).node(
        host.inputs[: layer.operands], Value(concat.output.info), host.name, origins_of(host, concat, *steps)
    )
