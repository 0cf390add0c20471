"""Every operator that has a function here, by its name with any domain before it."""

from ulna.importers.onnx import (
    attention,
    blocks,
    control,
    elementwise,
    fused,
    grouped,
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

_FAMILIES = (
    attention,
    blocks,
    control,
    elementwise,
    fused,
    grouped,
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
    from ulna.importers.onnx.standard import function_names

    return sorted({*OPERATORS, *function_names()})
