"""The native code that goes through a program's steps, with their branches and loops.

Both the driver and exported code have it. They differ only in how they call a kernel and how they copy.
"""

from collections.abc import Callable

from ulna.backends.cpu.abi import TURN_WORK, Action, Base, Context, Outcome, StepField
from ulna.loops import I32, INDEX, U8, Kernel, Pointer, Register
from ulna.loops.values import Variable


def record(k: Kernel, context: Pointer, field: int) -> Pointer:
    """The words that a field points to."""
    return k.pointer(context.load(field), INDEX)


def table_of(context: Pointer, step: Pointer) -> Register:
    return context.load(Context.STEPS) + step.load(StepField.TABLE)


def kernel_of(k: Kernel, context: Pointer, step: Pointer) -> Register:
    return record(k, context, Context.KERNELS).load(step.load(StepField.KERNEL))


def take_steps(
    k: Kernel,
    context: Pointer,
    call: Callable[[Pointer], None],
    copy: Callable[[Register, Register, Register], object],
    after: Callable[[Register, Variable], None] | None = None,
) -> Register:
    """From `Context.POSITION` on, until there is an `Outcome`, which it gives. If that is early, it notes where.

    `call` takes a step, and `copy` a target, a source and a number of bytes. `after` takes the number of each
    step that is done, and may set the outcome.
    """
    position, outcome = k.variable(context.load(Context.POSITION)), k.variable(k.index(Outcome.DONE))
    with k.loop(None):
        k.leave_if((number := position.value) >= context.load(Context.STEP_COUNT))
        step = record(k, context, Context.STEPS) + number * StepField.COUNT
        position.value = number + 1
        with k.when((action := step.load(StepField.ACTION)).equal(Action.CALL)):
            call(step)
        with k.otherwise():
            table, bases = k.pointer(table_of(context, step), INDEX), record(k, context, Context.BASES)

            def place(at: int) -> Register:
                return bases.load(table.load(at)) + table.load(at + 1)

            with k.when(action.equal(Action.COPY)):
                copy(place(0), place(2), table.load(4))
            with k.when(action.equal(Action.JUMP)):
                position.value = table.load()
            with k.when(action.equal(Action.JUMP_UNLESS)), k.when(k.pointer(place(1), U8).load().equal(0)):
                position.value = table.load()
            with k.when(action.equal(Action.START_COUNTING) & context.load(Context.CIRCUIT).equal(0)):
                context.store(Context.TRIPS, k.literal(0, INDEX, 2))
            with k.when(action.equal(Action.TRIP)):
                outcome.value = count_work(k, context, 1, table.load())
        if after:
            after(number, outcome)
        with k.when(outcome.value.not_equal(Outcome.DONE)):
            context.store(Context.POSITION, position.value)
        k.leave_if(outcome.value.not_equal(Outcome.DONE))
    return outcome.value


def count_work(k: Kernel, context: Pointer, trips: Register | int, work: Register) -> Register:
    """The `Outcome` that stops the loop here, or else `DONE`."""

    def added(field: int, amount: Register | int) -> Register:
        context.store(field, total := context.load(field) + amount)
        return total

    too_many = added(Context.TRIPS, trips) > context.load(Context.MOST_TRIPS)
    too_much = added(Context.WORK, work) > context.load(Context.MOST_WORK)
    outcome = (added(Context.TURN, work) > TURN_WORK).select(k.index(Outcome.PAUSED), Outcome.DONE)
    outcome = (too_many | too_much).select(k.index(Outcome.PAST_LIMIT), outcome)
    return has_faulted(k, context).select(k.index(Outcome.FAULTED), outcome)


def has_faulted(k: Kernel, context: Pointer) -> Register:
    return k.pointer(record(k, context, Context.BASES).load(Base.FAULTS), I32).load().not_equal(0)
