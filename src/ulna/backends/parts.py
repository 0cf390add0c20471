"""What a backend is given to compile."""

from typing import TYPE_CHECKING, Any

from ulna.backends.flow import Instruction
from ulna.core import frozen
from ulna.graph import Graph, Node

if TYPE_CHECKING:
    from ulna.primitives import View


@frozen
class Recipe:
    """A backend's answer that it takes a node: the kernel's name, and whatever `prepare` needs to make it."""

    kernel: str
    make: Any = None
    share_of_operations: float = 1
    """Of those that define the layer, the share that the kernel does. Winograd's saves some."""


@frozen
class Workload:
    """A node that is validated and has its recipe. On a backend with an arena, its tensors have views."""

    node: Node
    recipe: Recipe
    inputs: tuple["View", ...] = ()
    outputs: tuple["View", ...] = ()


@frozen
class Part:
    """Consecutive layers on one backend. `graph` has them as imported, and `workloads` as they will run."""

    backend: str
    graph: Graph
    workloads: tuple[Workload, ...]
    arena_bytes: int = 0
    copies_saved: int = 0
    """How many tensors lie within another, where they would otherwise have been copied."""
    interpreted: bool = False
    """See `Backend.interprets`."""
    flow: tuple[Instruction, ...] | None = None
    """If it holds If or While, what runs, in place of each workload in turn. See `Backend.takes_flow`."""
