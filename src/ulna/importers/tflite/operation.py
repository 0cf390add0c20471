"""What an operator's translator works with."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ulna.core import (
    UNBOUNDED,
    Array,
    Bounds,
    ModelError,
    TensorInfo,
    UnsupportedError,
    frozen,
    is_float,
    limits,
    require,
)
from ulna.core.packages import importing
from ulna.core.sizes import agree
from ulna.graph import Graph, Layer, Value
from ulna.importers.builder import Builder, Operand, elements
from ulna.importers.flatbuffer import Table
from ulna.importers.tflite.model import PRODUCTS, Subgraph, options_of
from ulna.importers.tflite.tensors import PACKED_RANGES, entry
from ulna.importers.walk import Operator, Scope, Undecided
from ulna.layers import Clip
from ulna.layers.window import Pairs

_BOUNDS: dict[str, Bounds] = {
    "none": UNBOUNDED,
    "relu": (0, math.inf),
    "relu_n1_to_1": (-1, 1),
    "relu6": (0, 6),
}
_HYBRID = {
    *PRODUCTS,
    *("BIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    *("BIDIRECTIONAL_SEQUENCE_RNN", "RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"),
    *("DEQUANTIZE", "EMBEDDING_LOOKUP", "SVDF"),
}


@frozen
class Steps:
    """Operators that take one's place in the walk, so that the graph can pause among them."""

    operators: Sequence[Operator]


@frozen(eq=False)
class SubgraphInstance:
    """One use of a subgraph. Instances can share a scope, since each has keys of its own."""

    subgraph: Subgraph
    translators: Mapping[str, "Translator"]
    depth: int = 0
    outermost: Graph | None = None
    """The graph that holds the `If` or `While` that this lies in, if there is one."""

    def __repr__(self) -> str:
        return "a subgraph"

    def keys(self, index: int) -> list[Hashable]:
        """Where a scope holds a tensor. A complex one has a place for each of its parts."""
        if variable := self.subgraph.variables.get(index):
            return [variable]
        return [
            (self, index, part) for part in range(1 + self.subgraph.tensor(index).type.startswith("complex"))
        ]

    def reads(self, indices: Iterable[int]) -> list[Hashable]:
        return [key for index in indices if index in self.subgraph.written for key in self.keys(index)]

    def value(self, scope: Scope, index: int, imaginary: bool = False) -> Value:
        if index not in self.subgraph.written:
            return self.subgraph.constant(index, imaginary)
        if (key := self.keys(index)[-imaginary]) not in scope:
            raise ModelError(f"the tensor {self.subgraph.tensor(index).name!r} is read before it is written")
        return scope[key]

    def results(self, scope: Scope) -> list[Value]:
        return [self.value(scope, index) for index in self.subgraph.outputs]


