"""The functions at the top of `ulna`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ulna import backends
from ulna.core import Shapes
from ulna.core.errors import needs_memory
from ulna.core.forks import delaying_forks
from ulna.options import Options
from ulna.runtime.network import Network
from ulna.runtime.source import Model, Source, opened

if TYPE_CHECKING:
    from ulna.graph import Graph
    from ulna.optimizer import Plan, Verdict


def load(model: Model, **options: Any) -> Network:
    """Loads a model, given as a path, bytes or a `Graph`. docs/api.md lists the options.

    A model of fixed shapes is compiled now, and one with open axes by its first run or by `prepare`.
    """
    return Network(*opened(model, options))


def read(
    model: Model,
    shapes: Shapes | None = None,
    signature: str | None = None,
    outputs: Sequence[str | int] | None = None,
) -> "Graph":
    """Imports a model's layers, with its constants folded."""
    options = Options.of({"shapes": shapes, "signature": signature, "outputs": outputs})
    return Source(model, options).graph(options.shapes)


@delaying_forks()
def optimize(graph: Model, **options: Any) -> "Plan":
    """Places the layers and plans their memory, as `load` would, and compiles nothing."""
    from ulna.runtime.planning import plan_for

    source, chosen = opened(graph, options)
    return plan_for(source.typical_graph(chosen), backends.create(chosen))


@needs_memory
@delaying_forks()
def support(graph: Model, backend: str, **options: Any) -> list["Verdict"]:
    """Whether that backend takes each layer, and why not."""
    from ulna.optimizer import verdicts
    from ulna.runtime.planning import at_precision

    source, chosen = opened(graph, {**options, "backends": [backend]})
    layers = at_precision(source.typical_graph(chosen), chosen)
    return list(verdicts(layers, backends.create(chosen)[0]))
