"""Fuses elementwise work with the kernel before it, where a reshape that merges the last axes lies between them.

A group normalization ends in such a reshape, and its scale, its shift and its activation follow.
"""

import math
from dataclasses import replace

from ulna.graph import Graph, Node, Value, origins_of
from ulna.layers import Reshape
from ulna.primitives import Compute, axes_of
from ulna.primitives.expression import reshaped_index
from ulna.rewrites.fusion import is_too_large


def fuse_across_reshapes(graph: Graph) -> Graph:
    """Takes a fused graph. The work moves ahead of the reshape."""
    users, outputs = graph.users(), set(graph.outputs.values())
    writers = {x: node for node in graph.nodes for x in node.outputs}
    replaced: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if not isinstance(node.layer, Reshape) or node.output.info.is_empty:
            continue
        (x,), y = node.inputs, node.output
        if x in writers and len(users[x]) == len(users[y]) == 1 and not {x, y} & outputs:
            (reader,) = users[y]
            if not {writers[x], reader} & replaced.keys() and (joined := _joined(writers[x], node, reader)):
                replaced[reader] = [joined, replace(node, inputs=joined.outputs, outputs=reader.outputs)]
    if not replaced:
        return graph
    return graph.derive([own for node in graph.nodes for own in replaced.get(node, [node])])


def _joined(writer: Node, reshape: Node, reader: Node) -> Node | None:
    if type(writer.layer) is not Compute or type(reader.layer) is not Compute:
        return None
    (old, new), later = (writer.output.shape, reshape.output.shape), reader.layer.expression
    merged = next((at for at in range(len(old) - 1) if new[-1:] == (math.prod(old[at:]),)), None)
    places = [load.args for load in later.find("load") if load.data is reshape.output]
    if merged is None or reader.output.shape != new or places != [axes_of(new)] or later.find("reduce"):
        return None
    if len(new) > 1 and not merged:
        return None
    at, definition = axes_of(old), writer.layer.expression
    place = (
        *reshaped_index(at[:merged], old[:merged], new[:-1]),
        *reshaped_index(at[merged:], old[merged:], new[-1:]),
    )
    expression = later.at(new, place).rewrite(
        lambda part: definition if part.data is reshape.output else None
    )
    output = Value(reader.output.info.with_shape(*old))
    node = Compute(expression).node([], output, reader.name, origins_of(writer, reader))
    return None if is_too_large(node) else node
