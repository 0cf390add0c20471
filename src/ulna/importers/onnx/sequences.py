"""Sequences and optionals. They are resolved as the model is imported, so only tensors reach the graph.

A sequence is a list, whose length has to be known. So one that is only indexed is held instead as its parts stacked
in one tensor, if they have one shape.
"""

from collections.abc import Iterable

import numpy as np

from ulna import layers
from ulna.core import limits, require
from ulna.core.sizes import agree
from ulna.graph.nodes import producer
from ulna.importers.onnx.call import Call, Item, Table
from ulna.importers.onnx.model import FileNode
from ulna.importers.onnx.movement import identity
from ulna.importers.onnx.tensor import Tensor, concat, integer, sizes_of, stack

_INDEXING = ("SequenceAt", "SequenceLength")


def empty(call: Call, *, dtype: int = 1) -> list[Tensor]:
    return []


def construct(call: Call, *tensors: Tensor) -> list[Tensor]:
    return list(tensors)


def length(call: Call, sequence: list[Tensor] | Tensor) -> Tensor:
    return call.constant(sequence.shape[0] if isinstance(sequence, Tensor) else len(sequence), np.int64)


def at(call: Call, sequence: list[Tensor] | Tensor, position: Tensor) -> Tensor:
    if isinstance(sequence, Tensor):
        return sequence.gather(position.reshape())
    if not position.is_constant and len({x.shape for x in sequence}) == 1:
        return stack(sequence).gather(position.reshape())
    return sequence[integer(position)]


def insert(call: Call, sequence: list[Tensor], x: Tensor, position: Tensor | None = None) -> list[Tensor]:
    place = len(sequence) if position is None else integer(position)
    require(abs(place) <= len(sequence), f"position {place} is outside a sequence of {len(sequence)}")
    return [*sequence[:place], x, *sequence[place:]]


def erase(call: Call, sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    place = range(len(sequence))[-1 if position is None else integer(position)]
    return sequence[:place] + sequence[place + 1 :]


def _is_only_indexed(name: str, steps: Iterable[FileNode]) -> bool:
    return all(
        (name not in step.inputs or (step.kind in _INDEXING and name not in step.inputs[1:]))
        and all(name not in x.outputs and _is_only_indexed(name, x.steps) for x in step.bodies)
        for step in steps
    )


def _is_all_ones(x: Tensor) -> bool:
    node = producer(x.graph, x.value)
    values = (node.inputs[0] if node and isinstance(node.layer, layers.Broadcast) else x.value).constant
    return values is not None and bool((values == 1).all())


def split(call: Call, x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> Item:
    readers = call.readers(0)
    if readers and _is_only_indexed(call.output_name(0), readers) and (split is None or _is_all_ones(split)):
        parts = x.move_axis(axis, 0)
        require(split is None or agree(*split.shape, parts.shape[0]), f"its parts do not make up {x}")
        return parts.unsqueeze(x.axis(axis) + 1) if keepdims or split is not None else parts
    if split is not None and split.rank:
        return list(x.split(axis, sizes_of(split)))
    extent, each = x.shape[x.axis(axis)], 1 if split is None else integer(split)
    require(each > 0, f"parts of {each} cannot make up {x}")
    limits.check("unrolling", extent // each, "the length of a sequence")
    dropped = split is None and not keepdims
    return [
        x.part(axis, start if dropped else slice(start, start + each)) for start in range(0, extent, each)
    ]


def join(call: Call, sequence: list[Tensor] | Tensor, *, axis: int, new_axis: int = 0) -> Tensor:
    """A loop that makes a sequence only for this may have joined it already."""
    return sequence if isinstance(sequence, Tensor) else (stack if new_axis else concat)(sequence, axis)


def has_element(call: Call, x: Item | None = None) -> Tensor:
    return call.constant(x is not None)


OPERATORS: Table = {
    "SequenceEmpty": empty,
    "SequenceConstruct": construct,
    "SequenceLength": length,
    "SequenceAt": at,
    "SequenceInsert": insert,
    "SequenceErase": erase,
    "SplitToSequence": split,
    "ConcatFromSequence": join,
    "Optional": identity,
    "OptionalGetElement": identity,
    "OptionalHasElement": has_element,
}
