"""The native code between two trips of a program that repeats. See `repeater`."""

from collections.abc import Iterator
from contextlib import contextmanager

from ulna.backends.cpu.abi import Base, CarriedField, Context, Outcome, Repetition
from ulna.backends.cpu.evaluation import bind_sizes
from ulna.backends.cpu.stepping import count_trip, record
from ulna.core.sizes import LARGEST
from ulna.loops import BOOL, INDEX, U8, Kernel, Pointer, Register


def advance() -> Kernel:
    """Takes a `Context` whose steps have all been taken, and gives 1 if they are ready to be taken again."""
    k = Kernel()
    context = k.pointer(k.parameter(INDEX), INDEX)
    loop, bases = record(k, context, Context.REPETITION), record(k, context, Context.BASES)
    table, values = record(k, loop, Repetition.SIZE_TABLE), record(k, loop, Repetition.VALUES)
    deciders = record(k, loop, Repetition.DECIDERS)
    _carry(k, loop, bases, values)
    again = k.variable(
        count_trip(k, context, values.load(loop.load(Repetition.WORK_LINE))).equal(Outcome.DONE)
    )
    again.value &= k.pointer(bases.load(deciders.load()), U8).load().not_equal(0)
    again.value &= _next_symbols(k, loop, bases, deciders + 1)
    with k.when(again.value):
        symbols, words = record(k, loop, Repetition.SYMBOLS), record(k, context, Context.STEPS)
        again.value = bind_sizes(k, table, symbols, values, words)
        with _each_carried(k, loop) as row:
            again.value &= values.load(row.load(CarriedField.BYTES)) <= row.load(CarriedField.ROOM)
        arena_bytes = values.load(loop.load(Repetition.ARENA_LINE))
        context.store(Context.SCRATCH, bases.load(Base.ARENA) + arena_bytes)
        context.store(Context.SCRATCH_BYTES, values.load(loop.load(Repetition.SCRATCH_LINE)))
    k.result = again.value.cast(INDEX)
    return k


@contextmanager
def _each_carried(k: Kernel, loop: Pointer) -> Iterator[Pointer]:
    with k.loop(loop.load(Repetition.CARRIED_COUNT)) as number:
        yield record(k, loop, Repetition.CARRIED) + number * CarriedField.COUNT


def _carry(k: Kernel, loop: Pointer, bases: Pointer, values: Pointer) -> None:
    """An output trades places with its input, or if it is appended to that, moves on past the rows just written."""
    with _each_carried(k, loop) as row:
        read, written = bases + row.load(CarriedField.INPUT), bases + row.load(CarriedField.OUTPUT)
        latest = written.load()
        with k.when((rows := row.load(CarriedField.ROWS)) < 0):
            written.store(0, read.load())
            read.store(0, latest)
        with k.otherwise():
            written.store(0, latest + (nbytes := values.load(row.load(CarriedField.BYTES))))
            row.store(CarriedField.ROOM, row.load(CarriedField.ROOM) - nbytes)
            row.store(CarriedField.GAINED, row.load(CarriedField.GAINED) + values.load(rows))


def _next_symbols(k: Kernel, loop: Pointer, bases: Pointer, deciders: Pointer) -> Register:
    """Gives whether they are all within a symbol's range."""
    symbols, count = record(k, loop, Repetition.SYMBOLS), loop.load(Repetition.SYMBOL_COUNT)
    with k.loop(count) as number:
        symbols.store(count + number, symbols.load(number))
    valid = k.variable(k.literal(True, BOOL))
    with k.loop(new := loop.load(Repetition.NEW_SYMBOLS)) as number:
        size = k.pointer(bases.load(deciders.load(number)), INDEX).load()
        symbols.store(count - new + number, size)
        valid.value &= (size >= 0) & (size <= LARGEST)
    return valid.value
