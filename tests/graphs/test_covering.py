"""The variants that `compile --code` finds serve every run of a random graph."""

import pytest

import ulna
from tests.graphs import formulas  # noqa: F401  It adds its moves.
from tests.graphs.moves import drawn
from tests.graphs.runs import model_of
from ulna.runtime.covering import cover
from ulna.runtime.keys import axes_of_run
from ulna.runtime.variant import Idle
from ulna.runtime.variants import Variants


@pytest.mark.filterwarnings(
    "ignore:.*more than 128 variants"
)  # Those that are left out are for the rarest runs.
@pytest.mark.parametrize("seed", [*range(30), 145, 169, 981, 1361, 1966])
def test_no_run_needs_another_variant(seed, monkeypatch):
    monkeypatch.setattr(Variants, "_preparing", lambda *given: lambda part: Idle())
    sketch = drawn(seed, True)
    with ulna.load(model_of([sketch], named=seed % 5 > 1), backends=["cpu"], cache=False) as network:
        variants = network._main.variants
        found = cover(variants)
        for run in sketch.runs:
            shapes = [sketch.known[sketch.graph.inputs[x.name]].values[run].shape for x in variants.resizable]
            sizes = axes_of_run(variants.resizable, shapes)[1]
            assert any(variant.guards.hold(sizes) for variant in found), sizes
