"""The base of all layers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from ulna.core import Array, Rounding, TensorInfo, frozen

if TYPE_CHECKING:
    from ulna.graph.graph import Graph
    from ulna.graph.values import Node, Value

T = TypeVar("T")
Order = tuple[int, ...]
"""A permutation of axes, as `numpy.transpose` takes it: axis i comes from axis order[i]."""


@frozen
class Types:
    """The types round one use of a layer, which its quantized definition depends on."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    rounding: Rounding = "float"

    @property
    def output(self) -> TensorInfo:
        return self.outputs[0]


class Layer:
    """An operation and its parameters. Each one is a frozen dataclass that defines two methods:

    `infer(*inputs: TensorInfo)` validates, and gives the output's `TensorInfo` or a tuple of them.
    `evaluate(*inputs: Array)` is the definition on real values, in plain NumPy.
    """

    infer: Callable[..., Any]
    evaluate: Callable[..., Any]

    foldable: ClassVar[bool] = True
    """Whether constant inputs let the layer be evaluated once, as it is added."""

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def converts(self) -> bool:
        """Whether a real result may be stored in another type than `infer` gives. Some layers pass bytes on."""
        return True

    @property
    def subgraphs(self) -> tuple["Graph", ...]:
        """The graphs that it holds, as If and While do."""
        return ()

    def defers(self, types: Types) -> bool:
        """Whether constant inputs leave it to each run, since its one result is far larger. See `Value.deferred`."""
        return False

    def joined(self, graph: "Graph", reader: "Node") -> "Value | None":
        """If it is deferred, and gives that node's first input, it may add a cheaper way to the node's result."""
        return None

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        """The definition on stored values: dequantize, evaluate in float32, and quantize.

        Every backend must give the same bytes, so a layer overrides this for quantized tensors
        unless `evaluate` is a fixed sequence of float32 adds, multiplies and comparisons.
        """
        results = self.evaluate(*map(TensorInfo.dequantize, types.inputs, inputs))
        return [info.quantize(x) for info, x in zip(types.outputs, as_tuple(results), strict=True)]

    def evaluate_sizes(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array] | None:
        """The definition on small tensors of sizes, which come as arrays of objects. None leaves it to a kernel."""
        return None

    def transposed(self, order: Order) -> "Layer | None":
        """The layer that does the same before `Transpose(order)` as this one does after it, if any.

        Inputs and outputs all have the rank of `order`. Transposes sink past such layers and cancel.
        """
        return None


class Movement(Layer):
    """A layer that only moves values, so it needs no arithmetic where their type stays the same."""

    def moved(self, inputs: Sequence[T]) -> Sequence[T]:
        """The inputs whose values reach the outputs, as opposed to indices."""
        return inputs

    def only_copies(self, types: Types) -> bool:
        return len({stored_type(info) for info in (*self.moved(types.inputs), *types.outputs)}) == 1

    def evaluate_stored(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array]:
        if self.only_copies(types):
            return [np.asarray(x) for x in as_tuple(self.evaluate(*inputs))]
        return super().evaluate_stored(types, inputs)

    def evaluate_sizes(self, types: Types, inputs: Sequence[Array]) -> Sequence[Array] | None:
        moved = self.moved(range(len(inputs)))
        if any(x.dtype.hasobject and at not in moved for at, x in enumerate(inputs)):
            return None
        results = self.evaluate(*(x.astype(object) if at in moved else x for at, x in enumerate(inputs)))
        return as_tuple(results)


def stored_type(info: TensorInfo) -> object:
    """Equal for two tensors if the same bytes mean the same in both."""
    quantization = info.quantization
    return info.dtype, quantization and (quantization.scales, quantization.zero_points)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)
