"""Writes the support matrix, from what each backend answers about the layer cases.

python -m tests.layers.matrix
"""

import textwrap
from collections import defaultdict
from pathlib import Path

import ulna
from tests.layers.batch import BACKENDS, Batch
from tests.layers.case import DOUBLE, EVERY, HYBRID
from tests.layers.cases import CASES, RARE
from ulna.importers import tflite
from ulna.importers.armnn import translation as armnn
from ulna.importers.onnx import operators as onnx
from ulna.layers.functions import BINARY, UNARY

PAGE = Path(__file__).resolve().parents[2] / "docs/reference/support.md"
TYPES = (*DOUBLE, *EVERY, *HYBRID)
HEADING = "## Layers\n"
"""What comes before it on the page is written by hand."""
CLASSES = """\
Those are the kinds that `ulna explain` shows. To [build a graph](../api.md#building-a-graph), use the classes of
`ulna.layers`, of which one may serve several kinds: HardSwish is `Unary("hard_swish")`, MaxPool is `Pool("max", size)`,
and Mean is `Reduce("mean", axes)`. `help` on a class gives its parameters and inputs. The package has:"""


def layer_rows():
    cells = defaultdict(dict)
    simplest = {(case.layer.kind, case.type): case for case in reversed(CASES + RARE)}
    for (kind, type), case in simplest.items():
        graph = Batch.of([case]).graph
        cells[kind][type] = [
            backend
            for backend in BACKENDS
            if all(verdict.supported for verdict in ulna.support(graph, backend))
        ]
    alike = defaultdict(list)
    for kind in sorted(cells):
        alike[tuple("".join(name[0] for name in cells[kind].get(type, ())) for type in TYPES)].append(kind)
    return [(", ".join(alike[row]), *row) for row in sorted(alike, reverse=True)]


def formats():
    return {
        "TFLite": (
            "The builtin operators, then the custom ones:",
            sorted(tflite.OPERATORS, key=lambda name: (not name.isupper(), name)),
        ),
        "ONNX": (
            "These, and every other that the standard defines by a function:",
            sorted(name for name in onnx.OPERATORS if "+" not in name),  # Those are the importer's own pairs.
        ),
        "Arm NN": ("The layers of an `.armnn` file:", sorted(armnn.LAYERS)),
    }


def listed(lead, names):
    return f"{lead}\n\n{textwrap.fill(', '.join(names) + '.', 120)}\n"


def page():
    rows = [("Layers", *TYPES), ["---"] * (1 + len(TYPES)), *layer_rows()]
    return "\n".join(
        [
            PAGE.read_text().partition(HEADING)[0] + HEADING,
            "".join(f"| {' | '.join(row)} |\n" for row in rows),
            listed(CLASSES, ulna.layers.__all__),
            listed("The functions of `Unary`:", sorted(UNARY)),
            listed("The functions of `Binary`:", sorted(BINARY)),
            *(f"## {name} operators\n\n{listed(*operators)}" for name, operators in formats().items()),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