@frozen
class Operation(Builder):
    """One of the file's operators, in the scope that it adds its layers to. `op[i]` is its i-th input.

    A complex tensor is held as two real ones. `imaginary` says which of them this operation sees.
    """

    frame: SubgraphInstance
    table: Table
    imaginary: bool = False

    @property
    def subgraph(self) -> Subgraph:
        return self.frame.subgraph

    def __getitem__(self, position: int) -> Value:
        if (value := self.optional(position)) is None:
            raise ModelError(f"it needs an input at position {position}, but has none there")
        return value

    def optional(self, position: int) -> Value | None:
        if position >= len(self.table.inputs) or (index := int(self.table.inputs[position])) == -1:
            return None
        index = self.subgraph.dequantized_weights.get(index, index)
        if index not in self.subgraph.written and self._is_hybrid:
            return self.subgraph.weights(index)
        return self.frame.value(self.scope, index, self.imaginary)

    @property
    def _is_hybrid(self) -> bool:
        """Whether it gives floats, from the real values of any quantized constant."""
        return self.subgraph.model.kind(self.table) in _HYBRID and is_float(self.declared().dtype)

    def give(self, results: Sequence[Value]) -> None:
        """Sets the operator's outputs."""
        outputs = self.table.outputs.tolist()
        require(len(results) == len(outputs), f"it gives {len(results)} output(s), not {len(outputs)}")
        for position, (index, value) in enumerate(zip(outputs, results, strict=True)):
            key = self.frame.keys(index)[-self.imaginary]
            if held := PACKED_RANGES.get(self.subgraph.tensor(index).type):
                value = self.add(Clip(*held), self.cast(value, value.dtype))
            self.scope.tensors[key] = self.relabel(value, self.declared(position))

    def later(self, reads: Sequence[Hashable], resume: Callable[["Operation"], Steps | None]) -> Operator:
        """A step that goes on with this operator, perhaps in a later graph."""

        def translate(scope: Scope) -> Sequence[Operator] | None:
            steps = resume(replace(self, scope=scope))
            return steps.operators if steps else None

        return Operator(
            self.subgraph.name(self.table), self.subgraph.model.kind(self.table), reads, translate
        )

    def is_complex(self, position: int) -> bool:
        return len(self.frame.keys(entry(self.table.inputs.tolist(), position, "input"))) == 2

    @property
    def inputs(self) -> list[Value]:
        return [self[position] for position in range(len(self.table.inputs))]

    def known(self, position: int) -> Array:
        """The value of an input that the model is compiled for, such as a float that decides shapes."""
        if (x := self[position]).sizes is not None:
            return np.array(self.integers(position), x.dtype).reshape(x.shape)
        if x.constant is None:
            raise Undecided(x)
        return x.constant

    def sizes(self, position: int, count: int | None = None) -> tuple[int, ...]:
        """The integers of an input that decides shapes. They may be open sizes."""
        require_integers(self[position], count)
        limits.check("unrolling", self[position].info.size, "the length of a list of sizes")
        return elements(self[position])

    def size(self, position: int) -> int:
        return self.sizes(position, 1)[0]

    def integers(self, position: int, count: int | None = None) -> tuple[int, ...]:
        """As `sizes`, for numbers that cannot stay open, such as axes."""
        return tuple(map(int, self.sizes(position, count)))

    def integer(self, position: int) -> int:
        return self.integers(position, 1)[0]

    def pairs(self, position: int, count: int) -> Pairs:
        flat = self.sizes(position, 2 * count)
        return tuple(zip(flat[::2], flat[1::2], strict=True))

    def counted(self, count: Value, then: Callable[..., Sequence[Value]], *kept: Value) -> Steps:
        """Pauses the graph for one number. Then `then(op, count, *kept)` gives the outputs."""
        keys = [(self.frame, self.table, at) for at in range(1 + len(kept))]
        self.scope.tensors.update(zip(keys, (count, *kept), strict=True))

        def resume(op: Operation) -> None:
            count, *kept = (op.scope[key] for key in keys)
            op.give(then(op, *elements(count), *kept))

        return Steps([replace(self.later(keys, resume), is_pure=True)])

    def options(self, kind: str) -> Any:
        return options_of(self.table, kind)

    @property
    def custom_bytes(self) -> bytes:
        table = self.table
        require(table.custom_format == "flexbuffers", "its options are in an unknown format")
        return self.subgraph.model.stored(
            table.custom_options, table.custom_offset, table.custom_size
        ).tobytes()

    def custom_options(self, **defaults: Any) -> dict[str, Any]:
        """A custom operator's FlexBuffer. Each option is converted to the type of its default."""
        with importing("flatbuffers", "reading a custom operator"):
            from flatbuffers import flexbuffers

        try:
            stored = flexbuffers.GetRoot(data).AsMap if (data := self.custom_bytes) else None
            names = [key.AsKey for key in _items(stored.Keys)] if stored else []
            found = {name: _plain(stored[name]) for name in defaults if stored and name in names}
            options = {name: type(default)(found.get(name, default)) for name, default in defaults.items()}
        except Exception as error:  # The library has no one error for a damaged buffer.
            raise ModelError(f"its options are damaged: {error!r}") from None
        # A leading underscore marks a note that the converter left for itself.
        if unknown := [name for name in names if name not in defaults and not name.startswith("_")]:
            raise UnsupportedError(f"it has the options {unknown}; Ulna knows {list(defaults)}")
        return options

    def declared(self, position: int = 0) -> TensorInfo:
        """What the file says of an output. Its type holds, but its shape may be out of date."""
        require(position < len(self.table.outputs), f"it needs {position + 1} output(s)")
        info = self.subgraph.info(int(self.table.outputs[position]))
        return info.with_type(np.finfo(info.dtype).dtype) if info.dtype.kind == "c" else info

    def as_output(self, x: Value) -> Value:
        """For the kernels of LiteRT's that work on stored values, whatever their scales are said to be."""
        return self.relabel(x, self.declared())

    def result(self, layer: Layer, *inputs: Operand, like: TensorInfo | None = None) -> Value:
        """Adds a layer whose result is stored as the file declares the first output, or else `like`."""
        like = like or self.declared()
        return self.scope.graph.add(layer, *inputs, dtype=like.dtype, quantization=like.quantization)


Translator = Callable[[Operation], Value | Sequence[Value] | Steps]


def _items(vector: Any) -> list[Any]:
    return [vector[index] for index in range(len(vector))]


def _plain(option: Any, nested: bool = False) -> Any:
    """A FlexBuffer's scalar or string, or a list of them. Deeper lists could share parts without end."""
    if option.IsVector:
        require(not nested, "a list holds a list")
        return [_plain(item, nested=True) for item in _items(option.AsVector)]
    return option.Value


def bounds(activation: str) -> Bounds:
    """The range that a fused activation clamps to."""
    if activation not in _BOUNDS:
        raise UnsupportedError(f"its fused activation is {activation}, not one of {list(_BOUNDS)}")
    return _BOUNDS[activation]


def require_integers(x: Value, count: int | None = None) -> None:
    require(x.dtype.kind in "iu", f"an input is {x.info}; it needs to hold integers")
    require(
        count is None or agree(count, x.info.size),
        f"an input is {x.info}; it needs to hold {count} number(s)",
    )
