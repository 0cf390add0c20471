"""Every operator that has a function here, by its name with any domain before it."""

import onnx

from ulna.importers.onnx import (
    attention,
    blocks,
    control,
    elementwise,
    fused,
    indexing,
    integer,
    movement,
    normalization,
    products,
    qlinear,
    quantization,
    random,
    ranges,
    recurrent,
    reductions,
    resize,
    retired,
    sampling,
    sequences,
    spectra,
    windows,
)
from ulna.importers.onnx.call import Table
from ulna.importers.onnx.functions import is_function

_FAMILIES = (
    attention,
    blocks,
    control,
    elementwise,
    fused,
    indexing,
    integer,
    movement,
    normalization,
    products,
    qlinear,
    quantization,
    random,
    ranges,
    recurrent,
    reductions,
    resize,
    retired,
    sampling,
    sequences,
    spectra,
    windows,
)
OPERATORS: Table = {name: function for family in _FAMILIES for name, function in family.OPERATORS.items()}


def supported_operators() -> list[str]:
    """The names of the operators that are taken, with those that the standard defines by a function."""
    schemas = filter(is_function, onnx.defs.get_all_schemas())
    return sorted({*OPERATORS, *(f"{x.domain}.{x.name}".lstrip(".") for x in schemas)})
