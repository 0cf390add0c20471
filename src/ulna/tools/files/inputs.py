"""From files to the arrays that a model takes."""

import os
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from ulna.core import Array, InputError, ModelError, TensorInfo, is_float
from ulna.runtime.network import Network
from ulna.runtime.source import likely_shapes
from ulna.store.files import FileName
from ulna.tools.files.preprocessing import Preprocessing

Note = Callable[[str], object]
"""Is told, in a sentence, what was done to an input."""

# Convolutional networks halve an image up to five times, and many then need the halves to be whole.
_USUAL_MULTIPLE = 32
_DAMAGE = OSError, ValueError, EOFError, MemoryError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error


def _unheard(sentence: str) -> None:
    pass


def read_feed(
    arguments: Sequence[str],
    network: Network,
    preprocessing: Preprocessing | None = None,
    note: Note = _unheard,
) -> dict[str, Array]:
    """Each argument is FILE or NAME=FILE. Files with no name fill the other inputs, in order."""
    files = _assign(arguments, network.inputs)
    preprocessing = (preprocessing or Preprocessing()).for_network(network)

    def read(multiple: int, note: Note) -> dict[str, Array]:
        return {x.name: read_input(files[x.name], x, preprocessing, note, multiple) for x in network.inputs}

    notes: list[str] = []
    feed = read(1, notes.append)
    try:
        network.prepare(feed)
    except InputError:
        rounded = read(_USUAL_MULTIPLE, note)
        if all(rounded[name].shape == feed[name].shape for name in feed):
            raise
        return rounded
    for sentence in notes:
        note(sentence)
    return feed


def read_input(
    path: FileName,
    info: TensorInfo,
    preprocessing: Preprocessing | None = None,
    note: Note = _unheard,
    multiple: int = 1,
) -> Array:
    """A file of any kind, known by its contents. An image's open sizes are rounded to `multiple`."""
    with _opened(name := os.fspath(path)) as stream:
        return read_stream(stream, name, info, preprocessing or Preprocessing(), note, multiple)


def read_stream(
    stream: BinaryIO,
    name: str,
    info: TensorInfo,
    preprocessing: Preprocessing,
    note: Note = _unheard,
    multiple: int = 1,
) -> Array:
    """The same for a file that is open, or in memory. `name` is for the messages."""
    if kind := _array_kind(stream, name):
        with _loaded(stream, name) as loaded:
            return loaded if kind == "npy" else _member(loaded, info, name)
    from ulna.tools.files import images

    if not (fitted := images.read(stream, name, info, preprocessing, multiple)):
        from ulna.tools.files import sound

        stream.seek(0)
        fitted = sound.read(stream, name, info, preprocessing.sample_rate)
    if not fitted:
        raise InputError(
            f"{name} is not an image, sound, or NumPy's .npy or .npz; "
            "convert other formats, such as HEIC, SVG, M4A or CSV, to PNG, WAV or .npy"
        )
    array, how = fitted
    note(f"{name} -> {info.name}, {array.dtype} {list(array.shape)}: {how}")
    return array


def made_up(inputs: Sequence[TensorInfo], seed: int = 0) -> dict[str, Array]:
    """Random values. Plain wide integers are often indices or masks, so those are all 1."""
    random = np.random.default_rng(seed)

    def values(info: TensorInfo) -> Array:
        if info.dtype.kind in "iu" and (info.quantization or info.dtype.itemsize == 1):
            stored = np.iinfo(info.dtype)
            return random.integers(stored.min, stored.max, info.shape, info.dtype, endpoint=True)
        real = random.uniform(-1, 1, info.shape) if is_float(info.dtype) else np.ones(info.shape)
        return np.asarray(real).astype(info.dtype)

    return {info.name: values(info) for info in inputs}


