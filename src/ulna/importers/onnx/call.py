"""What an operator's function is given, and what it may give back.

Its first parameter is the `Call`. The node's inputs follow by position and its attributes by name, and the
annotations say which are understood: `axes: Tensor | Ints | None` takes an optional input or an attribute.
A parameter annotated with a dataclass gathers the attributes that are named as its fields.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Protocol, TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ulna.core import ModelError, UnsupportedError, frozen, require
from ulna.graph import Graph, Layer, Value
from ulna.importers.onnx.model import ATTRIBUTE_TYPES, Body, FileNode
from ulna.importers.onnx.tensor import Tensor
from ulna.importers.walk import Scope

T = TypeVar("T")
Item = Tensor | list[Tensor]
"""A tensor, or one of ONNX's sequences."""
Translator = Callable[..., "Result"]
Table = dict[str, Translator]


@frozen
class Continue:
    """Inlines `body` on `inputs`, and then calls `then(call, *the body's outputs, *kept)` for the result.

    Each is a step of its own, so the graph can pause between them.
    """

    body: Body | None = None
    inputs: Sequence[Item | None] = ()
    then: Translator = lambda call, *outputs: outputs
    kept: Sequence[Item] = ()
    trip: int | None = None
    """Which trip this is, if the body is a loop's."""
    is_pure: bool = True
    """Whether `then` may trade places with other operators. A loop's head and the end of its trip may not."""


Result = Item | tuple[Item | None, ...] | Continue


class Call(Protocol):
    """One use of an operator."""

    @property
    def name(self) -> str: ...

    @property
    def opset(self) -> int:
        """The version of the operator's domain."""

    @property
    def outputs(self) -> int:
        """How many outputs the node lists."""

    @property
    def unrolled(self) -> int:
        """How many steps loops and functions have added to the model so far."""

    def require_all_used(self, condition: bool, message: str) -> None:
        """Refuses inputs of which some would have to be ignored, except in a model that a `.ulna` file holds."""

    def wants(self, output: int) -> bool:
        """Whether anything reads that output."""

    def constant(self, array: ArrayLike, dtype: DTypeLike | None = None) -> Tensor: ...

    def once(self, layer: Layer, x: Tensor) -> tuple[Tensor, ...]:
        """Applies a layer, or gives the results that it had on that tensor before, even before a pause."""

    def is_shared(self, value: Value) -> bool:
        """Whether more than one node reads it."""

    def captured(self) -> list[Item]:
        """What the node's subgraphs read from round them, constants and sizes aside."""

    def subgraph(
        self,
        graph: Graph,
        body: Body,
        inputs: Sequence[Tensor],
        captured: Sequence[Tensor],
        trip: Tensor | None = None,
    ) -> list[Item]:
        """Translates a body into another graph, given its stand-ins for `captured()` and a loop's counter."""

    def random_words(self, shape: Sequence[int], seed: float | None) -> tuple[Tensor, ...]:
        """Four tensors of uint32, which are new in each run and in each trip of a loop."""

    def output_name(self, output: int) -> str: ...

    def readers(self, output: int) -> list[FileNode] | None:
        """The nodes that read that output, unless it is also one of its graph's."""

    @property
    def scope(self) -> Scope: ...

    @property
    def graph(self) -> Graph: ...


def choose(what: str, given: object, table: Mapping[Any, T]) -> T:
    """The table's entry for an attribute's value."""
    if given not in table:
        raise UnsupportedError(f"its {what} is {given!r}; Ulna takes {', '.join(map(repr, table))}")
    return table[given]


def support(condition: object, reason: str) -> None:
    """Refuses a valid node unless `condition` holds."""
    if not condition:
        raise UnsupportedError(reason)


@cache
def _parameters(translator: Translator) -> list[inspect.Parameter]:
    return list(inspect.signature(translator).parameters.values())[1:]


def _admitted(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)


def _groups(translator: Translator) -> dict[str, Any]:
    keywords = (x for x in _parameters(translator) if x.kind == x.KEYWORD_ONLY and x.default is x.empty)
    return {x.name: x.annotation for x in keywords if is_dataclass(x.annotation) and x.annotation is not Body}


def unknown_attributes(translator: Translator, step: FileNode) -> list[str]:
    """The node's attributes that the function has no parameter of that name and type for."""
    admitted = {x.name: _admitted(x.annotation) for x in _parameters(translator)}
    admitted |= {x.name: _admitted(x.type) for group in _groups(translator).values() for x in fields(group)}
    return [
        name for name, x in step.protos.items() if ATTRIBUTE_TYPES.get(x.type) not in admitted.get(name, ())
    ]


def invoke(
    translator: Translator, call: Call, inputs: Sequence[Item | None], given: Mapping[str, Any]
) -> Result:
    """Calls the function once the inputs are known to fit its parameters."""
    inputs, given = list(inputs), dict(given)
    for name, group in _groups(translator).items():
        given[name] = group(**{x.name: given.pop(x.name) for x in fields(group) if x.name in given})
    while inputs and inputs[-1] is None:
        inputs.pop()
    parameters = _parameters(translator)
    slots = [x for x in parameters if x.kind != x.KEYWORD_ONLY]
    if slots and slots[-1].kind == inspect.Parameter.VAR_POSITIONAL:
        slots += slots[-1:] * len(inputs)
    support(len(inputs) <= len(slots), f"it has {len(inputs)} inputs; Ulna understands at most {len(slots)}")
    kinds: dict[type, tuple[Any, str]] = {
        Tensor: (Tensor, "a tensor"),
        list: (list[Tensor], "a sequence"),
        NoneType: (NoneType, "absent"),
    }
    for slot, item in zip(slots, inputs, strict=False):
        annotation, words = kinds[type(item)]
        require(annotation in _admitted(slot.annotation), f"its input {slot.name!r} cannot be {words}")
        require(slot.name not in given, f"{slot.name!r} is both an input and an attribute")
    for x in (x for x in parameters if x not in slots[: len(inputs)]):
        if x.default is x.empty and x.kind != x.VAR_POSITIONAL and x.name not in given:
            raise ModelError(f"it has no {x.name!r}")
        if isinstance(x.default, float) and x.name not in given:
            # ONNX's attributes are float32, and so are their defaults. A float64 model shows the difference.
            given[x.name] = float(np.float32(x.default))
    return translator(call, *inputs, **given)
