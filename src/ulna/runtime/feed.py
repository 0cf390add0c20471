"""Checks the arrays that a caller gives to `Network.run`."""

from collections.abc import Mapping, Sequence

import numpy as np

from ulna.core import Array, InputError, Shape, TensorInfo
from ulna.core.types import ArrayLike

Feed = Mapping[str, ArrayLike] | ArrayLike
Buffers = Mapping[str, Array] | Array | None


def checked_inputs(feed: Feed, inputs: Sequence[TensorInfo]) -> dict[str, Array]:
    """Dense arrays by name, in the order of the model's inputs."""
    if (
        type(feed) is dict
        and len(feed) == len(inputs)
        and all(_is_ready(feed.get(x.name), x) for x in inputs)
    ):
        return {info.name: feed[info.name] for info in inputs}
    names = [info.name for info in inputs]
    if not isinstance(feed, Mapping):
        if len(names) != 1:
            raise InputError(f"one array was given, but the model's inputs are {names}; give {{name: array}}")
        feed = {names[0]: feed}
    if unknown := [name for name in feed if name not in names]:
        raise InputError(f"there is no input {unknown[0]!r}; the model's inputs are {names}")
    if missing := [info for info in inputs if info.name not in feed]:
        raise InputError(f"input {missing[0].name!r} is missing; the model takes {missing[0]} there")
    return {info.name: _checked(feed[info.name], info, position) for position, info in enumerate(inputs)}


def _is_ready(x: object, info: TensorInfo) -> bool:
    return type(x) is np.ndarray and x.dtype == info.dtype and x.flags.c_contiguous and _fits(x.shape, info)


def checked_shapes(shapes: Mapping[str, Sequence[int]], inputs: Sequence[TensorInfo]) -> list[Shape]:
    """One for each input that has open axes. One that is left out takes its sizes from axes of the same names."""
    infos, named = {info.name: info for info in inputs}, dict[str | None, int]()
    for name, shape in shapes.items():
        if name not in infos:
            raise InputError(f"a shape is given for {name!r}, but the model's inputs are {list(infos)}")
        if not _fits(tuple(shape), info := infos[name]):
            raise InputError(f"the shape of {name!r} is given as {list(shape)}; the model takes {info}")
        named |= {own: shape[axis] for axis, own in zip(info.open_axes, info.axis_names, strict=True) if own}

    def shape_of(info: TensorInfo) -> Shape:
        if info.name in shapes:
            return tuple(shapes[info.name])
        if not named.keys() >= set(info.axis_names):
            raise InputError(f"no shape is given for {info.name!r}, which is {info}")
        found = dict(zip(info.open_axes, map(named.__getitem__, info.axis_names), strict=True))
        return tuple(found.get(axis, size) for axis, size in enumerate(info.shape))

    return [shape_of(info) for info in inputs if info.open_axes]


def _checked(given: ArrayLike, info: TensorInfo, position: int) -> Array:
    try:
        only_dlpack = hasattr(given, "__dlpack__") and not hasattr(given, "__array__")
        array = np.from_dlpack(given) if only_dlpack else np.asarray(given)  # type: ignore[arg-type]
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"input {info.name!r} is not an array ({error}); the model takes {info}") from None
    # Python's own numbers have no type to be wrong, so long as their values fit.
    if (
        isinstance(given, list | tuple | int | float)
        and not isinstance(given, np.generic)
        and array.dtype.kind in "biuf"
    ):
        with np.errstate(all="ignore"):
            converted = array.astype(info.dtype)
        array = converted if info.dtype.kind == "f" or np.array_equal(converted, array) else array
    both_text = {array.dtype.kind, info.dtype.kind} <= set("OUS")
    right_type = both_text or array.dtype.newbyteorder("=") == info.dtype
    if right_type and _fits(array.shape, info):
        return np.asarray(array, info.dtype, order="C")
    if array.dtype.kind in "OUS" and not both_text:
        held = "Python objects" if array.dtype.kind == "O" else "text"
        found = f"holds {held}" if array.ndim else f"is of the type {type(given).__name__}"
        raise InputError(
            f"input {info.name!r} {found}; the model takes {info}.\n"
            "Give a NumPy array of numbers: decode a file, or tokenize a text, first."
        )
    advice = []
    if not _fits(array.shape, info):
        batched = _fits((1, *array.shape), info)
        advice.append(
            "add a batch axis"
            if batched
            else f"reshape it, or load with shapes={{{info.name!r}: {array.shape}}}"
        )
    if not right_type:
        real = info.quantization and array.dtype.kind == "f"
        how = f"network.inputs[{position}].quantize(array)" if real else f"array.astype(np.{info.dtype})"
        advice.append(f"convert with {how}")
    sentence = ", and ".join(advice)
    raise InputError(
        f"input {info.name!r} is {array.dtype} {list(array.shape)}; the model takes {info}.\n"
        f"{sentence[0].upper()}{sentence[1:]}."
    )


def _fits(shape: tuple[int, ...], info: TensorInfo) -> bool:
    if len(shape) != len(info.shape):
        return info.any_rank
    # A decoder has dozens of inputs to check for each token, and `all` takes twice as long.
    for axis, size in enumerate(info.shape):  # noqa: SIM110
        if size != shape[axis] and axis not in info.open_axes:
            return False
    return True


def checked_buffers(out: Buffers, outputs: Sequence[TensorInfo]) -> Mapping[str, Array]:
    """The caller's buffers by name. They need not cover every output."""
    infos = {info.name: info for info in outputs}
    if out is None:
        return {}
    if not isinstance(out, Mapping):
        if len(infos) != 1:
            raise InputError(
                f"out is one array, but the model's outputs are {list(infos)}; give {{name: array}}"
            )
        out = {outputs[0].name: out}
    for name, buffer in out.items():
        if name not in infos:
            raise InputError(f"there is no output {name!r}; the model's outputs are {list(infos)}")
        wanted = f"it needs to be a writable array of {infos[name].named(name)}"
        if not isinstance(buffer, np.ndarray) or not buffer.flags.writeable:
            raise InputError(f"the buffer for output {name!r} cannot be written; {wanted}")
        if (buffer.shape, buffer.dtype) != (infos[name].shape, infos[name].dtype):
            raise InputError(
                f"the buffer for output {name!r} is {buffer.dtype} {list(buffer.shape)}; {wanted}"
            )
    return out
