"""Splits a long reduction with few results in two, since one team for each would leave a GPU idle."""

from ulna.core import TensorInfo, ceil_divide, common_divisor
from ulna.core.sizes import hint
from ulna.graph import Node, Value
from ulna.loops import INDEX
from ulna.primitives import Compute, Expression, axes_of, load, reduction
from ulna.primitives.expression import identity

# A work-group that would have more elements than the first gets about the second.
_MOST_ELEMENTS, _PART_ELEMENTS = 1 << 15, 1 << 13
_SIDE_BY_SIDE = 32
"""How many neighboring results a work-group takes, if their terms are neighbors too."""


def _length(part: Expression) -> int:
    return hint(part.args[0].extent) * _length(part.args[1]) if part.op == "reduce" else 1


def split_reductions(node: Node, units: int) -> list[Node]:
    if type(node.layer) is not Compute or node.output.info.is_empty:
        return [node]
    expression, shape = node.layer.expression, node.output.shape
    axes = axes_of(shape)
    outermost = (part for part in expression.find("reduce") if part.axes <= set(axes) and part.type != INDEX)
    whole = max(outermost, key=_length, default=None)
    if whole is None:
        return [node]
    own, term = whole.args
    lasts = (load.args[-1] for load in term.find("load") if load.args)
    together = max((min(hint(last.extent), _SIDE_BY_SIDE) for last in lasts if last in axes), default=1)
    groups = ceil_divide(hint(node.output.info.size), together)
    if groups >= units or _length(whole) * together <= _MOST_ELEMENTS:
        return [node]
    most = max(
        ceil_divide(_PART_ELEMENTS, together * _length(term)),
        ceil_divide(hint(own.extent) * groups, 4 * units),
    )
    multiple = common_divisor(own.extent)
    each = next((size for size in range(most, most // 2, -1) if multiple % size == 0), most)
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
    return [*split_reductions(first, units), Compute(rest).node([], node.output, node.name, node.origins)]
