"""What a backend is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar

from ulna.core import Array, Refusal
from ulna.options import Options

if TYPE_CHECKING:
    from ulna.backends.parts import Part, Recipe
    from ulna.graph import Graph, Node


class Executable(ABC):
    """A part, configured once and from then on only executed. Only one thread runs it at a time."""

    takes_device_arrays = False
    """Whether `run` also takes `pyopencl` arrays that were made with its backend's `command_queue`."""

    @abstractmethod
    def run(self, *arrays: Array) -> object:
        """Takes the part's inputs and then its outputs to fill, each dense and of the right shape and type."""

    def resize(self, sizes: Sequence[int]) -> None:  # noqa: B027
        """Gives the value of each symbol, for the runs that follow. See `Backend.takes_open_sizes`."""

    def profile(self, *arrays: Array) -> Sequence[tuple[int, int]] | None:
        """Runs, and gives each workload's start and end in nanoseconds, by the device's own clock.

        None means that it cannot tell them apart, and the part is then timed as a whole.
        """
        self.run(*arrays)
        return None

    def profiled_workloads(self) -> Sequence[int] | None:
        """The number of the workload behind each of the latest profile's times, for a part that has a `flow`."""
        return None

    def clone(self, backends: Sequence["Backend"]) -> "Executable":
        """One that can run at the same time as this, on another network's instances of the backends."""
        return self

    def close(self) -> None:  # noqa: B027
        """Frees what it holds."""


class Backend(ABC):
    """One instance serves one network."""

    alignment: ClassVar[int | None] = None
    """If set, `lower` gives primitives, and the optimizer lays them out in an arena with this alignment."""
    interprets: ClassVar[bool] = False
    """Whether it runs the layers' definitions, so that the limits apply to the time and memory that those take."""

    takes_open_sizes: ClassVar[bool] = False
    """Whether shapes may hold a `Size`. If not, it only ever sees integers, and compiles for each shape."""
    takes_flow: ClassVar[bool] = False
    """Whether it runs If and While itself, in a plan that is all its own. It then gets that plan as one part."""

    def __init__(self, name: str, options: Options) -> None:
        self.name, self.options = name, options

    @classmethod
    def devices(cls) -> list[dict[str, Any]]:
        """For `ulna devices`: each one's "name" and other traits. A `DeviceError` says why there is none."""
        return []

    def obstacle(self) -> str | None:
        """Why it can run nothing at all here, if that is so."""
        return None

    def compiling(self) -> AbstractContextManager[None]:
        """Goes round the planning and the preparing of one variant, for a backend that can start early."""
        return nullcontext()

    def lower(self, graph: "Graph") -> "Graph":
        """Applies the backend's rewrites. It may raise `Refusal`."""
        return graph

    @abstractmethod
    def select(self, node: "Node") -> "Recipe | Refusal":
        """Whether it takes a lowered node, and how. This is the one question that a backend answers."""

    def repeated(self, part: "Part") -> Sequence[range]:
        """The stretches of a part's workloads that may run several times over, for one slice of a batch at a time."""
        return ()

    @abstractmethod
    def prepare(self, part: "Part") -> Executable:
        """Compiles a part's workloads, or takes its whole graph as one step."""

    def command_queue(self) -> Any:
        """Its `pyopencl.CommandQueue`, if a run's arrays can stay on its device."""
        return None

    def close(self) -> None:  # noqa: B027
        """Frees what its executables share."""


def named(backends: Sequence[Backend], name: str) -> Any:
    return next(backend for backend in backends if backend.name == name)
