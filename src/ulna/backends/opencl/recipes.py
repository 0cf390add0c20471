"""Which kernel does each primitive, and the schedules that it can have."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

from ulna.backends.opencl import attention, elementwise, rows, winograd
from ulna.backends.opencl.depthwise import depthwise, patches
from ulna.backends.opencl.frame import BYTES_FOR_AN_ARGUMENT, OpenclFrame, Spread
from ulna.backends.opencl.product import compressed
from ulna.backends.opencl.product import primitives as products
from ulna.backends.opencl.product.gated import Gated
from ulna.backends.opencl.product.grouped import Bundled
from ulna.backends.opencl.product.interleaved import Interleaved
from ulna.backends.opencl.product.separable import Separable
from ulna.backends.opencl.target import Target
from ulna.backends.parts import Recipe, Workload
from ulna.core import Refusal
from ulna.core.sizes import hint
from ulna.graph import Node, Value
from ulna.kernels import SHARED
from ulna.primitives import (
    Attention,
    Compute,
    Convolve,
    ConvolveColors,
    Depthwise,
    Multiply,
    MultiplyCodes,
    Rows,
)

# An index has 32 bits, and a tile may reach some way past its tensor's end.
_MOST_ELEMENTS = 2**31 - 2**24
# Packed weights, their bias and zero points, padding, a depthwise filter with its scales, and two flags for faults.
_MOST_OTHER_ARGUMENTS = 11


class Writer(NamedTuple):
    write: Callable[[OpenclFrame], None]
    schedules: Callable[[Workload, Target], Sequence[Any]]
    """Named tuples of integers, with the default first."""


def _spreads(workload: Workload, target: Target) -> list[Spread]:
    """Vectors are narrower where wide ones would leave compute units idle."""
    elements = max(hint(x.info.size) for x in workload.node.outputs)
    crowd = target.units * (target.work_group // 2 if target.chained else 512)
    lanes = sorted((8, 4, 2, 1), key=lambda lanes: elements < crowd * (lanes - 1))
    return [Spread(size, count) for size, count in product(target.work_groups, lanes)]


_WRITERS = {
    **{primitive: Writer(write, _spreads) for primitive, write in SHARED.items()},
    Compute: Writer(elementwise.compute, _spreads),
    Convolve: Writer(products.convolve, products.schedules),
    ConvolveColors: Writer(products.convolve, products.schedules),
    Bundled: Writer(products.convolve, products.schedules),
    Interleaved: Writer(products.convolve, products.schedules),
    Gated: Writer(products.gated, products.schedules),
    Separable: Writer(products.separable, products.schedules),
    winograd.WinogradInput: Writer(winograd.winograd_input, winograd.spreads),
    winograd.WinogradOutput: Writer(winograd.winograd_output, winograd.spreads),
    Multiply: Writer(products.multiply, products.schedules),
    MultiplyCodes: Writer(products.multiply_codes, products.schedules),
    compressed.HalfCodes: Writer(products.multiply_codes, products.schedules),
    compressed.FewRows: Writer(compressed.few_rows, compressed.shares),
    Depthwise: Writer(depthwise, patches),
    Rows: Writer(rows.rows, rows.holds),
    Attention: Writer(attention.attention, attention.schedules),
}


def too_large_to_index(tensors: Sequence[Value]) -> Refusal | None:
    """An open size gets a guard, so a run that is too large is planned anew, and is refused then."""
    large = (x for x in tensors if x.info.size > _MOST_ELEMENTS)
    return next(
        (Refusal("shape", f"{x.info} has more elements than a 32-bit index reaches") for x in large), None
    )


def select(node: Node, target: Target) -> Recipe | Refusal:
    writer, limits, tensors = _WRITERS.get(type(node.layer)), target.limits, node.inputs + node.outputs
    if writer is None:
        return Refusal("layer", f"there is no kernel for {node.layer.kind}")
    if refusal := too_large_to_index(tensors):
        return refusal
    for x in tensors:
        if x.info.nbytes > limits.buffer_bytes:
            reason = f"{x.info} takes {x.info.nbytes:,} bytes, and the device's memory allows {limits.buffer_bytes:,}"
            return Refusal("limit", f"{reason} in one buffer")
    if (needed := (len(tensors) + _MOST_OTHER_ARGUMENTS) * BYTES_FOR_AN_ARGUMENT) > limits.parameter_bytes:
        return Refusal(
            "limit", f"it needs {needed} bytes of arguments, and the device allows {limits.parameter_bytes}"
        )
    return Recipe(writer.write.__name__, writer)
