"""Operators that combine, rank or accumulate the values along axes."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from ulna import layers
from ulna.core import is_float
from ulna.importers.onnx.call import Call, Table, support
from ulna.importers.onnx.elementwise import widened
from ulna.importers.onnx.model import Ints
from ulna.importers.onnx.tensor import Tensor, integer, integers, size_of, stack


def _log_sum_exp(x: Tensor, axes: Ints, keep: bool) -> Tensor:
    most = x.reduce("max", *axes)
    most = most.where(~most.unary("is_infinite"), 0)
    total = (x - most).unary("exp").reduce("sum", *axes, keep=keep)
    return total.unary("log") + most.reshape(*total.shape)


def _mean(x: Tensor, axes: Ints, keep: bool) -> Tensor:
    """The mean of nothing is 0."""
    return x.reduce("mean" if all(x.shape[x.axis(axis)] for axis in axes) else "sum", *axes, keep=keep)


_EXACT: dict[str, Callable[[Tensor, Ints, bool], Tensor]] = {
    "Sum": lambda x, axes, keep: x.reduce("sum", *axes, keep=keep),
    "Mean": _mean,
    "Prod": lambda x, axes, keep: x.reduce("product", *axes, keep=keep),
    "Max": lambda x, axes, keep: x.reduce("max", *axes, keep=keep),
    "Min": lambda x, axes, keep: x.reduce("min", *axes, keep=keep),
    "L1": lambda x, axes, keep: x.unary("abs").reduce("sum", *axes, keep=keep),
    "SumSquare": lambda x, axes, keep: x.unary("square").reduce("sum", *axes, keep=keep),
}
_REAL: dict[str, Callable[[Tensor, Ints, bool], Tensor]] = {
    "L2": lambda x, axes, keep: _EXACT["SumSquare"](x, axes, keep).unary("sqrt"),
    "LogSum": lambda x, axes, keep: x.reduce("sum", *axes, keep=keep).unary("log"),
    "LogSumExp": _log_sum_exp,
}


def reduce(
    name: str,
    call: Call,
    x: Tensor,
    axes: Tensor | Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    chosen = () if isinstance(axes, Tensor) and not axes.size else integers(axes)
    chosen = chosen if chosen or noop_with_empty_axes else tuple(range(x.rank))
    if name in _EXACT:
        return _EXACT[name](x, chosen, bool(keepdims))
    real = widened(x) if is_float(x.dtype) else x.cast(np.float64)  # float32 does not hold every int32.
    return _REAL[name](real, chosen, bool(keepdims)).cast(x.dtype)


def position_of(
    function: Literal["max", "min"],
    call: Call,
    x: Tensor,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Tensor:
    return x.apply(layers.ArgMinMax(function, axis, bool(keepdims), bool(select_last_index), np.int64))


def top(
    call: Call, x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    """Sorted results also do where any order is allowed."""
    return x.apply_many(layers.TopK(size_of(k), axis, bool(largest), np.int64))


def cumulative(
    function: Literal["sum", "product"],
    call: Call,
    x: Tensor,
    axis: Tensor,
    *,
    exclusive: int = 0,
    reverse: int = 0,
) -> Tensor:
    def along(axis: int) -> Tensor:
        return x.apply(layers.Cumulative(function, axis, bool(exclusive), bool(reverse)))

    # The axis decides no shape, so one that comes from the data chooses among the results for all.
    return (
        along(integer(axis))
        if axis.is_constant
        else stack(list(map(along, range(x.rank)))).gather(axis.reshape())
    )


def _hardmax(x: Tensor, axis: int) -> Tensor:
    best = x.apply(layers.ArgMinMax("max", axis, True))
    return best.binary("equal", x.arange(x.shape[axis]).along(axis, x.rank)).cast(x.dtype)


_SOFTMAXES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "Softmax": lambda x, axis: x.apply(layers.Softmax(axis)),
    "LogSoftmax": lambda x, axis: x.apply(layers.Softmax(axis, log=True)),
    "Hardmax": _hardmax,
}


def softmax(name: str, call: Call, x: Tensor, *, axis: int | None = None) -> Tensor:
    support(x.dtype.name != "bfloat16", "it is in bfloat16; cast its input to float32")
    if call.opset >= 13:
        return _SOFTMAXES[name](x, x.axis(-1 if axis is None else axis))
    # Before that, all the axes from `axis` on counted as one.
    axis = x.axis(min(1, x.rank - 1) if axis is None else axis)
    return _SOFTMAXES[name](x.flatten(axis), axis).reshape(*x.shape)


OPERATORS: Table = {
    **{f"Reduce{name}": partial(reduce, name) for name in _EXACT | _REAL},
    **{name: partial(softmax, name) for name in _SOFTMAXES},
    "ArgMax": partial(position_of, "max"),
    "ArgMin": partial(position_of, "min"),
    "TopK": top,
    "CumSum": partial(cumulative, "sum"),
    "CumProd": partial(cumulative, "product"),
}
