"""Plain 128-bit vectors, which LLVM turns into whatever a processor has."""

from ulna.backends.cpu.isa.base import Dot, InstructionSet
from ulna.loops import I16, I32, Register


def _add_pairs(sums: Register, x: Register, weights: Register) -> Register:
    products = x.reinterpret(I16).cast(I32) * weights.reinterpret(I16).cast(I32)
    return sums + (
        products.shuffle(range(0, products.lanes, 2)) + products.shuffle(range(1, products.lanes, 2))
    )


PORTABLE = InstructionSet(
    "portable", frozenset(), 16, 15, Dot(I16, I16, _add_pairs, cycles=1, latency=1, spare_registers=1)
)
