"""What a layer's translator works with."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ulna.core import ModelError, Quantization, Shape, frozen, require
from ulna.core.sizes import equal, shapes_agree
from ulna.graph import Layer, Value
from ulna.importers.armnn.records import Declared, Record, Slot
from ulna.importers.builder import Builder, Operand, elements
from ulna.layers import ChannelsFirst
from ulna.layers.window import Pairs


@frozen
class Operation(Builder):
    """One of Arm NN's layers, in the scope that it adds Ulna's to. `op[i]` is its i-th input."""

    record: Record
    exact: bool
    """Whether to be as strict as Arm NN 20.08. Files get the leeway of later releases, as on axes of size 1."""
    resized: bool
    """Whether the inputs have other shapes than the network was made for."""

    @property
    def options(self) -> Any:
        return self.record.options

    def __getitem__(self, position: int) -> Value:
        inputs = self.record.inputs
        require(position < len(inputs), f"it needs {position + 1} or more input slots, but has {len(inputs)}")
        x, shape = self.scope[inputs[position]], self.record.overrides.get(position)
        if shape is None or (self.resized and not equal(math.prod(shape), x.info.size)):
            return x
        return self.reshape(x, *shape)

    @property
    def inputs(self) -> list[Value]:
        return [self[position] for position in range(max(len(self.record.inputs), 1))]

    def held(self, name: str, position: int | None = None) -> Value:
        """A tensor that the layer holds. Later releases connect some to an input slot instead."""
        if name in self.record.constants:
            return self.record.constants[name].value()
        if position is None or position >= len(self.record.inputs):
            raise ModelError(f"it has no {name} tensor")
        return self[position]

    def known(self, position: int) -> Shape:
        """The values of an input that decides shapes. They may be open sizes."""
        x = self[position]
        require(
            x.dtype.kind == "i" and not x.info.quantization, f"input {position} is {x.info}, not integers"
        )
        return elements(x)

    @property
    def declared(self) -> Declared:
        """The first output's TensorInfo, for a layer whose type cannot be inferred."""
        if not self.record.outputs or self.record.outputs[0] is None:
            raise ModelError("output slot 0 has no TensorInfo, and its type cannot be inferred")
        return self.record.outputs[0]

    def declared_shape(self, number: int = 0) -> Shape | None:
        """An output's shape, if it is given in full."""
        outputs = self.record.outputs
        declared = outputs[number] if number < len(outputs) else None
        if declared is None or declared.shape is None or None in declared.shape:
            return None
        return integers(declared.shape)

    def result(self, layer: Layer, x: Value, *others: Operand) -> Value:
        """Adds a layer whose result is quantized as the first output is declared to be."""
        return self.scope.graph.add(layer, x, *others, quantization=self.quantization(x))

    def quantization(self, x: Value, number: int = 0) -> Quantization | None:
        """An output's, where it has the type of `x`. Any other type is a fault that `give` reports."""
        declared = self.record.outputs[number] if number < len(self.record.outputs) else None
        return declared.quantization if declared and declared.dtype == x.dtype else None

    def laid_out(self, layer: Layer) -> Layer:
        """A channels-last layer, for the descriptor's layout."""
        return ChannelsFirst(layer) if self.channels_first else layer

    @property
    def channels_first(self) -> bool:
        return self.options.data_layout in ("NCHW", "NCDHW")

    def give(self, position: int, results: Sequence[Value]) -> None:
        """Sets the outputs of the layer at that position, each checked against its TensorInfo."""
        slots = self.record.outputs
        require(len(slots) == len(results), f"it has {len(slots)} output slot(s), not {len(results)}")
        for number, (declared, x) in enumerate(zip(slots, results, strict=True)):
            self.scope.tensors[Slot(position, number)] = (
                self._as_declared(x, declared, number) if declared else x
            )

    def _as_declared(self, x: Value, declared: Declared, number: int) -> Value:
        shape = self._agreed(x.shape, declared.shape)
        if shape is None or x.dtype != declared.dtype:
            sizes = "" if declared.shape is None else f" {list(declared.shape)}".replace("None", "?")
            raise ModelError(
                f"its result is {x.info}, but the TensorInfo of output slot {number} says {declared.type}{sizes}"
            )
        # As in Arm NN, a layer that only moves bytes gives them the quantization of its output slot.
        x = self.relabel(x, x.info.with_type(x.dtype, declared.quantization))
        return self.reshape(x, *shape)

    def _agreed(self, found: Shape, declared: tuple[int | None, ...] | None) -> Shape | None:
        """The shape that the output takes, or None if the two contradict each other."""
        if declared is None:
            return found or (1,)
        if len(found) == len(declared) and all(
            a is None or equal(a, b) for a, b in zip(declared, found, strict=True)
        ):
            return found
        if self.exact and found and declared:
            return None
        sizes, wanted = (
            [size for size in found if not equal(size, 1)],
            [size for size in declared if size != 1],
        )
        alike = None not in wanted and shapes_agree(sizes, integers(wanted))
        return integers(declared) if alike else None


Translator = Callable[[Operation], Value | Sequence[Value]]


def integers(numbers: Iterable[Any]) -> Shape:
    return tuple(map(int, numbers))


def padding(options: Any, rank: int) -> Pairs:
    """A descriptor's, for each of the last `rank` of depth, height and width."""
    sides = (("front", "back"), ("top", "bottom"), ("left", "right"))[-rank:]
    return tuple((getattr(options, f"pad_{low}"), getattr(options, f"pad_{high}")) for low, high in sides)


def steps(options: Any, field: str, rank: int) -> Shape:
    """A descriptor's strides or dilations, likewise."""
    return tuple(getattr(options, f"{field}_{axis}") for axis in "zyx"[-rank:])
