"""What an instruction set tells the kernels."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar, TypeVar

from ulna.core import Array, frozen
from ulna.kernels.frame import to_bytes
from ulna.loops import F32, I16, I32, Kernel, Pointer, Register, Type, join

_Item = TypeVar("_Item")
WIDENING_STEPS = 1.2
"""What ending a chain of `SaturatingDot` costs, in steps of that chain."""


def ahead(items: Iterable[_Item], distance: int) -> Iterator[_Item]:
    """The same items, but each is made, and so has its instructions written, that many turns early."""
    waiting: deque[_Item] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > distance:
            yield waiting.popleft()
    yield from waiting


@frozen
class SaturatingDot:
    """A dot product of bytes in two steps, of which the first saturates. See `splitting`."""

    multiply: Callable[[Register, Register], Register]
    """Gives each half of a lane the sum of its two products, in 16 bits."""
    widen: Callable[[Register], Register]
    """Adds the two halves of each lane."""


class TileSums(ABC):
    """The sums of a register tile, for an instruction set that does better than to broadcast each word of x."""

    rows: ClassVar[int] = 1
    """How many an instruction multiplies at once."""

    @staticmethod
    @abstractmethod
    def tallest(vectors: int) -> int: ...

    @staticmethod
    def arrange(words: Array) -> Array:
        """Puts weights of [..., words of a run, lanes, depth] in the order that it reads them."""
        return words

    @abstractmethod
    def __init__(self, dot: "Dot", initial: Sequence[Sequence[Register]]) -> None:
        """The sums are by vector, then row."""

    @abstractmethod
    def add(self, rows: Sequence[Pointer], words: int, weights: Callable[[int, int], Register]) -> None:
        """Adds the products of each row's next few words. `weights(word, vector)` loads."""

    @abstractmethod
    def totals(self) -> list[Register]:
        """Each row's sums as one vector."""


def interleave(parts: Sequence[Register], type: Type) -> Register:
    """Words of that type, each with one element from every part. Where parts are lacking, it holds anything."""
    lanes, depth = parts[0].lanes, 4 // type.bytes
    if len(parts) == 1 and depth > 1:
        return parts[0].cast(I32)
    picks = (
        place * lanes + lane if place < len(parts) else -1 for lane in range(lanes) for place in range(depth)
    )
    return join(parts).shuffle(picks).cast(type).reinterpret(F32 if type.is_float else I32)


@frozen
class Dot:
    """A multiply and add on 32-bit lanes, each of which holds one float or a few neighboring integers.

    `accumulate(sums, x, weights)` adds to each lane of the sums the products within that lane.
    """

    x: Type
    weights: Type
    accumulate: Callable[[Register, Register, Register], Register]
    cycles: float = 0.5
    """For each vector, when there are enough independent sums."""
    latency: int = 4
    spare_registers: int = 0
    interleave: Callable[[Sequence[Register], Type], Register] = interleave
    saturating: SaturatingDot | None = None
    chain: int = 1
    """With `saturating`, how many words are summed in 16 bits before they are widened."""
    tile: type[TileSums] | None = None
    """In place of the instruction set's."""
    vectors: int = 1
    """How many a depthwise kernel gives it at once."""

    @property
    def depth(self) -> int:
        return 4 // self.x.bytes

    @property
    def sums(self) -> Type:
        return F32 if self.x.is_float else I32


FLOAT = Dot(F32, F32, lambda sums, x, weights: x.multiply_add(weights, sums))


@frozen
class InstructionSet:
    name: str
    needs: frozenset[str]
    """LLVM's names for the features. It may use these alone: an instruction that is missing aborts the process."""
    vector_bytes: int
    registers: int
    pairs: Dot
    """On 16-bit integers, which hold any byte less its zero point."""
    quads: tuple[Dot, ...] = ()
    """On 8-bit integers. A layer takes whichever of these and `pairs` suits its weights."""
    small_quads: tuple[Dot, ...] = ()
    """If it has no `quads`: any that pay where one operand has at most 4 bits."""
    depthwise: tuple[Dot, ...] = ()
    """If a depthwise kernel has its own: any on bytes, and then one that takes all weights."""
    to_bytes: Callable[[Register, Register, Type], Register] = to_bytes
    triple: str = ""
    cpu: str = ""
    core: str = ""
    """The one that exported code is scheduled for, if any."""
    pause: Callable[[Kernel], object] = lambda k: None
    register_class: str = ""
    """Where LLVM's own order would spill a tile, the constraint that pins a vector. See `Register.pinned`."""
    converts_halves: bool = True
    propagates_nan: bool = False
    """Whether its own maximum and minimum of floats do."""
    tile: type[TileSums] | None = None
    in_order: bool = False
    """Whether small cores have it, which stall when an instruction comes too soon after one that it needs."""
    level2_bytes: int = 512 << 10

    @property
    def lanes(self) -> int:
        return self.vector_bytes // 4

    @property
    def is_apple(self) -> bool:
        return "-apple-" in self.triple

    @property
    def features(self) -> str:
        return ",".join(f"+{feature}" for feature in sorted(self.needs))

    def add_small_dots(self, sums: Register, small: Register, words: Register) -> Register:
        """As a `Dot` on bytes. Those of `small` are from 0 to 127, so they suit either sign, and nothing saturates."""
        if quads := self.quads or self.small_quads:
            return quads[0].accumulate(sums, small, words)
        for rise in 8, 0:
            halves = ((x.reinterpret(I16) << rise >> 8).reinterpret(I32) for x in (small, words))
            sums = self.pairs.accumulate(sums, *halves)
        return sums

    def pinned(self, vector: Register) -> Register:
        registers, rest = divmod(vector.lanes * vector.type.bytes, self.vector_bytes)
        if rest or not self.register_class:
            return vector
        if registers == 1:
            return vector.pinned(self.register_class)
        lanes = vector.lanes // registers
        return join([vector.part(at * lanes, lanes).pinned(self.register_class) for at in range(registers)])
