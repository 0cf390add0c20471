"""What a batch reads. A source lists its inputs on the driver, in chunks, and runs a chunk on a worker."""

import os
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from functools import lru_cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ulna.core import Array, InputError, TensorInfo, frozen
from ulna.runtime.network import Network
from ulna.tools.batch.attempts import Guard
from ulna.tools.batch.results import RECORD, Stamps
from ulna.tools.batch.rows import columns_for, run_row
from ulna.tools.files import images
from ulna.tools.files.inputs import read_feed
from ulna.tools.files.preprocessing import Preprocessing
from ulna.tools.files.samples import files_in, is_array, is_image, is_input, read_sample

Chunk = dict[str, Any]
Run = Callable[[], dict[str, Array]]
Naming = dict[str, str | None]
"""The columns that name an input."""
Task = tuple[Naming, Run]

_CELLS_LOOKED_AT = 16


def _text(name: str) -> str:
    """A file's name need not be UTF-8, and a key must."""
    return os.fsencode(name).decode(errors="backslashreplace")


def stamps_of(folder: Path, names: Sequence[str]) -> Stamps:
    """Each file's size, times and real path.

    A copy may keep the size and the time of writing, but not that of the last change of status. Files that were
    made together may share all three, so only the path tells that a link now leads to another of them.
    """

    def stamp(name: str) -> str:
        try:
            status = os.stat(folder / name)
        except OSError:
            return "unreadable"
        place = zlib.crc32(os.fsencode(os.path.realpath(folder / name)))
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {place}"

    return {_text(name): stamp(name) for name in names}


@frozen
class Folder:
    """A row for each file, with its path within the folder as the key."""

    path: Path
    preprocessing: Preprocessing
    naming = ("key",)
    """The last of these columns tells the inputs apart."""

    def image_inputs(self, names: Sequence[str], inputs: Sequence[TensorInfo]) -> list[TensorInfo]:
        """The inputs that will be given images."""
        return [x for x in inputs if len(inputs) == 1 and images.layout_of(x) and any(map(is_image, names))]

    def pending(self, names: Sequence[str], done: Collection[str]) -> Iterator[tuple[Chunk, list[Any]]]:
        yield {}, [os.fsencode(name) for name in names if _text(name) not in done]

    def tasks(self, chunk: Chunk, network: Network, guard: Guard) -> Iterator[Task]:
        for name in map(os.fsdecode, chunk["members"]):
            yield {"key": _text(name)}, partial(self._run, self.path / name, network)

    def _run(self, path: Path, network: Network) -> dict[str, Array]:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file")
        network.reset()
        if is_array(path.name) or len(network.inputs) > 1:
            return network.run(read_sample(path, network.inputs, self.preprocessing))
        return network.run(read_feed([str(path)], network, self.preprocessing))


