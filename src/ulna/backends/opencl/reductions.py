"""Splits a long reduction with few results in two, since one work-item for each would leave a GPU idle."""

from ulna.core import TensorInfo, ceil_divide
from ulna.graph import Node, Value
from ulna.loops import INDEX
from ulna.primitives import Compute, Expression, axes_of, load, reduction
from ulna.primitives.expression import identity

# A reduction this long is split into parts of about that length, if it has no more results for a compute unit.
_LEAST_LENGTH, _PART_LENGTH, _MOST_RESULTS = 512, 32, 256
# Of all the results together. More would fill memory, and keep a GPU no busier.
_MOST_PARTS = 1 << 22


def _length(part: Expression) -> int:
    return part.args[0].extent * _length(part.args[1]) if part.op == "reduce" else 1


def split_reductions(node: Node, units: int) -> list[Node]:
    if type(node.layer) is not Compute or not 0 < node.output.info.size <= _MOST_RESULTS * units:
        return [node]
    expression, shape = node.layer.expression, node.output.shape
    axes = axes_of(shape)
    outermost = (part for part in expression.find("reduce") if part.axes <= set(axes) and part.type != INDEX)
    whole = max(outermost, key=_length, default=None)
    if whole is None or _length(whole) < _LEAST_LENGTH:
        return [node]
    own, term = whole.args
    most = max(_PART_LENGTH // _length(term), ceil_divide(own.extent * node.output.info.size, _MOST_PARTS))
    each = next((size for size in range(most, most // 2, -1) if own.extent % size == 0), most)
    parts = Value(TensorInfo((ceil_divide(own.extent, each), *shape), whole.type.dtype))
    number, *shifted = axes_of(parts.shape)

    def part_term(step: Expression) -> Expression:
        index = number * each + step
        moved = {old: new for old, new in zip(axes, shifted, strict=True) if old.op == "axis"}
        if own.extent % each == 0:
            return term.substitute({**moved, own: index})
        value = term.substitute({**moved, own: index.minimum(own.extent - 1)})
        return (index < own.extent).select(value, identity(whole.data, whole.type))

    total = reduction(whole.data, parts.shape[:1], lambda step: load(parts, [step, *axes]))
    first = Compute(reduction(whole.data, [each], part_term)).node([], parts, node.name, node.origins)
    rest = expression.rewrite(lambda part: total if part is whole else None)
    return [first, *split_reductions(Compute(rest).node([], node.output, node.name, node.origins), units)]
