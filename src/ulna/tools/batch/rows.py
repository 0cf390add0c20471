"""Runs a model on the rows of a table. This needs neither Ray nor PyArrow."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any

import numpy as np

from ulna.core import Array, InputError, TensorInfo, is_float
from ulna.runtime.api import load
from ulna.runtime.network import Network
from ulna.runtime.source import Model
from ulna.tools.files.inputs import read_stream
from ulna.tools.files.preprocessing import Preprocessing
from ulna.tools.files.samples import with_batch_axis


class Predictor:
    """For Ray Data: `dataset.map_batches(Predictor, fn_constructor_args=[model])`. Each actor loads the model once.

    `columns` is {input name: column}, where they differ. `options` are those of `ulna.load`, with one thread
    unless they say otherwise. Each row is a run of its own, from a cleared state.
    """

    def __init__(
        self,
        model: Model,
        columns: Mapping[str, str] | None = None,
        preprocessing: Preprocessing | None = None,
        **options: Any,
    ) -> None:
        self.network = load(model, **{"threads": 1, **options})
        self._columns, self._preprocessing = (
            columns or {},
            (preprocessing or Preprocessing()).for_network(self.network),
        )

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the columns that the model did not read, and one for each output, without its batch axis of 1."""
        if not isinstance(batch, Mapping) and not hasattr(batch, "to_numpy"):
            raise InputError(
                f"the batch is a {type(batch).__name__}, not {{column: array}}; use map_batches' default batch_format"
            )
        columns = columns_for(self.network.inputs, list(batch), self._columns)
        cells = zip(*(batch[column] for column in columns.values()), strict=True)
        rows = [
            run_row(self.network, dict(zip(columns, row, strict=True)), self._preprocessing) for row in cells
        ]
        others = {name: batch[name] for name in batch if name not in columns.values()}
        return others | {x.name: _column([row[x.name] for row in rows], x) for x in self.network.outputs}


def _column(arrays: Sequence[Array], info: TensorInfo) -> Array | list[Array]:
    if info.shape[:1] == (1,) and all(x.shape[:1] == (1,) for x in arrays):
        arrays = [x[0] for x in arrays]
    return np.stack(arrays) if len({x.shape for x in arrays}) == 1 else list(arrays)


def columns_for(
    inputs: Sequence[TensorInfo], present: Sequence[str], chosen: Mapping[str, str]
) -> dict[str, str]:
    """The column for each input: the chosen one, that of its own name, or the only one."""
    names = [info.name for info in inputs]
    if unknown := chosen.keys() - names:
        raise InputError(f"a column is given for {min(unknown)!r}, but the model's inputs are {names}")
    alone = len(names) == len(present) == 1
    columns = {name: chosen.get(name, present[0] if alone else name) for name in names}
    for name, column in columns.items():
        if column not in present:
            raise InputError(
                f"there is no column {column!r} for input {name!r}; there are {list(present)}. "
                "Choose one with columns={input: column}, or --column INPUT=COLUMN"
            )
    return columns


def run_row(network: Network, cells: Mapping[str, Any], preprocessing: Preprocessing) -> dict[str, Array]:
    network.reset()
    return network.run({info.name: _fitted(cells[info.name], info, preprocessing) for info in network.inputs})


def _fitted(cell: Any, info: TensorInfo, preprocessing: Preprocessing) -> Array:
    """A cell is an array, flat or with no batch axis if need be, or else the bytes of a file."""
    if isinstance(cell, Mapping):
        cell = _unwrapped(cell, info)
    if cell is None:
        raise InputError(f"input {info.name!r} is null")
    if isinstance(cell, bytes):
        array = read_stream(BytesIO(cell), f"the cell for {info.name!r}", info, preprocessing)
    else:
        array = _dense(cell, info)
    if array.dtype.kind == "U" and info.dtype.kind not in "OUS":
        raise InputError(
            f"input {info.name!r} is text; it needs numbers, or a file's bytes in place of its name"
        )
    if array.ndim <= 1 and array.size == info.size and set(info.open_axes) <= {0} and not info.any_rank:
        array = array.reshape(info.shape)
    # Tables hold 64-bit numbers unless their writer took care.
    if array.dtype != info.dtype and array.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            converted = array.astype(info.dtype)
        if array.dtype.kind == "f":
            array = converted if is_float(info.dtype) else array
        elif not is_float(info.dtype) and np.array_equal(converted, array):
            array = converted
    return with_batch_axis(array, info)


def _unwrapped(cell: Mapping[str, Any], info: TensorInfo) -> Any:
    """A struct: a file as Hugging Face stores it, or one of Arrow's or Ray's tensors of varying shape."""
    if "bytes" in cell:
        return cell["bytes"]
    with suppress(KeyError, TypeError, ValueError):
        return np.reshape(cell["data"], cell["shape"])
    raise InputError(
        f"input {info.name!r} is a struct of {list(cell)}; it needs 'bytes', or 'data' and its 'shape'"
    )


def _dense(cell: Any, info: TensorInfo) -> Array:
    def lists(x: Any) -> Any:
        return list(map(lists, x)) if isinstance(x, np.ndarray) and x.dtype == object and x.ndim else x

    try:
        return np.asarray(lists(cell))
    except ValueError:
        raise InputError(
            f"input {info.name!r} has rows of different lengths; the model takes {info}"
        ) from None
