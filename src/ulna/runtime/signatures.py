"""Translates between a signature's names and those of the tensors that they stand for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ulna.core import Array, InputError, TensorInfo

if TYPE_CHECKING:
    from ulna.core.signature import Signature


def to_tensors(given: Any, ports: Mapping[str, TensorInfo], role: str) -> Any:
    """A feed or `out`, by the tensors' names."""
    if not isinstance(given, Mapping):
        if len(ports) != 1:
            raise InputError(
                f"one array was given, but the signature's {role}s are {list(ports)}; give {{name: array}}"
            )
        given = dict.fromkeys(ports, given)
    for name in given:
        if name not in ports:
            raise InputError(f"there is no {role} {name!r}; the signature's {role}s are {list(ports)}")
    return {ports[name].name: x for name, x in given.items()}


def from_tensors(results: dict[str, Array], signature: "Signature") -> dict[str, Array]:
    return {name: results[info.name] for name, info in signature.outputs.items()}


def renamed(inputs: Sequence[TensorInfo], signature: "Signature") -> list[TensorInfo]:
    """The inputs of the signature's subgraph, with the signature's names."""
    own = {info.name: info for info in inputs}
    return [own[x.name].named(name, own[x.name].open_axes) for name, x in signature.inputs.items()]
