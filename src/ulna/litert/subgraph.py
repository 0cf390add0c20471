"""The tensors of one subgraph, by the file's own indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ulna.core import Array, Error, Shape
from ulna.core.properties import cached_property
from ulna.core.selection import Selection
from ulna.importers.flatbuffer import Table
from ulna.litert.details import details_of, dtype_of
from ulna.litert.engine import Engine

_MOST_WATCHED = 4
"""Each tensor that is watched means a compile, so past this many, all are watched."""
_NOT_REAL = "cOS"
"""NumPy's kinds for complex numbers, resources and text."""

Pattern = tuple[Shape, tuple[int, ...]]
"""An input's shape, and the axes that are left open in it."""


class Subgraph:
    """It is compiled for the file's shapes, but for the axes that have been resized, which stay open.

    A tensor within it is not kept until it is first read. The latest run is then repeated with that tensor as one
    more output, and from then on it is watched: every run gives it.
    """

    def __init__(self, engine: Engine, number: int, table: Table, watches_all: bool) -> None:
        self._engine, self._table = engine, table
        self.inputs: list[int] = table.inputs.tolist()
        self.outputs: list[int] = table.outputs.tolist()
        self._selection = Selection(number)
        self._shapes: dict[int, Shape] = {}
        """Where they may differ from the file's."""
        self._arrays: dict[int, Array] = {}
        self._is_allocated = self._is_prepared = self._has_run = False
        self._latest: tuple[list[Array], dict[str, Array]] | None = None
        """The inputs of the latest run at these shapes, and the variables as they were before it."""
        if watches_all:
            self._watch(self._computed)

    def __len__(self) -> int:
        return len(self._table.tensors)

    def _tensor(self, index: int) -> Table:
        if not 0 <= index < len(self):
            raise ValueError(f"there is no tensor {index}; the subgraph has {len(self)}")
        return self._table.tensors[index]

    def _shape(self, index: int) -> Shape:
        return self._shapes[index] if index in self._shapes else tuple(self._tensor(index).shape.tolist())

    def details(self, index: int) -> dict[str, Any]:
        return details_of(self._tensor(index), index, self._shape(index))

    @cached_property
    def _variables(self) -> list[int]:
        return [index for index, tensor in enumerate(self._table.tensors) if tensor.is_variable]

    @cached_property
    def _computed(self) -> list[int]:
        """The real tensors that get their values in a run."""
        written = [index for operator in self._table.operators for index in operator.outputs.tolist()]
        return [x for x in (*written, *self._variables) if dtype_of(self._tensor(x)).kind not in _NOT_REAL]

    def resize(self, index: int, shape: Shape, strict: bool = False) -> None:
        tensor, before = self._tensor(index), self._shape(index)
        if strict:
            declared = self.details(index)["shape_signature"].tolist()
            if len(shape) != len(declared) or any(
                x not in (-1, y) for x, y in zip(declared, shape, strict=True)
            ):
                raise RuntimeError(f"{tensor.name!r} is {declared}, so it cannot be resized to {list(shape)}")
        if min(shape, default=0) < 0:
            raise ValueError(f"the shape {list(shape)} has a negative size")
        if shape != before:
            self._shapes[index], self._is_allocated = shape, False

    def allocate(self) -> None:
        if self._is_allocated:
            return
        self._is_prepared = False
        if not any(map(self._awaits_size, self.inputs)):
            self._prepare()
        kept = {index: x for index, x in self._arrays.items() if x.shape == self._shape(index)}
        self._arrays = {index: kept[index] if index in kept else self._zeros(index) for index in self.inputs}
        self._is_allocated, self._latest = True, None
        if self._has_run:
            self.reset_variables()

    def _awaits_size(self, index: int) -> bool:
        """Whether an input still has the file's stand-in for a length. The layers may not even take that."""
        declared = self._tensor(index).shape_signature
        return index not in self._shapes and bool((declared[len(declared) > 1 :] < 0).any())

    def _prepare(self) -> None:
        before = self._selection.resized or [((), ())] * len(self.inputs)
        selection = self._selection._replace(resized=tuple(map(self._pattern, self.inputs, before)))
        try:
            outputs = self._engine.prepare(selection, list(map(self._shape, self.inputs)))
        except Error as error:
            raise RuntimeError(str(error)) from None
        self._shapes.update(zip(self._given, (info.shape for info in outputs or ()), strict=False))
        self._selection, self._is_prepared = selection, True

    def _pattern(self, index: int, before: Pattern) -> Pattern:
        """Open axes keep the file's sizes, so that other processes find it in the cache whatever sizes they meet."""
        stored, shape = tuple(self._tensor(index).shape.tolist()), self._shape(index)
        if len(stored) != len(shape):
            return shape, ()
        return stored, tuple(
            axis for axis, size in enumerate(shape) if size != stored[axis] or axis in before[1]
        )

    def _zeros(self, index: int) -> Array:
        return np.zeros(self._shape(index), dtype_of(self._tensor(index)))

    @property
    def _given(self) -> Sequence[Any]:
        """The tensors that a run gives."""
        return self._selection.outputs or self.outputs

    def reset_variables(self) -> None:
        """As in LiteRT, this is for the states of recurrent layers, and resource variables keep their values."""
        if self._variables:
            self._engine.reset()

    def set(self, index: int, value: Any) -> None:
        tensor, array = self._tensor(index), np.array(value, order="C")
        if index not in self.inputs:
            raise ValueError(f"tensor {index} ({tensor.name!r}) is no input; only {self.inputs} can be set")
        if (array.dtype, array.shape) != (dtype := dtype_of(tensor), self._shape(index)):
            raise ValueError(
                f"cannot set tensor {index} ({tensor.name!r}) to {array.dtype} {list(array.shape)}; "
                f"it is {dtype} {list(self._shape(index))}"
            )
        if not self._is_allocated:
            raise ValueError(f"tensor {index} has no memory yet; call allocate_tensors first")
        self._arrays[index] = array

    def invoke(self) -> None:
        if not self._is_allocated:
            raise RuntimeError("the tensors have no memory yet; call allocate_tensors first")
        if not self._is_prepared:
            self._prepare()
        inputs = [self._arrays[index] for index in self.inputs]
        latest = inputs, self._engine.variables()
        self._arrays = self._run(inputs) | dict(zip(self.inputs, inputs, strict=True))
        self._latest, self._has_run = latest, True

    def _run(self, inputs: Sequence[Array], variables: dict[str, Array] | None = None) -> dict[int, Array]:
        try:
            results = dict(
                zip(self._given, self._engine.run(self._selection, inputs, variables), strict=True)
            )
        except Error as error:
            raise RuntimeError(str(error)) from None
        self._shapes.update((index, x.shape) for index, x in results.items())
        return results

    def get(self, index: int) -> Array:
        """The tensor itself, not a copy."""
        if index not in self._arrays:
            self._arrays[index] = self._obtain(index)
        return self._arrays[index]

    def _obtain(self, index: int) -> Array:
        tensor = self._tensor(index)
        if dtype_of(tensor).kind in _NOT_REAL:
            raise ValueError(f"tensor {index} ({tensor.name!r}) cannot be read; Ulna gives only real numbers")
        if index not in (*self.inputs, *self._computed):
            return self._constant(index)
        if not self._is_allocated:
            raise ValueError(
                f"tensor {index} ({tensor.name!r}) has no memory yet; call allocate_tensors first"
            )
        if not self._latest:
            return self._zeros(index)
        is_many = len(self._given) - len(self.outputs) >= _MOST_WATCHED
        self._watch(self._computed if is_many else [index])
        results = self._run(*self._latest)
        self._arrays = results | self._arrays
        return results[index]

    def _watch(self, indices: Sequence[int]) -> None:
        self._selection = self._selection._replace(outputs=tuple(dict.fromkeys([*self._given, *indices])))

    def _constant(self, index: int) -> Array:
        from ulna.importers.tflite.model import Model

        assert self._engine.source.file
        try:
            return np.array(Model(self._engine.source.file).main(self._selection.signature).array(index))
        except Error as error:
            raise ValueError(f"tensor {index} cannot be read: {error}") from None
