"""The folder that a batch writes. Its Parquet files are the only record of what is done.

One process writes there at a time, and a file appears whole or not at all, so no row can be lost or repeated.
In its metadata each file has the stamps of the inputs that its rows were made from.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ulna.core import Array, InputError, TensorInfo
from ulna.store.files import replacing

RECORD, _LOCK = "_batch.json", "_lock"
_PARTS = f"part-{'[0-9]' * 6}*.parquet"
_STAMPS = b"ulna.inputs"

Stamps = Mapping[str, str]
"""For each input file, text that changes whenever the file does."""


def table_of(
    naming: Sequence[Mapping[str, str | None]],
    outcomes: Sequence[Mapping[str, Array] | str],
    outputs: Sequence[TensorInfo],
) -> Any:
    """An outcome is the outputs or an error. Each output is a flat list, beside its shape."""
    columns = {name: pa.array([row[name] for row in naming], pa.string()) for name in naming[0]}
    columns["error"] = pa.array([x if isinstance(x, str) else None for x in outcomes], pa.string())
    for info in outputs:
        arrays = [None if isinstance(x, str) else x[info.name] for x in outcomes]
        name = info.name
        while {name, f"{name}_shape"} & columns.keys():
            name = f"output_{name}"
        # Parquet has none of the types of ml_dtypes.
        dtype = info.dtype if info.dtype.isbuiltin == 1 else np.dtype(np.float32)
        element = pa.string() if dtype.hasobject else pa.from_numpy_dtype(dtype)
        flat = [None if x is None else x.astype(dtype, copy=False).ravel() for x in arrays]
        columns[name] = pa.array(flat, pa.list_(element))
        columns[f"{name}_shape"] = pa.array(
            [None if x is None else x.shape for x in arrays], pa.list_(pa.int64())
        )
    return pa.table(columns)


class Results:
    """`naming` has the columns that name a row. The last is its input file, or that and ":ROW"."""

    def __init__(self, folder: Path, naming: Sequence[str], stamps: Stamps) -> None:
        self._folder, self._naming, self._stamps = folder, naming, stamps
        self._parts = sorted(folder.glob(_PARTS))
        self._next = max((int(re.findall(r"\d+", path.name)[0]) for path in self._parts), default=-1) + 1

    def earlier(self) -> Iterator[Any]:
        """The names and errors of the rows that are there already. It first deletes those of changed inputs."""
        for path in self._parts:
            table = _read(path, [*self._naming, "error"])
            then = _stamps_in(table)
            if "source" in self._naming and (gone := then.keys() - self._stamps.keys()):
                # A data set that is written again often gets new names, and its old rows would join the new.
                raise InputError(
                    f"{path} has rows of {min(gone)}, which is no longer in the source; "
                    "put that back, delete the files of its rows, or give a new folder"
                )
            current = [x not in self._stamps or self._stamps[x] == then.get(x) for x in self._files(table)]
            if not any(current):
                path.unlink()
            elif not all(current):
                _write(path, _read(path).filter(current))
            yield table.filter(current)

    def add(self, table: Any) -> None:
        stamps = {file: self._stamps[file] for file in self._files(table)}
        path = self._folder / f"part-{self._next:06}.parquet"
        _write(path, table.replace_schema_metadata({_STAMPS: json.dumps(stamps)}))
        self._next += 1

    def _files(self, table: Any) -> list[str]:
        names = table[self._naming[-1]].to_pylist()
        return [name if name in self._stamps else re.sub(r":\d+\Z", "", name) for name in names]


def _read(path: Path, columns: Sequence[str] | None = None) -> Any:
    try:
        with pq.ParquetFile(path) as file:
            return file.read(columns, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"cannot read {path} ({error}); delete it, and its rows will be made again"
        ) from None


def _write(path: Path, table: Any) -> None:
    with replacing(path) as stream:
        pq.write_table(table, stream, use_dictionary=False)


def _stamps_in(table: Any) -> Stamps:
    """A file that another program has rewritten may have none, and its rows are then made again."""
    try:
        return {**json.loads(table.schema.metadata[_STAMPS])}
    except (KeyError, TypeError, ValueError):
        return {}


@contextmanager
def holding(folder: Path, job: Mapping[str, Any], naming: Sequence[str], stamps: Stamps) -> Iterator[Results]:
    """The folder must be new, empty, or that of this same job."""
    record, job = folder / RECORD, json.loads(json.dumps(job))
    lock = filelock.FileLock(folder / _LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not record.exists() and any(x.name != _LOCK and x.suffix != ".draft" for x in folder.iterdir()):
            raise InputError(f"{folder} holds other files; give a new or an empty folder for the output")
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another batch is writing to {folder}; wait for it, or stop it") from None
    except OSError as error:
        raise InputError(f"cannot write to the folder {folder}: {error.strerror}") from None
    try:
        if any(folder.glob(_PARTS)):
            _check_same(record, job)
        else:
            with replacing(record) as stream:
                stream.write(json.dumps(job, indent=2).encode())
        for draft in folder.glob(".*.draft"):  # A driver was killed as it wrote.
            draft.unlink()
        yield Results(folder, naming, stamps)
    finally:
        lock.release()


def _check_same(record: Path, job: Mapping[str, Any]) -> None:
    try:
        earlier = {**json.loads(record.read_bytes())}
    except (OSError, TypeError, ValueError):
        raise InputError(f"{record} is damaged, so the batch cannot be resumed; give a new folder") from None
    if differences := [name for name in job if earlier.get(name) != job[name]]:
        raise InputError(
            f"{record.parent} holds the results of another batch, with a different {' and '.join(differences)}; "
            "give a new folder, or resume that batch as it was begun"
        )
