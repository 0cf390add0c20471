"""Matches a command's arguments to a model's inputs. An argument is FILE, NAME=FILE or NAME=VALUE."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from string import digits

import numpy as np

from ulna.core import Array, InputError, TensorInfo, frozen, is_float
from ulna.tools.files.arrays import array_kind, members_of, opened
from ulna.tools.shapes import AxisSizes, shape_at

_TIME_WORDS = {
    *("in", "input", "old", "past", "prev", "previous", "key_values"),
    *("out", "output", "new", "next", "present", "updated"),
}
"""What exporters add to a state's name, to tell its value before a run from its value after."""


@frozen
class Arguments:
    """What one run takes, by the inputs' names. An input that has neither a file nor a value is one of `states`."""

    files: dict[str, str]
    values: dict[str, Array]
    """As they were written, so not yet of their inputs' shapes and types."""
    states: dict[str, str]
    """For each input that is a state, the output that has its next value."""


def files_of(arguments: Sequence[str] | None) -> Iterator[str]:
    """The files that these arguments may name, whatever the model's inputs are called."""
    for argument in arguments or ():
        if os.path.exists(argument):
            yield argument
        else:
            yield from (argument[at + 1 :] for at, letter in enumerate(argument) if letter == "=")


def for_one_run(
    arguments: Sequence[str], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
) -> Arguments:
    """An archive serves all the inputs that it has arrays for. Other files with no name fill the rest, in order."""
    names, states = [info.name for info in inputs], states_of(inputs, outputs)
    given: dict[str, str] = {}
    values: dict[str, Array] = {}
    unnamed = []
    for own, text in (_split(argument, names) for argument in arguments):
        members = members_of(text) if own is None else []
        served = [name for name in names if name == own or name in members]
        for name in served:
            if name in given:
                raise InputError(f"input {name!r} is given twice, by {given[name]} and by {text}")
            given[name] = text
        if own is not None and not os.path.exists(text) and (value := _literal(text)) is not None:
            values[own] = value
        unnamed += [] if served else [text]
    left = [info for info in inputs if info.name not in given]
    if len(unnamed) != len(left) or not all(map(partial(_takes, states), left, unnamed)):
        # An input and its output may be named as a state's are, as "audio_in" and "audio_out" would be.
        left = [info for info in left if info.name not in states] or left[: bool(unnamed or not given)]
    if len(unnamed) > len(left):
        raise InputError(f"{unnamed[len(left)]} is one file too many; the model's inputs are {names}")
    if missing := left[len(unnamed) :]:
        wanted = ", ".join(f"{info.name!r} ({info})" for info in missing)
        raise InputError(
            f"no file is given for {wanted}; give FILE or NAME=FILE for each input, "
            f"or its value, as in {missing[-1].name}=1"
        )
    files = {name: text for name, text in given.items() if name not in values}
    return Arguments(files | {x.name: path for x, path in zip(left, unnamed, strict=True)}, values, states)


def for_each_run(
    arguments: Sequence[str], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
) -> list[tuple[str | None, Arguments]]:
    """Where there are too many files with no name, and one would do, each has a run of its own, which it names."""
    try:
        return [(None, for_one_run(arguments, inputs, outputs))]
    except InputError as error:
        bare = [x for x in arguments if _split(x, [info.name for info in inputs])[0] is None]
        shared = [x for x in arguments if x not in bare]
        try:
            for_one_run([*shared, *bare[:1]], inputs, outputs)
        except InputError:
            raise error from None
    return [(path, for_one_run([*shared, path], inputs, outputs)) for path in bare]


def _takes(states: Mapping[str, str], info: TensorInfo, path: str) -> bool:
    """Whether the input takes a file with no name. A state takes only arrays."""
    if info.name not in states:
        return True
    with opened(path) as stream:
        return array_kind(stream, path) is not None


def states_of(inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> dict[str, str]:
    """Pairs an input with an output that is like it in type and in name: "state" and "stateN", "h_in" and "h_out"."""
    states: dict[str, str] = {}
    for info in inputs:
        stem = _stem(info.name)
        endings = (
            {stem, *(stem.removesuffix("0") + ending for ending in ("n", "1"))}
            if stem.strip(digits)
            else set()
        )
        like = (x.name for x in outputs if _stem(x.name) in endings and _can_become(x, info))
        if found := [name for name in like if name not in states.values()]:
            states[info.name] = min(found, key=lambda name: _stem(name) != stem)
    return states


def _stem(name: str) -> str:
    words = re.findall(r"key_values|[a-z]+|\d+", name.lower())
    return "".join(word for word in words if word not in _TIME_WORDS)


def _can_become(output: TensorInfo, info: TensorInfo) -> bool:
    sizes = enumerate(zip(output.shape, info.shape, strict=False))
    return (output.dtype, output.quantization, output.rank) == (
        info.dtype,
        info.quantization,
        info.rank,
    ) and all(x == y or axis in (*output.open_axes, *info.open_axes) for axis, (x, y) in sizes)


def _split(argument: str, names: Sequence[str]) -> tuple[str | None, str]:
    if "=" not in argument or os.path.exists(argument):
        return None, argument
    for name in sorted(names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, argument[len(name) + 1 :]
    name, _, text = argument.partition("=")
    if os.path.exists(text) or _literal(text) is not None:
        raise InputError(f"there is no input {name!r}; the model's inputs are {list(names)}")
    return None, argument


def _literal(text: str) -> Array | None:
    """A number, true or false; several of them between commas; or lists of them, as in JSON."""
    readers: tuple[Callable[[], object], ...] = (
        lambda: json.loads(text.lower()),
        lambda: json.loads(f"[{text.lower()}]"),
        lambda: float(text),
        lambda: list(map(float, text.split(","))),
    )
    for read in readers if text else ():
        with suppress(ValueError, RecursionError):
            if (array := np.array(read())).dtype.kind in "biuf":
                return array
    return None


def fitted_value(value: Array, info: TensorInfo, sizes: AxisSizes) -> Array:
    """One number fills the whole input, with `sizes` on its open axes. A flat list lies along the last open axis."""
    if not info.any_rank and value.ndim == 0:
        value = np.full(shape_at(info, sizes), value)
    elif not info.any_rank and value.ndim == 1:
        shape = list(shape_at(info, {}))
        if info.open_axes:
            shape = [1 if axis in info.open_axes else size for axis, size in enumerate(shape)]
            shape[info.open_axes[-1]] = value.size // max(math.prod(shape), 1)
        if math.prod(shape) != value.size:
            raise InputError(f"{value.size} values are given for input {info.name!r}, which is {info}")
        value = value.reshape(shape)
    with np.errstate(all="ignore"):
        stored = info.quantize(value)
    if not (info.quantization or is_float(info.dtype) or np.array_equal(stored, value)):
        raise InputError(f"input {info.name!r} is {info}, which cannot hold {value[stored != value][0]}")
    return stored
