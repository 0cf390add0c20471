"""Weights of a few bits each, with a scale and a zero point for each block of them.

On constants, `Decompress` is deferred and not folded. A product that reads it multiplies by the codes themselves,
and a gather decodes only the rows that it takes. Any other layer has the weights decoded in each run, just before it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ulna.core import Array, Shape, TensorInfo, arithmetic_type, ceil_divide, frozen, is_float, require
from ulna.core.sizes import shapes_agree
from ulna.graph import Graph, Layer, Node, Order, Types, Value
from ulna.layers.codes import BITS, as_rows, unpacked
from ulna.layers.elementwise import Cast, Convert
from ulna.layers.indexing import Gather
from ulna.layers.movement import Reshape, Transpose

_LEAST_REPEATED_BLOCK = 16
"""Rows that share scales each get a copy, unless that would be one for fewer weights than this."""


@frozen
class Decompress(Layer):
    """Gives (code - zero point) * scale, in the type of the scales. It takes:

        codes         uint8 [*rows, bytes]. Each row holds a tensor of `shape`. With one axis, they are one row.
                      A byte holds 8 / `bits` codes, lowest first. `signed` ones are in two's complement.
        scales        floats [*rows, *blocks], one for each `block` of that tensor. An axis's last block may be short.
        zero points   numbers, in the shape of the scales. Without them, it is the middle of the codes' range.

    Codes that are not integers, such as small floats, have `levels`: what each stands for. Their middle is 0.
    The result is [*rows, *shape], transposed by `order` if there is one. With `may_round`, a backend under
    `fast_math` may round what these weights multiply to 8 bits, with a scale for each block, to multiply integers.
    """

    shape: Shape
    block: Shape
    bits: int = 4
    signed: bool = False
    order: Order = ()
    levels: tuple[float, ...] = ()
    may_round: bool = False

    @property
    def middle(self) -> int:
        return 0 if self.signed or self.levels else 2 ** (self.bits - 1)

    @property
    def blocks(self) -> Shape:
        """How many there are along each axis of `shape`. A whole axis is one block, even if it is empty."""
        axes = list(zip(self.shape, self.block, strict=False))
        is_valid = all(extent >= 0 and (size > 0 or size == extent) for extent, size in axes)
        require(is_valid and len(self.block) == len(self.shape), f"there are no {self.blocks_in_words}")
        return tuple(1 if size == extent else ceil_divide(extent, size) for extent, size in axes)

    @property
    def blocks_in_words(self) -> str:
        return f"blocks of {list(self.block)} in the shape {list(self.shape)}"

    def infer(self, codes: TensorInfo, scales: TensorInfo, zeros: TensorInfo | None = None) -> TensorInfo:
        require(self.bits in BITS, f"its codes have {self.bits} bits; they need 2, 4 or 8")
        shape, blocks = (*codes.shape[:-1], *self.blocks), self.blocks_in_words
        require(
            not self.levels or (len(self.levels) == 2**self.bits and not (self.signed or self.may_round)),
            f"it has {len(self.levels)} levels; it needs {2**self.bits}, with no sign and no rounding",
        )
        least = ceil_divide(math.prod(self.shape) * self.bits, 8)
        require(
            codes.dtype == np.uint8 and not codes.quantization and codes.rank and least <= codes.shape[-1],
            f"the codes are {codes}; {list(self.shape)} of {self.bits} bits need rows of {least} plain uint8",
        )
        require(
            is_float(scales.dtype) and shapes_agree(scales.shape, shape),
            f"the scales are {scales}; {blocks} need {list(shape)} floats",
        )
        if zeros:
            is_number = is_float(zeros.dtype) or (zeros.dtype.kind in "iu" and not zeros.quantization)
            require(
                is_number and shapes_agree(zeros.shape, shape),
                f"the zero points are {zeros}; {blocks} need {list(shape)} numbers",
            )
        weights = scales.with_shape(*codes.shape[:-1], *self.shape)
        return Transpose(self.order).infer(weights) if self.order else weights

    def evaluate(self, codes: Array, scales: Array, zeros: Array | None = None) -> Array:
        dtype, rows = arithmetic_type(scales.dtype), codes.shape[:-1]

        def spread(part: Array) -> Array:
            return repeated(part.astype(dtype), len(rows), self.shape, self.block)

        codes = unpacked(codes, self.bits, self.signed)[..., : math.prod(self.shape)]
        weights = np.array(self.levels, dtype)[codes] if self.levels else codes.astype(dtype)
        weights = weights.reshape((*rows, *self.shape))
        weights -= self.middle if zeros is None else spread(zeros)
        weights *= spread(scales)
        return weights.transpose(self.order) if self.order else weights

    def defers(self, types: Types) -> bool:
        """A vector, such as a bias, is folded: layers pack it with their weights, beside which it is small."""
        return types.output.rank > 1 and not (types.output.is_empty or types.output.quantization)

    def joined(self, graph: Graph, reader: Node) -> Value | None:
        (x, *others), result = reader.inputs, reader.output
        weights = Compressed.of(x)
        # Weights that are stored as narrow floats have been rounded, which a wider result would have to show.
        if not (weights and is_float(result.dtype) and x.dtype in (result.dtype, weights.dtype)):
            return None

        def add(layer: Layer, *inputs: Value | Array) -> Value:
            return graph.add(layer, *inputs, name=reader.name, dtype=result.dtype)

        match reader.layer:
            case Cast() | Convert():
                return add(self, *weights.parts)
            case Transpose() | Reshape() if moved := weights.rearranged(reader.layer):
                return add(moved.layer, *moved.parts)
            case Gather(axis, 0) if axis % x.rank == 0 and (table := weights.matrix()):
                y = add(
                    table.layer,
                    *(graph.add(Gather(), part, *others, name=reader.name) for part in table.parts),
                )
                return y if y.shape == result.shape else add(Reshape(result.shape), y)
        return None


class Compressed(NamedTuple):
    """Constant weights, as the layer that gives them and its inputs. They are rearranged without being widened."""

    layer: Decompress
    parts: Sequence[Array]

    @classmethod
    def of(cls, x: Value) -> "Compressed | None":
        if not (x.deferred and isinstance(x.deferred.layer, Decompress)):
            return None
        return cls(x.deferred.layer, [np.asarray(part.constant) for part in x.deferred.inputs])

    @classmethod
    def of_quantized(cls, x: Value) -> "Compressed":
        """For a constant of 8 bits."""
        quantization = x.info.quantization
        assert quantization and x.constant is not None
        scales, zeros = quantization.spread(x.rank)
        layer = Decompress(x.shape, quantization.block(x.shape), 8, signed=x.dtype == np.int8)
        parts = [scales] if (zeros == layer.middle).all() else [scales, zeros.astype(x.dtype)]
        return cls(layer, [x.constant.reshape(-1).view(np.uint8), *parts])

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """That in which the weights are computed."""
        return arithmetic_type(self.parts[1].dtype)

    def _by_axis(self, of_rows: Sequence[int], within: Sequence[int]) -> Shape:
        """Numbers for the stored axes, in the order of the result's."""
        numbers = (*of_rows, *within)
        return tuple(numbers[axis] for axis in self.layer.order) or numbers

    @property
    def shape(self) -> Shape:
        return self._by_axis(self.parts[0].shape[:-1], self.layer.shape)

    def matrix(self, leading: int = 1) -> "Compressed | None":
        """With a row of codes and of scales for each index of the `leading` axes, if blocks are runs along those."""
        layer, (codes, *parts), shape = self.layer, self.parts, self.shape
        rows = codes.shape[:-1]
        block = tuple(map(min, self._by_axis([1] * len(rows), layer.block), shape))
        depth, run = math.prod(shape[leading:]), math.prod(block[leading:])
        if math.prod(block[:leading]) > 1 and run < min(_LEAST_REPEATED_BLOCK, depth):
            return None
        if not _is_run(shape[leading:], block[leading:]):
            return None
        pitch = codes.shape[-1] * 8 // layer.bits
        strides = self._by_axis([pitch * stride for stride in _strides(rows)], _strides(layer.shape))
        codes = as_rows(codes, layer.bits, shape, strides, leading)
        parts = [x.transpose(layer.order) if layer.order else x for x in parts]
        parts = [repeated(x, 0, shape[:leading], block[:leading]).reshape(len(codes), -1) for x in parts]
        return Compressed(replace(layer, shape=(depth,), block=(run,), order=()), [codes, *parts])

    def rearranged(self, movement: Transpose | Reshape) -> "Compressed | None":
        """None for a new shape that would break up the blocks."""
        layer = self.layer
        if isinstance(movement, Transpose):
            order = tuple(layer.order[axis] if layer.order else axis for axis in movement.order)
            return Compressed(replace(layer, order=() if list(order) == sorted(order) else order), self.parts)
        shape = movement.infer(TensorInfo(self.shape, np.uint8)).shape
        for leading in range(len(self.shape)):
            rows = math.prod(self.shape[:leading])
            if shape == (rows, math.prod(self.shape[leading:])) and (matrix := self.matrix(leading)):
                return matrix
        in_order = self.matrix() if layer.order else self
        if not (in_order and (flat := in_order.matrix(0))):
            return None
        (codes, *parts), (run,) = flat.parts, flat.layer.block
        block = tuple(map(min, shape, (ceil_divide(run, stride) for stride in _strides(shape))))
        if math.prod(block) != run or not _is_run(shape, block):
            return None
        layer = replace(flat.layer, shape=shape, block=block)
        return Compressed(layer, [codes[0], *(x.reshape(layer.blocks) for x in parts)])


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _is_run(shape: Shape, block: Shape) -> bool:
    """Whether each block is neighbors in memory, and only the very last is short."""
    axis = next((axis for axis, size in enumerate(block) if size > 1), None)
    return axis is None or (
        block[axis + 1 :] == shape[axis + 1 :]
        and (shape[axis] % block[axis] == 0 or math.prod(shape[:axis]) == 1)
    )


def repeated(part: Array, first: int, shape: Shape, block: Shape) -> Array:
    """Scales or zero points, with one for each index of the axes from `first` on, which have that shape."""
    for axis, (extent, size) in enumerate(zip(shape, block, strict=True), first):
        part = part.take(np.arange(extent) // min(size, max(extent, 1)), axis) if size > 1 else part
    return part
