"""The native code that goes from one stop of a `circuit` to the next."""

from collections.abc import Iterator
from contextlib import contextmanager

from ulna.backends.cpu.abi import Base, Context, Outcome
from ulna.backends.cpu.evaluation import bind_sizes
from ulna.backends.cpu.records import CircuitField, LinkField, OutputField, SlotField, StopField, TestField
from ulna.backends.cpu.stepping import count_work, record
from ulna.loops import BOOL, I32, INDEX, U8, Kernel, Pointer, Register

_TAKEN_OVER = {
    Context.STEPS: StopField.STEPS,
    Context.STEP_COUNT: StopField.STEP_COUNT,
    Context.KERNELS: StopField.KERNELS,
    Context.BASES: StopField.BASES,
    Context.THREADS: StopField.THREADS,
}


def advance() -> Kernel:
    """Takes a `Context` whose steps have all been taken, and gives 1 if it now has those of another stop."""
    k = Kernel()
    context = k.pointer(k.parameter(INDEX), INDEX)
    circuit = record(k, context, Context.CIRCUIT)
    stop, symbols = record(k, circuit, CircuitField.STOP), record(k, circuit, CircuitField.SYMBOLS)
    _hand_on(k, stop)
    outcome = count_work(
        k, context, stop.load(StopField.TRIPS), _value(k, stop, stop.load(StopField.WORK_LINE))
    )
    place = k.variable(outcome.equal(Outcome.DONE).select(stop.load(StopField.LINKS), 0))
    found = k.variable(k.literal(False, BOOL))
    with k.loop(None):
        k.leave_if(found.value | place.value.equal(0))
        link = k.pointer(place.value, INDEX)
        following, place.value = record(k, link, LinkField.STOP), link.load(LinkField.NEXT)
        with k.when(_passes(k, link, symbols)), k.when(_fits(k, circuit, following, symbols)):
            _enter(k, context, circuit, following)
            found.value = k.literal(True, BOOL)
    k.result = found.value.cast(INDEX)
    return k


def _value(k: Kernel, stop: Pointer, line: Register) -> Register:
    return record(k, stop, StopField.VALUES).load(line)


@contextmanager
def _each_output(k: Kernel, stop: Pointer) -> Iterator[tuple[Register, Pointer, Pointer]]:
    """Its place among the stop's arrays, its record, and its slot."""
    with k.loop(stop.load(StopField.OUTPUTS)) as number:
        place = stop.load(StopField.INPUTS) + number
        output = k.pointer(stop.load(place + StopField.COUNT), INDEX)
        yield place, output, record(k, output, OutputField.SLOT)


def _hand_on(k: Kernel, stop: Pointer) -> None:
    """Each output becomes its slot's tensor, or more rows of it."""
    with _each_output(k, stop) as (_, output, slot):
        appends, shape = output.load(OutputField.APPENDS), slot + SlotField.COUNT
        with k.when(appends.equal(0)):
            for own, spare in (
                (SlotField.BLOCK, SlotField.SPARE),
                (SlotField.BLOCK_BYTES, SlotField.SPARE_BYTES),
            ):
                old = slot.load(own)
                slot.store(own, slot.load(spare))
                slot.store(spare, old)
            slot.store(SlotField.ADDRESS, slot.load(SlotField.BLOCK))
        nbytes = _value(k, stop, output.load(OutputField.BYTES_LINE))
        slot.store(SlotField.BYTES, appends * slot.load(SlotField.BYTES) + nbytes)
        slot.store(SlotField.WRITER, output.as_index)
        with k.loop(output.load(OutputField.RANK)) as axis:
            before = axis.equal(0).select(appends, 0) * shape.load(axis)
            shape.store(axis, before + _value(k, stop, output.load(axis + OutputField.COUNT)))


def _passes(k: Kernel, link: Pointer, symbols: Pointer) -> Register:
    """It stops at the first test that fails, since that may be of the shape that the later ones rely on."""
    passes, count = k.variable(k.literal(True, BOOL)), k.variable(link.load(LinkField.KEPT))
    with k.loop(link.load(LinkField.TESTS)) as number:
        test = link + (number * TestField.COUNT + LinkField.COUNT)
        place = record(k, test, TestField.POINTER).load() + test.load(TestField.OFFSET)
        found = k.variable(k.index(0))
        for type in U8, I32, INDEX:
            with k.when(test.load(TestField.ITEMSIZE).equal(type.bits // 8)):
                found.value = k.pointer(place, type).load().cast(INDEX)
        value, least, most = found.value, test.load(TestField.LEAST), test.load(TestField.MOST)
        passes.value = (value >= least) & (value <= most)
        k.leave_if(~passes.value)
        with k.when(least < most):
            symbols.store(count.value, (value < 0).select(-2 - value, value))
            count.value += 1
    return passes.value


def _fits(k: Kernel, circuit: Pointer, stop: Pointer, symbols: Pointer) -> Register:
    """Binds the stop's sizes, and gives whether it serves them within the memory that there is."""
    table, values = record(k, stop, StopField.SIZE_TABLE), record(k, stop, StopField.VALUES)
    fits = k.variable(bind_sizes(k, table, symbols, values, record(k, stop, StopField.STEPS)))
    fits.value &= values.load(stop.load(StopField.MEMORY_LINE)) <= circuit.load(CircuitField.ARENA_BYTES)
    with _each_output(k, stop) as (_, output, slot):
        in_block = slot.load(SlotField.ADDRESS).equal(slot.load(SlotField.BLOCK))
        left = in_block.select(slot.load(SlotField.BLOCK_BYTES) - slot.load(SlotField.BYTES), -1)
        room = output.load(OutputField.APPENDS).equal(0).select(slot.load(SlotField.SPARE_BYTES), left)
        fits.value &= values.load(output.load(OutputField.BYTES_LINE)) <= room
    return fits.value


def _enter(k: Kernel, context: Pointer, circuit: Pointer, stop: Pointer) -> None:
    bases, arena = record(k, stop, StopField.BASES), circuit.load(CircuitField.ARENA)
    bases.store(Base.ARENA, arena)
    with k.loop(stop.load(StopField.INPUTS)) as place:
        slot = k.pointer(stop.load(place + StopField.COUNT), INDEX)
        bases.store(place + Base.COUNT, slot.load(SlotField.ADDRESS))
    with _each_output(k, stop) as (place, output, slot):
        end = slot.load(SlotField.ADDRESS) + slot.load(SlotField.BYTES)
        bases.store(
            place + Base.COUNT,
            output.load(OutputField.APPENDS).equal(0).select(slot.load(SlotField.SPARE), end),
        )
    for field, own in _TAKEN_OVER.items():
        context.store(field, stop.load(own))
    context.store(Context.SCRATCH, arena + _value(k, stop, stop.load(StopField.ARENA_LINE)))
    context.store(Context.SCRATCH_BYTES, _value(k, stop, stop.load(StopField.SCRATCH_LINE)))
    circuit.store(CircuitField.STOP, stop.as_index)
    with k.when(stop.load(StopField.VISIT).equal(0)):
        circuit.store(CircuitField.VISITS, visit := circuit.load(CircuitField.VISITS) + 1)
        stop.store(StopField.VISIT, visit)
