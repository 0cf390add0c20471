"""What a plan is made of."""

from ulna.backends.parts import Part
from ulna.core import frozen
from ulna.core.placement import Placement
from ulna.graph import Graph
from ulna.graph.ports import ports_of


@frozen
class Control:
    """An If, a While or a Debug, with a plan for each of its graphs. `graph` holds just that node."""

    graph: Graph
    plans: tuple["Plan", ...]


Step = Part | Control


@frozen
class Plan:
    """Tensors pass from step to step in the host's memory, which a device copies or imports."""

    graph: Graph
    steps: tuple[Step, ...]
    placement: tuple[Placement, ...]
    joined: Part | None = None
    """All the steps as one part, where a backend runs that in their place. See `Backend.takes_flow`."""

    @property
    def parts(self) -> list[Part]:
        """With those inside control flow."""
        parts = []
        for step in self.steps:
            parts += [step] if isinstance(step, Part) else [x for plan in step.plans for x in plan.parts]
        return parts

    @property
    def only_step(self) -> Step | None:
        """If it has just one, whose inputs and outputs are the plan's own."""
        is_all = len(self.steps) == 1 and ports_of(self.steps[0].graph) == ports_of(self.graph)
        return self.steps[0] if is_all else None
