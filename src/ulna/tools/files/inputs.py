"""From files and literal values to the arrays that a model takes."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from ulna.core import Array, InputError, ModelError, Shape, TensorInfo, is_float
from ulna.runtime.network import Network, origin_of
from ulna.store.files import FileName
from ulna.tools.files.arguments import Arguments, fitted_value, for_one_run
from ulna.tools.files.arrays import array_kind, loaded, member_for, opened
from ulna.tools.files.preprocessing import Preprocessing
from ulna.tools.shapes import AxisSizes, sizes_in, with_suitable_shapes

if TYPE_CHECKING:
    from ulna.tools.files.sound import Windows

Note = Callable[[str], object]
"""Is told, in a sentence, what was done to an input."""

# Convolutional networks halve an image up to five times, and many then need the halves to be whole.
_USUAL_MULTIPLE = 32
_MOST_LISTED = 4


def _unheard(sentence: str) -> None:
    pass


def read_feed(
    arguments: Sequence[str],
    network: Network,
    preprocessing: Preprocessing | None = None,
    note: Note = _unheard,
) -> dict[str, Array]:
    """Each argument is FILE, NAME=FILE or NAME=VALUE. Files with no name fill the other inputs, in order."""
    given = for_one_run(arguments, network.inputs, network.outputs)
    return feed_for(given, network, preprocessing or Preprocessing(), note, {})


def feed_for(
    given: Arguments, network: Network, preprocessing: Preprocessing, note: Note, ready: Mapping[str, Array]
) -> dict[str, Array]:
    """Reads the inputs that are not `ready`, and prepares the network for them. A state starts as zeros."""
    preprocessing, infos = preprocessing.for_network(network), {x.name: x for x in network.inputs}

    def read(multiple: int, note: Note) -> dict[str, Array]:
        feed = dict(ready)
        for name, path in given.files.items():
            if name not in ready:
                feed[name] = read_input(path, infos[name], preprocessing, note, multiple)
        feed |= {name: fitted_value(x, infos[name], {}) for name, x in given.values.items() if x.ndim}
        sizes = sizes_in({name: x.shape for name, x in feed.items()}, network.inputs)
        if zeros := [name for name in infos if name not in feed and name not in given.values]:
            note(f"These are taken as states, and start as zeros: {_listed(zeros)}.")
        for name in [name for name in infos if name not in feed]:
            feed[name] = fitted_value(given.values.get(name, np.array(0)), infos[name], sizes)
        return {name: feed[name] for name in infos}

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


def _listed(items: Sequence[str]) -> str:
    rest = len(items) - _MOST_LISTED
    return ", ".join(items) if rest < 2 else f"{', '.join(items[:_MOST_LISTED])} and {rest} more"


def read_input(
    path: FileName,
    info: TensorInfo,
    preprocessing: Preprocessing | None = None,
    note: Note = _unheard,
    multiple: int = 1,
) -> Array:
    """A file of any kind, known by its contents. An image's open sizes are rounded to `multiple`."""
    with opened(name := os.fspath(path)) as stream:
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
    if kind := array_kind(stream, name):
        with loaded(stream, name) as contents:
            return contents if kind == "npy" else member_for(contents, info, name)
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


def read_windows(path: str, info: TensorInfo, preprocessing: Preprocessing, note: Note) -> "Windows | None":
    """The whole of a recording, in windows of the input's length. None if the file is not sound."""
    with opened(path) as stream:
        if array_kind(stream, path):
            return None
        from ulna.tools.files import images

        if images.is_image(stream):
            return None
        from ulna.tools.files import sound

        stream.seek(0)
        if found := sound.read_windows(stream, path, info, preprocessing.sample_rate):
            note(f"{path} -> {info.name}, {info.dtype} {list(found[0].arrays.shape[1:])}: {found[1]}")
        return found[0] if found else None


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


def made_up_for(inputs: Sequence[TensorInfo], shapes: Mapping[str, Shape]) -> dict[str, Array]:
    return made_up([x.with_shape(*shapes.get(x.name, x.shape)).named(x.name) for x in inputs])


def made_up_feed(network: Network, sizes: AxisSizes | None = None) -> dict[str, Array]:
    """One that the network has run on, so it has compiled all that the feed needs. It clears the state."""

    def attempt(shapes: Mapping[str, Shape]) -> dict[str, Array]:
        network.run(feed := made_up_for(network.inputs, shapes))
        network.reset()
        return feed

    source, options = origin_of(network)
    try:
        return with_suitable_shapes(attempt, source, options.shapes, network.inputs, sizes)
    except ModelError as error:
        raise InputError(str(error)) from None


def prepare_typical(network: Network) -> None:
    """Compiles the variant that runs will most likely need, if the model takes any typical sizes."""
    source, options = origin_of(network)
    with suppress(InputError, ModelError):
        with_suitable_shapes(lambda x: network.prepare(shapes=x), source, options.shapes, network.inputs)


def feed_or_made_up(
    arguments: Sequence[str] | None,
    network: Network,
    preprocessing: Preprocessing,
    note: Note,
    sizes: AxisSizes | None = None,
) -> Mapping[str, Array]:
    """`sizes` are for the open axes of an input that is made up."""
    if arguments and sizes:
        raise InputError("--size is for a made-up input; give it or your own inputs, not both")
    if arguments:
        return read_feed(arguments, network, preprocessing, note)
    try:
        feed = made_up_feed(network, sizes)
    except InputError as error:
        if sizes:
            raise
        raise InputError(f"a made-up input does not suit the model ({error}); give it a real one") from None
    listed = _listed([f"{name} {list(x.shape)}" for name, x in feed.items()])
    is_open = not sizes and any(x.open_axes for x in network.inputs)
    note(f"No input was given, so it is made up: {listed}." + " --size sets open sizes." * is_open)
    return feed