def feed_or_made_up(
    arguments: Sequence[str] | None, network: Network, preprocessing: Preprocessing, note: Note
) -> Mapping[str, Array]:
    if arguments:
        return read_feed(arguments, network, preprocessing, note)
    obstacles = []
    for shapes in likely_shapes(network.inputs):
        feed = made_up([x.with_shape(*shapes.get(x.name, x.shape)).named(x.name) for x in network.inputs])
        try:
            network.run(feed)
        except (InputError, ModelError) as error:
            obstacles.append(error)
            continue
        network.reset()
        listed = ", ".join(f"{name} {list(x.shape)}" for name, x in feed.items())
        note(f"No input was given, so it is made up: {listed}." + " --shape sets open sizes." * bool(shapes))
        return feed
    raise InputError(f"a made-up input does not suit the model ({obstacles[0]}); give it a real one")


def files_of(arguments: Sequence[str] | None) -> Iterator[str]:
    """The files that these arguments may name, whatever the model's inputs are called."""
    for argument in arguments or ():
        if os.path.exists(argument):
            yield argument
        else:
            yield from (argument[at + 1 :] for at, letter in enumerate(argument) if letter == "=")


def _split(argument: str, names: Sequence[str]) -> tuple[str | None, str]:
    if "=" not in argument or os.path.exists(argument):
        return None, argument
    for name in sorted(names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, argument[len(name) + 1 :]
    name, _, path = argument.partition("=")
    if os.path.exists(path):
        raise InputError(f"there is no input {name!r}; the model's inputs are {list(names)}")
    return None, argument


def _assign(arguments: Sequence[str], inputs: Sequence[TensorInfo]) -> dict[str, str]:
    """The file for each input. An archive serves all the inputs that it has arrays for."""
    names = [info.name for info in inputs]
    files: dict[str, str] = {}
    unnamed = []
    for given, path in (_split(argument, names) for argument in arguments):
        members = _members(path) if given is None else []
        served = [name for name in names if name == given or name in members]
        for name in served:
            if name in files:
                raise InputError(f"input {name!r} is given twice, by {files[name]} and by {path}")
            files[name] = path
        unnamed += [] if served else [path]
    left = [info for info in inputs if info.name not in files]
    if len(unnamed) > len(left):
        raise InputError(f"{unnamed[len(left)]} is one file too many; the model's inputs are {names}")
    if missing := left[len(unnamed) :]:
        wanted = ", ".join(f"{info.name!r} ({info})" for info in missing)
        raise InputError(f"no file is given for {wanted}; give FILE or NAME=FILE for each input")
    return files | {info.name: path for info, path in zip(left, unnamed, strict=True)}


@contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    try:
        if stat.S_ISFIFO(os.stat(path).st_mode):
            raise InputError(f"{path} is a pipe, which can be read only once; save it as a file")
        with open(path, "rb") as stream:
            yield stream
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None


def _array_kind(stream: BinaryIO, name: str) -> str | None:
    if not (start := stream.read(6)):
        raise InputError(f"{name} is empty; it needs to hold an array, an image or sound")
    stream.seek(0)
    kinds = {b"\x93NUMPY": "npy", b"PK": "npz"}
    return next((kinds[x] for x in kinds if start.startswith(x)), None)


@contextmanager
def _loaded(stream: BinaryIO, name: str) -> Iterator[Any]:
    """An array, or an archive whose arrays can be read within the block."""
    try:
        yield np.load(stream, allow_pickle=False)
    except _DAMAGE as error:
        raise InputError(f"cannot read {name} ({error}); it needs to be numbers that NumPy saved") from None


def _members(path: str) -> list[str]:
    """The names in it, if it is an archive."""
    with _opened(path) as stream:
        if _array_kind(stream, path) != "npz":
            return []
        with _loaded(stream, path) as archive:
            return archive.files


def _member(archive: Any, info: TensorInfo, name: str) -> Array:
    if info.name not in archive.files and len(archive.files) != 1:
        raise InputError(f"{name} holds {archive.files}; it needs one array, or one named {info.name!r}")
    member = info.name if info.name in archive.files else archive.files[0]
    if not isinstance(array := archive[member], np.ndarray):
        raise InputError(f"{name} is a ZIP archive, and {member!r} in it is no NumPy array; unpack it")
    return array
