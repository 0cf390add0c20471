"""From a graph and the options of `ulna.load` to a plan. It compiles nothing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ulna.backends.base import Backend
from ulna.core.errors import needs_memory
from ulna.core.placement import FallbackWarning
from ulna.options import Options
from ulna.runtime.fallback import warn_caller

if TYPE_CHECKING:
    from ulna.graph import Graph, Value
    from ulna.optimizer import Plan


def at_precision(graph: "Graph", options: Options) -> "Graph":
    """With each tensor in the type that it will be stored in."""
    from ulna.graph import every_node
    from ulna.layers import Philox
    from ulna.rewrites.headroom import with_headroom
    from ulna.rewrites.precision import to_float16

    if options.precision == "float16":
        # The layers of a random operator share its name. In float16 its fractions could round up to 1.
        drawing = {node.name for node in every_node(graph) if isinstance(node.layer, Philox)}
        graph = to_float16(graph, drawing.union(options.keep_float32))
    return with_headroom(graph)


@needs_memory
def plan_for(graph: "Graph", backends: Sequence[Backend]) -> "Plan":
    from ulna.optimizer import make_plan
    from ulna.optimizer.footprint import check_footprint

    def states_last(ports: dict[str, "Value"]) -> dict[str, "Value"]:
        return {
            name: ports[name]
            for name in [*(name for name in ports if name not in graph.states), *graph.states]
        }

    graph = graph.derive(graph.nodes, states_last(graph.outputs))
    graph.inputs = states_last(graph.inputs)
    with np.errstate(all="ignore"):  # NaN and infinity in a model's constants are values like any other.
        plan = make_plan(at_precision(graph, backends[0].options), backends)
    check_footprint(plan)
    slow = [row for row in plan.placement if row.backend == "reference"]
    if slow and backends[0].options.has_default_backends:
        reasons = "".join(f"\n  {row.layer!r} ({row.kind}): {row.refusals.get('cpu')}" for row in slow[:10])
        warn_caller(FallbackWarning(f"{len(slow)} layer(s) run on the slow reference backend:{reasons}"))
    return plan
