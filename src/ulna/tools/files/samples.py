"""Many inputs for one model, from files and folders."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ulna.core import Array, InputError, TensorInfo
from ulna.runtime.api import load
from ulna.runtime.feed import checked_inputs
from ulna.runtime.network import Network
from ulna.runtime.source import Model
from ulna.store.files import FileName
from ulna.tools.files.inputs import Note, read_feed, read_input
from ulna.tools.files.preprocessing import Preprocessing

_IMAGES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
}
_SOUNDS = {".aif", ".aifc", ".aiff", ".au", ".caf", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".w64", ".wav"}


def files_in(folder: Path, skip: Callable[[Path], bool] = lambda folder: False) -> Iterator[str]:
    """The files at any depth in the folder, in order and relative to it. Names that start with a dot are hidden.

    Links to folders are followed, except one that leads back to a folder on the way to it.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    ways = {os.fspath(folder): {os.path.realpath(folder)}}
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        way, visible = ways.pop(parent), sorted(name for name in folders if not name.startswith("."))
        folders.clear()
        for name in visible:
            path = os.path.join(parent, name)
            if (real := os.path.realpath(path)) not in way and not skip(Path(path)):
                folders.append(name)
                ways[path] = way | {real}
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        yield from (prefix + name for name in sorted(names) if not name.startswith("."))


def is_input(name: str) -> bool:
    return is_array(name) or os.path.splitext(name)[1].lower() in _IMAGES | _SOUNDS


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _IMAGES


def is_array(name: str) -> bool:
    return name.lower().endswith((".npy", ".npz"))


def read_sample(
    path: FileName, inputs: Sequence[TensorInfo], preprocessing: Preprocessing
) -> dict[str, Array]:
    """One file for all the inputs, so a model with several needs a .npz."""
    if len(inputs) > 1 and not os.fspath(path).lower().endswith(".npz"):
        names = [info.name for info in inputs]
        raise InputError(f"{path} is one input, but the model takes {names}; give a .npz with those arrays")
    return {info.name: with_batch_axis(read_input(path, info, preprocessing), info) for info in inputs}


def with_batch_axis(array: Array, info: TensorInfo) -> Array:
    lacks_it = array.ndim == info.rank - 1 and info.shape[0] == 1 and not info.any_rank
    return array[None] if lacks_it else array


class Samples(Sequence[dict[str, Array]]):
    """Read as they are needed. An array with more rows than its input's batch holds a sample in each row."""

    def __init__(
        self, paths: Sequence[FileName], network: Network, preprocessing: Preprocessing, note: Note
    ) -> None:
        self.files = [file for path in map(Path, paths) for file in _expanded(path)]
        self._inputs, self._preprocessing = list(network.inputs), preprocessing.for_network(network)
        self._last: tuple[Path, list[dict[str, Array]]] | None = None
        media = next((file for file in self.files if not is_array(file.name)), None)
        if media and len(self._inputs) == 1:  # The first image or recording settles the open sizes.
            ((name, array),) = read_feed([str(media)], network, preprocessing, note).items()
            self._inputs = [self._inputs[0].with_shape(*array.shape).named(name)]
        self._places = [(file, row) for file in self.files for row in range(len(self._read(file)))]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        file, row = self._places[index]
        return self._read(file)[row]

    def _read(self, file: Path) -> list[dict[str, Array]]:
        if not self._last or self._last[0] != file:
            arrays = read_sample(file, self._inputs, self._preprocessing)
            rows = {info.name: _rows(arrays[info.name], info) for info in self._inputs}
            try:
                if len(counts := set(map(len, rows.values()))) > 1:
                    raise InputError(f"its arrays hold different numbers of samples, {sorted(counts)}")
                feeds = (dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True))
                self._last = file, [checked_inputs(feed, self._inputs) for feed in feeds]
            except InputError as error:
                raise InputError(f"{file}: {error}") from None
        return self._last[1]


def _expanded(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (files := [path / name for name in files_in(path) if is_input(name)]):
        raise InputError(f"{path} holds no images, sound, .npy or .npz files")
    return files


def _rows(array: Array, info: TensorInfo) -> list[Array]:
    if info.any_rank:
        return [array]
    if array.ndim == info.rank + 1:
        return list(map(np.asarray, array))
    stacked = array.ndim == info.rank > 0 and info.shape[0] == 1
    return list(array[:, None]) if stacked else [array]


def samples_for(
    model: Model,
    options: Mapping[str, Any],
    paths: Sequence[FileName],
    preprocessing: Preprocessing,
    note: Note,
) -> Samples:
    """Only the model's inputs matter here, and `reference` tells those without compiling anything."""
    with load(model, **{**options, "backends": ["reference"]}) as network:
        return Samples(paths, network, preprocessing, note)
