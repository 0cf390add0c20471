"""The scores of attention, and what can be told of its mask without them."""

from functools import cached_property

from ulna.core.sizes import is_open
from ulna.kernels.evaluator import Evaluator
from ulna.kernels.formula import with_reads
from ulna.kernels.frame import Frame, unravel
from ulna.loops import F32, Register
from ulna.primitives import Attention, Expression, axes_of
from ulna.primitives.expression import sums

HIDDEN = -1e30
"""Masks add minus infinity or the lowest float. No product makes up for this much, so the key's weight is just 0."""


class Scores:
    """Turns the products of attention's queries and keys into its scores."""

    def __init__(self, frame: Frame) -> None:
        assert isinstance(frame.node.layer, Attention)
        self._frame, self._value, self._axes = frame, with_reads(frame), axes_of(frame.node.layer.scores)

    @property
    def factor(self) -> float | None:
        """If a score is no more than its product times a positive number, that number."""
        factor, part = 1.0, self._value
        while part.op == "multiply" and part.args[1].known is not None:
            factor, part = factor * part.args[1].known, part.args[0]
        return factor if part is sums(F32) and _is_moderate(factor) else None

    def at(
        self,
        number: Register,
        row: Register,
        key: Register,
        products: Register,
        count: Register | None = None,
    ) -> Register:
        """In the matrix with that number. `products` holds neighboring keys: all must exist, or the first `count`."""
        evaluator = self._evaluator(number, row, key, products.lanes, count)
        evaluator.provide(sums(F32), products)
        return evaluator(self._value).splat(products.lanes)

    @cached_property
    def _bias(self) -> Expression:
        return _without_products(self._value)

    @property
    def may_hide(self) -> bool:
        """Whether a mask may leave some keys with no weight, so that a kernel can skip them."""
        if self._axes[-1] not in self._bias.axes or self._value.find("checked"):
            return False
        read = (self._frame.node.inputs[x.data] for x in self._bias.find("read") if x.type.is_float)
        return any(x.data <= HIDDEN for x in self._bias.find("literal")) or any(
            x.constant is None or float(x.constant.min()) <= HIDDEN for x in read
        )

    @property
    def hides_by_row(self) -> bool:
        return self._axes[-2] in self._bias.axes

    def bias(
        self, number: Register, row: Register, key: Register, lanes: int = 1, count: Register | None = None
    ) -> Register:
        """As `at`, with products of 0. A key is hidden if this lies `HIDDEN` or more below another key's."""
        return self._evaluator(number, row, key, lanes, count)(self._bias).splat(lanes)

    @property
    def band(self) -> tuple[int, int] | None:
        """The least and the most by which a visible key's index exceeds its row's, if those alone decide the mask.

        Every row then has a visible key.
        """
        (*_, row, key), bias = self._axes, self._bias
        if is_open(row.extent, key.extent):
            return None
        low, high = -row.extent, key.extent
        while bias.op == "select" and bias.args[0].op == "less_equal" and _is_hidden(bias.args[2]):
            lesser, greater = bias.args[0].args
            terms, offset = (greater - lesser).linear()
            if terms == {row: 1, key: -1}:
                high = min(high, offset)
            elif terms == {row: -1, key: 1}:
                low = max(low, -offset)
            else:
                return None
            bias = bias.args[1]
        has_keys = low <= high and high >= 0 and row.extent + low <= key.extent
        return (low, high) if bias is not self._bias and bias.known == 0 and has_keys else None

    def _evaluator(
        self, number: Register, row: Register, key: Register, lanes: int, count: Register | None
    ) -> Evaluator:
        evaluator, (*batch, rows, keys) = Evaluator(self._frame), self._axes
        for own, index in zip(batch, unravel(number, [own.extent for own in batch]), strict=True):
            evaluator = evaluator.bind(own, index)
        return evaluator.bind(rows, row).bind(keys, key, lanes, count)


def _is_hidden(bias: Expression) -> bool:
    return bias.known is not None and bias.known <= HIDDEN


def _is_moderate(factor: float | None) -> bool:
    return factor is not None and 2.0**-20 < factor < 2.0**20


def _without_products(score: Expression) -> Expression:
    """What is added to a score after the last step that is not a sum, a scaling or a choice."""
    if not score.find("sums"):
        return score
    if score.op == "add":
        first, second = map(_without_products, score.args)
        return second if first.known == 0 else first if second.known == 0 else first + second
    if score.op == "multiply" and _is_moderate(score.args[1].known):
        bias = _without_products(score.args[0])
        return bias if bias.known == 0 else bias * score.args[1]
    if score.op == "select" and not score.args[0].find("sums"):
        return score.args[0].select(*map(_without_products, score.args[1:]))
    return score.like(0)
