"""Random words, each tensor of them as one `Compute`."""

from functools import partial

from ulna.graph import Node, Value
from ulna.layers.random import Philox, philox
from ulna.loops import U32, U64
from ulna.primitives import Expression, load
from ulna.primitives.expression import reshaped_index
from ulna.rewrites.lowering.tables import lowerings
from ulna.rewrites.rewriter import Rewriter


@lowerings.on(Philox)
def _philox(r: Rewriter, layer: Philox, node: Node) -> list[Value]:
    key, stream, first = (load(x, []).cast(U64) for x in node.inputs)

    def word(which: int, *at: Expression) -> Expression:
        (position,) = reshaped_index(at, layer.shape, (node.output.info.size,))
        return philox(key, stream, first + position.cast(U64))[which].cast(U32)

    return [r.compute(y.info, partial(word, which)) for which, y in enumerate(node.outputs)]
