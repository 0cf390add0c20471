"""Which of a model's tensors go in and come out."""

from collections.abc import Iterable
from typing import NamedTuple

from ulna.core.errors import InputError
from ulna.core.types import Shape


class Selection(NamedTuple):
    """The defaults give the model as its file declares it. Each selection is imported and compiled on its own."""

    signature: str | int | None = None
    """A TFLite model's signature by name, or one of its subgraphs by number."""
    outputs: tuple[str | int, ...] | None = None
    """Tensors to give in place of the model's outputs. A TFLite model's may be given by index."""
    optional_inputs: tuple[str, ...] = ()
    """The ONNX inputs that are fed, although they have defaults."""
    resized: tuple[tuple[Shape, tuple[int, ...]], ...] = ()
    """For each of a TFLite model's inputs, a shape and its open axes, in place of those in the file."""


def no_tensor(name: str | int, known: Iterable[str]) -> InputError:
    """For an output that was chosen and does not exist."""
    from difflib import get_close_matches

    similar = get_close_matches(str(name), list(known), 3, 0.4)
    advice = f"the nearest names are {similar}" if similar else "`ulna explain` lists its layers"
    return InputError(f"the model has no tensor {name!r} to give as an output; {advice}")
