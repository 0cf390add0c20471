"""The layer cases, a file to a family."""

from tests.layers.case import DOUBLE, REAL, given, in_other_types, known
from tests.layers.cases import (
    compressed,
    detection,
    elementwise,
    faults,
    indexing,
    movement,
    normalization,
    product,
    random,
    recurrent,
    reduction,
)
from ulna.layers import Determinant
from ulna.layers.product import Product

FAMILIES = {
    module.__name__.rpartition(".")[2]: module.CASES
    for module in (
        elementwise,
        movement,
        product,
        compressed,
        reduction,
        normalization,
        indexing,
        recurrent,
        detection,
        random,
        faults,
    )
}
FAMILIES["other_types"] = in_other_types([case for family in FAMILIES.values() for case in family])
CASES = [case for family in FAMILIES.values() for case in family]
RARE = known("determinant", Determinant(), given([[1, 2], [3, 4]]), gives=-2, types=DOUBLE + REAL)
"""Those that only `reference` runs."""
ROUNDED = [
    case
    for case in CASES
    if case.type in ("uint8", "int8") and isinstance(getattr(case.layer, "layer", case.layer), Product)
]
"""Those that the `rounding` option changes."""
