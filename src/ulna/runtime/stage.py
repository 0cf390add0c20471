"""A graph, compiled. Most networks have one; another shape or a `Remainder` makes another."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from ulna.backends.base import Backend, Executable, Part, named
from ulna.core import Array, TensorInfo
from ulna.core.errors import needs_memory
from ulna.core.placement import Placement
from ulna.graph import ENTROPY, Graph, Remainder
from ulna.graph.ports import inputs_of, outputs_of
from ulna.runtime.entropy import Entropy
from ulna.runtime.planning import plan_for

if TYPE_CHECKING:
    from ulna.optimizer import Plan


@dataclass(frozen=True)
class Stage:
    """The executable takes the inputs, the states, the outputs and the states' next values, in that order."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    placement: tuple[Placement, ...]
    executable: Executable
    states: dict[str, Array] = field(default_factory=dict)
    """Their initial values."""
    remainder: Remainder | None = None

    def state_arrays(
        self, state: Mapping[str, Array], entropy: Entropy
    ) -> tuple[list[Array], dict[str, Array]]:
        """The states' present values, and room for their next. One whose shape has changed starts over."""
        present = []
        for name, initial in self.states.items():
            value = entropy() if name == ENTROPY else state.get(name, initial)
            present.append(value if value.shape == initial.shape else initial)
        return present, {name: np.empty_like(initial) for name, initial in self.states.items()}

    def clone(self, backends: Sequence[Backend]) -> "Stage":
        return replace(self, executable=self.executable.clone(backends))


def compile_stage(graph: Graph, backends: Sequence[Backend]) -> Stage:
    return stage_of(plan_for(graph, backends), lambda part: named(backends, part.backend).prepare(part))


@needs_memory
@np.errstate(all="ignore")
def stage_of(plan: "Plan", prepare_part: Callable[[Part], Executable]) -> Stage:
    from ulna.runtime.execution import prepare

    graph = plan.graph
    return Stage(
        inputs_of(graph),
        outputs_of(graph),
        plan.placement,
        prepare(plan, prepare_part),
        {name: initial.copy() for name, initial in graph.states.items()},
        graph.remainder,
    )
