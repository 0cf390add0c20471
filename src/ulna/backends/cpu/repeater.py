"""Has a program that is one trip of a loop go round in native code, with its sizes bound anew for each trip."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from ulna.backends.cpu.abi import LARGEST_COUNT, Base, CarriedField, Repetition
from ulna.backends.cpu.runner import Runner
from ulna.backends.cpu.sizing import SizeTable
from ulna.core import TensorInfo, frozen
from ulna.core.sizes import Formulas
from ulna.core.trips import Trips
from ulna.native.memory import address


@frozen
class CarriedArray:
    """An output that is an input in the next trip, or is `appended` to one. Both are places among the arrays."""

    input: int
    output: int
    appended: bool


class Repeater:
    def __init__(
        self,
        runner: Runner,
        outputs: Sequence[TensorInfo],
        shapes: Formulas,
        carried: Sequence[CarriedArray],
        deciders: Sequence[int],
        guards: Formulas,
        demands: Formulas,
        work: Formulas,
    ) -> None:
        """`shapes` gives all the sizes of the `outputs`. The `deciders` are the places of the condition, and of the
        next values of the last symbols.
        """
        self._runner = runner
        table, first_output = SizeTable(), runner.program.arrays - len(outputs)
        arena_bytes, scratch_bytes = table.patch(runner.program.calls)
        table.bound([table.line("add", arena_bytes, table.product(runner.threads, [scratch_bytes]))])
        table.bound(table.line("max", line, table.line("number", 0)) for line in table.add(demands))
        table.bound(table.add(guards))
        # Any outputs that `shapes` leaves out, at the end, have fixed ones.
        fixed = [size for x in outputs for size in x.shape][len(shapes) :]
        extents = iter([*table.add(shapes), *(table.line("number", size) for size in fixed)])
        lines = [list(islice(extents, x.rank)) for x in outputs]
        self._carried = np.zeros((len(carried), CarriedField.COUNT), np.int64)
        for row, x in zip(self._carried, carried, strict=True):
            shape, itemsize = lines[x.output - first_output], outputs[x.output - first_output].dtype.itemsize
            row[[CarriedField.INPUT, CarriedField.OUTPUT]] = Base.COUNT + x.input, Base.COUNT + x.output
            row[CarriedField.BYTES] = table.product(itemsize, shape)
            row[CarriedField.ROWS] = shape[0] if x.appended else -1
        (work_line,) = table.add(work)
        self._needed = [
            work_line,
            *(
                x
                for x in self._carried[:, [CarriedField.BYTES, CarriedField.ROWS]].ravel().tolist()
                if x >= 0
            ),
        ]
        """The lines whose values are read after a trip, and so must be there for the first."""
        self._first_values = table.formulas(self._needed)
        self._table, self._values = table.words(), np.zeros(len(table.lines), np.int64)
        self._ceilings = self._table[1 + len(table.lines) :][: 1 + len(demands), 1]
        self._deciders = np.array(deciders, np.int64) + Base.COUNT
        fields = {
            Repetition.SIZE_TABLE: address(self._table),
            Repetition.VALUES: address(self._values),
            Repetition.DECIDERS: address(self._deciders),
            Repetition.NEW_SYMBOLS: len(deciders) - 1,
            Repetition.CARRIED: address(self._carried),
            Repetition.CARRIED_COUNT: len(carried),
            Repetition.ARENA_LINE: arena_bytes,
            Repetition.SCRATCH_LINE: scratch_bytes,
            Repetition.WORK_LINE: work_line,
        }
        self._record = np.array([fields.get(field, 0) for field in range(Repetition.COUNT)], np.int64)

    def run(
        self,
        arrays: Sequence[int],
        sizes: Sequence[int],
        rooms: Sequence[int],
        ceilings: Sequence[int],
        trips: Trips,
    ) -> tuple[list[int], list[int], list[int]]:
        """Takes at least one trip, and goes on while the condition and the guards hold and all fits in its memory.

        `arrays` has their addresses, `rooms` the bytes that each carried output may fill, and `ceilings` the limit on
        each demand. It gives the last trip's sizes, the addresses as the next trip would have them, and the number
        of rows that each carried tensor has gained.
        """
        symbols = np.array([sizes, sizes], np.int64)
        self._record[[Repetition.SYMBOLS, Repetition.SYMBOL_COUNT]] = address(symbols), len(sizes)
        self._values[self._needed] = [min(x, LARGEST_COUNT) for x in self._first_values(sizes)]
        self._carried[:, CarriedField.ROOM], self._carried[:, CarriedField.GAINED] = rooms, 0
        self._ceilings[:] = self._runner.make_room(), *(min(most, LARGEST_COUNT) for most in ceilings)
        arrays = self._runner.repeat(arrays, address(self._record), trips)
        return symbols[1].tolist(), arrays, self._carried[:, CarriedField.GAINED].tolist()