@frozen
class DataSet:
    """A row for each row of some Parquet files. Keys may repeat, so `source` has each one's file and row."""

    path: Path
    preprocessing: Preprocessing
    columns: Mapping[str, str] = field(default_factory=dict)
    key: str | None = None
    naming = ("key", "source")

    @classmethod
    def of(
        cls,
        path: Path,
        names: Sequence[str],
        network: Network,
        preprocessing: Preprocessing,
        columns: Mapping[str, str],
        key: str | None,
    ) -> "DataSet":
        """The first file that can be read settles the columns."""
        for name in names:
            try:
                schema = pq.read_schema(path / name)
            except (OSError, pa.ArrowException):
                continue
            # pandas adds a column of that name for an index that is not simply 0, 1, 2.
            present = [x for x in schema.names if x == key or not x.startswith("__index_level_")]
            if key is not None and key not in present:
                raise InputError(f"there is no column {key!r} for the key; {name} has {present}")
            key = "key" if key is None and "key" in present else key
            others = [column for column in present if column != key or column in columns.values()]
            return cls(path, preprocessing, columns_for(network.inputs, others, columns), key)
        raise InputError(f"{path / names[0]} is not a Parquet file, or is damaged")

    def image_inputs(self, names: Sequence[str], inputs: Sequence[TensorInfo]) -> list[TensorInfo]:
        """The inputs that will be given images, going by the first rows."""
        return [x for x in inputs if images.layout_of(x) and self._holds_images(names, self.columns[x.name])]

    def _holds_images(self, names: Sequence[str], column: str) -> bool:
        for name in names:
            with suppress(KeyError, OSError, pa.ArrowException), pq.ParquetFile(self.path / name) as file:
                kind = file.schema_arrow.field(column).type
                if not (pa.types.is_struct(kind) or "binary" in str(kind)):
                    return False
                for rows in file.iter_batches(_CELLS_LOOKED_AT, columns=[column], use_threads=False):
                    cells = (x.get("bytes") if isinstance(x, dict) else x for x in rows[column].to_pylist())
                    return any(isinstance(x, bytes) and images.is_image(BytesIO(x)) for x in cells)
        return False

    def pending(self, names: Sequence[str], done: Collection[str]) -> Iterator[tuple[Chunk, list[Any]]]:
        """A file that cannot be opened counts as one input, row -1."""
        for name in names:
            try:
                metadata = pq.read_metadata(self.path / name)
                sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
            except (OSError, pa.ArrowException):
                yield {"file": os.fsencode(name), "group": 0, "first": 0}, [] if _text(name) in done else [-1]
                continue
            first = 0
            for group, size in enumerate(sizes):
                rows = [row for row in range(first, first + size) if f"{_text(name)}:{row}" not in done]
                yield {"file": os.fsencode(name), "group": group, "first": first}, rows
                first += size

    def tasks(self, chunk: Chunk, network: Network, guard: Guard) -> Iterator[Task]:
        name = os.fsdecode(chunk["file"])
        wanted = tuple(dict.fromkeys(filter(None, [*self.columns.values(), self.key])))
        read = partial(
            _row_group, self.path / name, stamps_of(self.path, [name])[_text(name)], chunk["group"], wanted
        )
        table = guard(f"row group {chunk['group']} of {_text(name)}", read)
        for row in chunk["members"]:
            key = source = _text(name) if row < 0 else f"{_text(name)}:{row}"
            if self.key and not isinstance(table, str) and row >= 0:
                key = table[self.key][row - chunk["first"]].as_py()
            yield (
                {"key": None if key is None else str(key), "source": source},
                partial(self._run, table, row - chunk["first"], network),
            )

    def _run(self, table: Any, row: int, network: Network) -> dict[str, Array]:
        if isinstance(table, str) or row < 0:
            raise InputError(
                table if isinstance(table, str) else "the file was not complete when the batch began"
            )
        cells = {name: _cell(table[column], row) for name, column in self.columns.items()}
        return run_row(network, cells, self.preprocessing)


@lru_cache(maxsize=1)
def _row_group(path: Path, stamp: str, group: int, columns: tuple[str, ...]) -> Any:
    """The table, or why it cannot be read. A worker's next chunk is likely to be from the same one, unchanged."""
    try:
        with pq.ParquetFile(path) as file:
            if missing := set(columns) - set(file.schema_arrow.names):
                return f"{path} has no column {min(missing)!r}"
            return file.read_row_group(group, columns, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        return f"cannot read {path}: {error}"


def _cell(column: Any, row: int) -> Any:
    """Lists of numbers become arrays without passing through Python's own."""
    cell = column.slice(row, 1).combine_chunks()
    if isinstance(cell.type, pa.FixedShapeTensorType):
        return None if cell.null_count else cell.to_numpy_ndarray()[0]
    shape = getattr(cell.type, "shape", None)  # Ray's own tensors have one.
    value = getattr(cell, "storage", cell).to_numpy(zero_copy_only=False)[0] if not cell.null_count else None
    return value.reshape(shape) if shape and value is not None and None not in shape else value


def survey(source: Path) -> tuple[Path, list[str], bool, int]:
    """The folder, the names in it to read, whether those are Parquet, and how many others there are."""
    if not source.exists():
        raise InputError(f"{source} does not exist; it needs to be a folder of inputs, or a Parquet data set")
    if not source.is_dir():
        if is_input(source.name):
            raise InputError(f"{source} is one input; give its folder, or use `ulna run`")
        return source.parent, [source.name], True, 0
    names = list(files_in(source, skip=lambda folder: (folder / RECORD).exists()))
    if files := list(filter(is_input, names)):
        return source, files, False, len(names) - len(files)
    if files := [
        x for x in names if x.lower().endswith((".parquet", ".parq", ".pq")) and "/_" not in f"/{x}"
    ]:
        return source, files, True, sum("/_" not in f"/{x}" for x in names) - len(files)
    raise InputError(f"{source} holds no images, sound, .npy, .npz or Parquet files")
