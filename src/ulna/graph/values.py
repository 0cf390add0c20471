"""A graph's tensors, and the nodes that read and write them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ulna.core import Array, Error, InputError, Rounding, Shape, TensorInfo, UnsupportedError, frozen
from ulna.core.sizes import hint
from ulna.graph.layer import Layer, Movement, Types
from ulna.graph.sizes import MOST_SIZES, size_list, sizes_in


class Deferred(NamedTuple):
    """A layer on constants that each run evaluates anew."""

    layer: Layer
    inputs: tuple["Value", ...]


@dataclass(eq=False, repr=False)
class Value:
    """A tensor in a graph: an input, a constant, or the output of one node."""

    info: TensorInfo
    constant: Array | None = None
    sizes: Array | None = None
    """Its elements as objects, if it is a small tensor that follows from the open sizes alone."""
    deferred: Deferred | None = None
    """What its node does, if that reads only constants. Like a constant, it may then be read in any graph."""

    def __repr__(self) -> str:
        return f"<{'value' if self.constant is None else 'constant'} {self.info}>"

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.info.dtype

    @property
    def rank(self) -> int:
        return self.info.rank

    @property
    def is_fixed(self) -> bool:
        """Whether it is a constant, or deferred."""
        return self.constant is not None or self.deferred is not None

    @property
    def is_repeated(self) -> bool:
        """Whether it is a constant that repeats its values along an axis, and holds them only once."""
        strides = () if self.constant is None else self.constant.strides
        return any(not stride and hint(size) > 1 for size, stride in zip(self.shape, strides, strict=False))


@frozen(eq=False)
class Node:
    """One use of a layer. After rewrites, `origins` holds the model's nodes that it does the work of."""

    layer: Layer
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    name: str
    origins: tuple["Node", ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return f"layer {self.name!r} ({self.layer.kind})"

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def types(self, rounding: Rounding = "float") -> Types:
        return Types(tuple(x.info for x in self.inputs), tuple(x.info for x in self.outputs), rounding)

    @property
    def folds(self) -> bool:
        """Whether its outputs become constants."""
        return self.is_fixed and not self.layer.defers(self.types())

    @property
    def is_fixed(self) -> bool:
        """Whether its outputs follow from constants alone."""
        return (
            self.layer.foldable
            and all(x.constant is not None for x in self.inputs)
            and not (any(x.info.is_open for x in self.inputs + self.outputs) or sizes_in(self.layer))
        )

    def evaluate_sizes(self) -> Sequence[Array] | None:
        """The outputs as arrays of sizes, if they follow from the open sizes alone."""
        inputs = [x.constant if x.sizes is None else x.sizes for x in self.inputs]
        if all(x.sizes is None for x in self.inputs) or any(x is None for x in inputs):
            return None
        for x in self.inputs + self.outputs:
            if x.info.is_open or x.info.size > MOST_SIZES or x.info.quantization or x.dtype.kind not in "ib":
                return None
        if sizes_in(self.layer):
            return None
        results = self.layer.evaluate_sizes(self.types(), [x for x in inputs if x is not None])
        return results if results and all(map(_fits, results, self.outputs)) else None

    def evaluate(self, inputs: Sequence[Array], rounding: Rounding = "float") -> Sequence[Array]:
        """The layer's definition, applied to stored values."""
        # NumPy sums in another order for unaligned weights, and where they lie in a file must not matter.
        only_copies = isinstance(self.layer, Movement) and self.layer.only_copies(self.types())
        inputs = [x if only_copies or x.flags.aligned else x.copy("K") for x in map(np.asarray, inputs)]
        try:
            with np.errstate(all="ignore"):
                return self.layer.evaluate_stored(self.types(rounding), inputs)
        except Error as error:
            raise error.in_layer(self) from None
        except (TypeError, ValueError, OverflowError) as error:
            # Only by trying is it known what NumPy can make of text, or of one of `ml_dtypes`' narrow types.
            if any(x.dtype.hasobject for x in inputs):
                raise InputError(f"it cannot take this text: {error}").in_layer(self) from None
            if rare := [x.dtype for x in self.inputs + self.outputs if x.dtype.kind not in "biuf"]:
                raise UnsupportedError(f"it cannot compute with {rare[0]}: {error}").in_layer(self) from None
            raise


def _fits(sizes: Array, x: Value) -> bool:
    """Past the range of a narrow type, arithmetic wraps round, which is left to a kernel."""
    if x.dtype.kind == "b" or x.dtype.itemsize == 8:
        return True
    return all(np.iinfo(x.dtype).min <= size <= np.iinfo(x.dtype).max for size in size_list(sizes))
