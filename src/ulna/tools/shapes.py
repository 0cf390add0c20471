"""Chooses sizes for a model's open axes, where there are no arrays to take them from.

Axes of one name get one size, and a name such as "past + sequence" gets that sum. If the model refuses a guess, an
import with the sizes left open tells which equalities its layers need, and the guess is mended to meet them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

from ulna.core import Error, InputError, ModelError, Shape, Shapes, TensorInfo
from ulna.core.sizes import Assumptions, Fixing, value_of
from ulna.runtime.keys import axes_of_run
from ulna.runtime.source import Source, likely_shapes
from ulna.runtime.stages import FirstStage

T = TypeVar("T")
AxisSizes = Mapping[str, int]
"""Sizes by the names that `open_axes_of` gives."""

_HEIGHTS_OF_TEXT = 48, 32
_FOR_ANY_RANK = (1, 128), (1, 3, 224, 224), (1, 224, 224, 3), (1, 128, 128), (128,)


def open_axes_of(info: TensorInfo) -> dict[int, str]:
    """The name of each open axis: the file's, or else one like "image[2]"."""
    return {
        axis: name or f"{info.name}[{axis}]"
        for axis, name in zip(info.open_axes, info.axis_names, strict=True)
    }


def names_of_symbols(inputs: Sequence[TensorInfo], shapes: Mapping[str, Shape]) -> list[str]:
    """Those of all the open axes, in the order that a run of these shapes numbers them."""
    return [
        name
        for x in inputs
        for name in (
            [f"{x.name}[{axis}]" for axis in range(len(shapes[x.name]))]
            if x.any_rank
            else open_axes_of(x).values()
        )
    ]


def sizes_in(shapes: Mapping[str, Shape], inputs: Sequence[TensorInfo]) -> dict[str, int]:
    """The sizes that those shapes give to open axes. If axes of one name differ, it is the least."""
    sizes: dict[str, int] = {}
    for info in inputs:
        if len(shape := shapes.get(info.name, ())) == info.rank and not info.any_rank:
            for axis, name in open_axes_of(info).items():
                sizes[name] = min(shape[axis], sizes.get(name, shape[axis]))
    return sizes


def shape_at(info: TensorInfo, sizes: AxisSizes) -> Shape:
    """An open axis that `sizes` does not settle is empty if its name says that it holds the past, and otherwise 1."""

    def size_of(name: str) -> int:
        if name in sizes:
            return sizes[name]
        if len(terms := _terms(name)) > 1:
            return sum(int(term) if term.isdecimal() else size_of(term) for term in terms)
        return 0 if "past" in name.lower() else 1

    names = open_axes_of(info)
    return tuple(size_of(names[axis]) if axis in names else size for axis, size in enumerate(info.shape))


def _terms(name: str) -> list[str]:
    return [term.strip() for term in name.split("+")]


def with_suitable_shapes(
    attempt: Callable[[dict[str, Shape]], T],
    source: Source,
    fixed: Shapes,
    inputs: Sequence[TensorInfo],
    wanted: AxisSizes | None = None,
) -> T:
    """Calls `attempt` with shapes for the inputs that have open axes, until it takes some without an error.

    `fixed` is the option `shapes`, and `wanted` has the sizes that the user chose. If the model takes no guess,
    the error is that of the first.
    """
    resizable, wanted = [info for info in inputs if info.open_axes], wanted or {}
    names = list(
        dict.fromkeys(name for x in resizable if not x.any_rank for name in open_axes_of(x).values())
    )
    if unknown := [name for name in wanted if name not in names]:
        advice = "; give the shape of an input of unknown rank with --shape" * any(x.any_rank for x in inputs)
        raise InputError(f"a size is given for {unknown[0]!r}, but the model's open axes are {names}{advice}")
    tried: list[dict[str, Shape]] = []
    obstacles: list[Error] = []
    for shapes in _candidates(source, fixed, resizable, wanted):
        if shapes not in tried:
            tried.append(shapes)
            try:
                return attempt(shapes)
            except (InputError, ModelError) as error:
                obstacles.append(error)
    raise obstacles[0]


def _candidates(
    source: Source, fixed: Shapes, inputs: Sequence[TensorInfo], wanted: AxisSizes
) -> Iterator[dict[str, Shape]]:
    equalities = cache(partial(_equalities, source, fixed, inputs))
    for likely in _likely(inputs):
        sizes = sizes_in(likely, inputs)
        sums = [x for x in sizes if "+" in x and all(t in sizes or t.isdecimal() for t in _terms(x))]
        sizes = {name: 1 if "batch" in name.lower() else sizes[name] for name in sizes if name not in sums}
        for free in _FOR_ANY_RANK:
            guess = {x.name: free if x.any_rank else shape_at(x, {**sizes, **wanted}) for x in inputs}
            yield guess
            if inputs:
                key, values = axes_of_run(inputs, list(guess.values()))
                chosen = list(map(wanted.get, names_of_symbols(inputs, guess)))
                yield _filled(guess, inputs, _solved(*equalities(key), values, chosen))


def _likely(inputs: Sequence[TensorInfo]) -> Iterator[dict[str, Shape]]:
    """A model that reads lines of text leaves their height open, and yet takes only one."""
    best, *others, least = likely_shapes(inputs)
    yield from (best, *others)
    rows = {x.name: x.open_axes[-2] for x in inputs if x.rank == 4 and len(set(x.open_axes) - {0}) > 1}
    for height in _HEIGHTS_OF_TEXT:
        yield best | {
            name: (*best[name][:axis], height, *best[name][axis + 1 :]) for name, axis in rows.items()
        }
    yield least


def _equalities(
    source: Source, fixed: Shapes, inputs: Sequence[TensorInfo], key: Any
) -> tuple[FirstStage, Assumptions]:
    """What the model's layers need of the open sizes, as far as an import gets."""
    stage, assumptions = FirstStage(source, fixed, inputs, key), Assumptions(None)
    with assumptions.in_force(), suppress(Exception, Fixing):
        stage.graph()
    return stage, assumptions


def _solved(
    stage: FirstStage, assumptions: Assumptions, guess: Sequence[int], wanted: Sequence[int | None]
) -> list[int]:
    """A value for each symbol. One that an equality gives in terms of others follows them, unless it is wanted."""
    with assumptions.in_force():
        formulas = [
            x.size if x in assumptions.fixed else assumptions.simplified(x.size) for x in stage.symbols
        ]
    pairs = list(zip(formulas, wanted, strict=True))
    chosen = {formula: size for formula, size in pairs if size is not None}
    free = [chosen.get(x.size, guess[x.number]) for x in stage.symbols]
    return [max(value_of(formula, free), 0) if size is None else size for formula, size in pairs]


def _filled(
    guess: Mapping[str, Shape], inputs: Sequence[TensorInfo], values: Sequence[int]
) -> dict[str, Shape]:
    """With the symbols' values on the open axes, in order."""
    pending = iter(values)
    return {
        x.name: tuple(
            next(pending) if x.any_rank or axis in x.open_axes else size
            for axis, size in enumerate(guess[x.name])
        )
        for x in inputs
    }
