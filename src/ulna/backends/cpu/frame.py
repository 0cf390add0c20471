"""How a kernel meets the driver: see `abi`."""

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ulna.backends.cpu.isa.base import InstructionSet
from ulna.core import round_up
from ulna.core.sizes import hint
from ulna.graph import Node
from ulna.kernels.frame import Argument, Frame
from ulna.loops import INDEX, U8, Pointer, Register, Type, join
from ulna.primitives import Primitive, View


class CpuFrame(Frame):
    whole_rows = True
    whole_image = True
    """Whether all of the first input is there at once. See `image`."""

    def __init__(
        self,
        node: Node,
        inputs: Sequence[View],
        outputs: Sequence[View],
        isa: InstructionSet,
        threads: int,
        written: Container[Hashable] = (),
    ) -> None:
        """`written` has the `choices` of the kernels so far whose nodes differ from this one only in their weights."""
        super().__init__(node, inputs, outputs)
        assert isinstance(node.layer, Primitive)
        self.isa, self.threads = isa, threads
        self.choices: Hashable = None
        self._written = written
        self._elements: dict[tuple[int, int], Register] = {}
        self.task_count = self.scratch_bytes = 0
        moved = min(
            sum(hint(x.info.nbytes) for x in node.inputs + node.outputs), 8 * hint(node.output.info.nbytes)
        )
        self.cycles = hint(node.layer.operations(node)) / (2 * isa.lanes) + moved / 32
        """An estimate of the whole kernel's at typical sizes, which decides how many threads it is worth."""
        self.least_cycles = 0
        """What it takes however small its open sizes are, as to read its weights."""
        k = self.k
        self._table, self._bases = k.buffer(INDEX), k.buffer(INDEX)
        self._first, self._last, self._scratch = k.parameter(INDEX), k.parameter(INDEX), k.buffer(U8)

    def write_once(self, choices: Hashable, write: Callable[[], None]) -> None:
        """Calls `write`, unless an earlier kernel's code will do, since writing it takes longer than packing weights.

        It follows the last `constant`. `choices` is whatever else the weights and the zero points have decided.
        """
        constants = [x.constant for x in self.arguments if x.constant is not None]
        self.choices = choices, *(x.dtype for x in constants)
        if self.choices not in self._written:
            write()

    def lanes(self, type: Type) -> int:
        """Two registers' worth, which gives the processor independent work and fills a narrowing."""
        return 2 * self.isa.vector_bytes // type.bytes

    def to_bytes(self, whole: Register, zero_point: Register, type: Type) -> Register:
        return self.isa.to_bytes(whole, zero_point, type)

    def add_dots(self, small: Register, words: Register, sums: Register) -> Register:
        lanes = self.isa.lanes
        if words.lanes % lanes:
            return super().add_dots(small, words, sums)
        x, parts = (
            small.splat(lanes),
            ((words.part(at, lanes), sums.part(at, lanes)) for at in range(0, words.lanes, lanes)),
        )
        return join([self.isa.add_small_dots(total, x, own) for own, total in parts])

    def finishing(self) -> AbstractContextManager[None]:
        """Goes round the epilogues of a tile's rows. A core that works in order needs a few interleaved."""
        return self.k.batched_stores(4) if self.isa.in_order else nullcontext()

    def bind(self, argument: Argument, element: Type) -> Pointer:
        with self.k.prologue():
            entry = self._table + 2 * len(self.arguments)
            return self.k.pointer(self._bases.load(entry.load()) + entry.load(1), element)

    def bind_size(self, argument: Argument) -> Register:
        with self.k.prologue():
            return self._table.load(2 * len(self.arguments) + 1)

    def element(self, position: int, offset: int) -> Register:
        """A constant's is loaded once, so that it costs no more than a literal."""
        if position >= len(self.inputs) or self.node.inputs[position].constant is None:
            return super().element(position, offset)
        if (position, offset) not in self._elements:
            pointer = self.input(position)
            with self.k.prologue():
                self._elements[position, offset] = pointer.load(offset)
        return self._elements[position, offset]

    def image(self, line: Register) -> Pointer:
        """The first input, for reading that line of it."""
        return self.input(0)

    def scratch(self, element: Type, count: int) -> Pointer:
        """Memory for this thread alone, which holds garbage when a kernel starts."""
        offset = self.k.index(self.scratch_bytes)
        with self.k.prologue():
            pointer = (self._scratch + offset).reinterpret(element)
        self.scratch_bytes += round_up(count * element.bytes, 64)
        return pointer

    @contextmanager
    def tasks(self, count: int) -> Iterator[Register]:
        self.task_count = count
        with self.k.loop(self._last, self._first) as task:
            yield task if count != 1 else self.k.index(0)
