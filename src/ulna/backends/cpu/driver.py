"""The native code that runs a program's steps and shares them between threads.

The calling thread posts a ticket for a step in one word that all the workers watch. Each thread has a share of
the tasks, the same one in every run, so that its cache stays of use. It claims that share piece by piece, and then
what is unclaimed of the others'. So fast cores do more than slow ones, and the caller never waits for a worker
that is asleep, has no core, or was lost in a fork.
"""

from functools import partial

from ulna.backends.cpu.abi import (
    BYTES_OFFSET,
    FUNCTIONS,
    MAILBOX_WORDS,
    RADIX,
    TIME_WORDS,
    Base,
    Context,
    Mailbox,
    Outcome,
    State,
    StepField,
)
from ulna.backends.cpu.isa.base import InstructionSet
from ulna.backends.cpu.stepping import kernel_of, table_of, take_steps
from ulna.loops import BOOL, I32, INDEX, Index, Kernel, Pointer, Register, Type
from ulna.loops.kernel import VOID
from ulna.loops.values import Variable
from ulna.native import clock

# About a third of a millisecond: longer than the gaps within a run, or between runs in a loop.
_SPINS = 1 << 13
_WORKERS_PATIENCE, _CALLERS_PATIENCE = 512, 1024
"""Spins between offers of the core. Others do the work of a worker that loses its own, but not the caller's."""
_NAP_MICROSECONDS = 50
_BUFFER_WORDS = 16


class _Ticket:
    def __init__(self, word: Register) -> None:
        self.threads, self.pieces = word // RADIX % RADIX, word % RADIX
        self.start = word - word % RADIX**2
        """A share's progress before any piece is claimed."""
        self.end = self.start + self.pieces * (RADIX + 1)


class _Driver(Kernel):
    def __init__(self, isa: InstructionSet) -> None:
        super().__init__()
        self.isa = isa
        self.functions: Pointer

    def call(self, function: Register, *args: Index, result: Type = VOID) -> Register:
        return self.effect("call", [function, *map(self.index, args)], result)

    def library(self, name: str, *args: Index, result: Type = VOID) -> Register:
        return self.call(self.functions.load(list(FUNCTIONS).index(name)), *args, result=result)

    def record(self, address: Register) -> Pointer:
        return self.pointer(address, INDEX)

    def watch(self, word: Pointer) -> Register:
        return self.effect("atomic_load", [word.address], INDEX)

    def exchange(self, word: Pointer, new: Index) -> Register:
        return self.effect("exchange", [word.address, self.index(new)], INDEX)

    def change(self, word: Pointer, old: Index, new: Index) -> Register:
        """Whether it held `old`, and so was changed."""
        return self.effect("compare_exchange", [word.address, self.index(old), self.index(new)], BOOL)

    def run_tasks(self, context: Pointer, step: Pointer, first: Index, last: Index, thread: Index) -> None:
        scratch = context.load(Context.SCRATCH) + context.load(Context.SCRATCH_BYTES) * thread
        self.call(
            kernel_of(self, context, step),
            table_of(context, step),
            context.load(Context.BASES),
            first,
            last,
            scratch,
        )

    def run_shares(self, caller: Pointer, ticket: _Ticket, thread: Index, shares: Register) -> None:
        """Does what nobody has claimed of that many shares, starting with the thread's own."""
        with self.loop(shares) as offset, self.loop(None):
            share = (offset + thread) % ticket.threads
            progress = caller + (share * MAILBOX_WORDS + Mailbox.PROGRESS)
            seen = self.watch(progress)
            since = seen.maximum(ticket.start) - ticket.start  # In a later step, this is past all the pieces.
            self.leave_if((claimed := since // RADIX) >= ticket.pieces)
            with self.when(self.change(progress, seen, ticket.start + since + RADIX)):
                # Only now is the step safe to read, since the caller will not move on until this piece is done.
                context, step = (self.record(caller.load(at)) for at in (Mailbox.CONTEXT, Mailbox.STEP))
                piece, tasks = share * ticket.pieces + claimed, step.load(StepField.TASKS)
                first, last = (
                    tasks * edge // (ticket.threads * ticket.pieces) for edge in (piece, piece + 1)
                )
                self.run_tasks(context, step, first, last, thread)
                self.effect("atomic_add", [progress.address, self.index(1)], INDEX)

    def spin(self, spins: Register, patience: int) -> None:
        """One iteration of a spin-wait. It yields now and then, since the thread with the work may need this core."""
        self.isa.pause(self)
        with self.when((spins % patience).equal(patience - 1)):
            self.library("yield_core")

    def wait_on_lock(self, mailbox: Pointer, microseconds: int) -> None:
        self.library("acquire_lock", mailbox.load(Mailbox.LOCK), microseconds, self.literal(0, I32))

    def await_share(self, caller: Pointer, progress: Pointer, ticket: _Ticket) -> None:
        """Sleeps, and may return before the share is done."""
        if not _oversleeps(self.isa):
            self.wait_on_lock(caller, _NAP_MICROSECONDS)
            return
        self.exchange(state := caller + Mailbox.STATE, State.ASLEEP)
        waits = self.variable(self.watch(progress).not_equal(ticket.end))
        with self.when(~waits.value):  # If a worker has seen it asleep, the lock must be taken back.
            waits.value = self.exchange(state, State.AWAKE).equal(State.AWAKE)
        with self.when(waits.value):
            self.wait_on_lock(caller, -1)

    def wake_caller(self, caller: Pointer) -> None:
        if _oversleeps(self.isa):
            with self.when(self.exchange(caller + Mailbox.STATE, State.AWAKE).equal(State.ASLEEP)):
                self.library("release_lock", caller.load(Mailbox.LOCK))


def _oversleeps(isa: InstructionSet) -> bool:
    """A nap can last 15 ms on Windows, so there the workers wake the caller, at the cost of a write in each step."""
    return "-windows" in isa.triple


def run(isa: InstructionSet, shares: bool) -> Kernel:
    """A Python builtin. Its `self` is bytes that hold the address of a `Context`, and its arguments are arrays.

    It gives whether it reached the end. If not, the context has the outcome.
    Unless it `shares`, it has no code for other threads.
    """
    k = _Driver(isa)
    owner, arguments, count = k.parameter(INDEX), k.buffer(INDEX), k.parameter(INDEX)
    context = k.record(k.record(owner + BYTES_OFFSET).load())
    k.functions = k.record(context.load(Context.FUNCTIONS))
    arrays, view = k.record(context.load(Context.BASES)) + Base.COUNT, k.array(INDEX, _BUFFER_WORDS)
    failed = k.variable(k.literal(False, BOOL))
    with k.loop(count) as position:
        failed.value = (
            k.library("get_buffer", arguments.load(position), view.address, k.literal(0, I32), result=I32) < 0
        )
        k.leave_if(failed.value)
        arrays.store(position, view.load())
        k.library("release_buffer", view.address)  # The caller keeps the array alive.
    result = k.variable(k.index(0))
    with k.when(~failed.value):
        thread = k.library("save_thread", result=INDEX)
        _note_time(k, context, k.index(-1), k.variable(k.index(Outcome.DONE)))
        call, copy, note = (
            partial(_call if shares else _call_alone, k, context),
            partial(k.library, "copy"),
            partial(_note_time, k, context),
        )
        with k.loop(None):
            context.store(Context.OUTCOME, outcome := take_steps(k, context, call, copy, note))
            k.leave_if(outcome.not_equal(Outcome.DONE) | context.load(Context.CIRCUIT).equal(0))
            context.store(Context.POSITION, 0)
            k.leave_if(k.call(context.load(Context.ADVANCE), context.as_index, result=INDEX).equal(0))
        outcome = context.load(Context.OUTCOME)
        k.library("restore_thread", thread)
        result.value = k.library("make_bool", outcome.equal(Outcome.DONE).cast(INDEX), result=INDEX)
    k.result = result.value
    return k


def _note_time(k: _Driver, context: Pointer, number: Register, outcome: Variable) -> None:
    """The run pauses when there is no more room."""
    with k.when((times := context.load(Context.TIMES)).not_equal(0)):
        k.record(times).store(0, number)
        k.library("clock", *clock.ARGUMENTS, (k.record(times) + 1).address)
        context.store(Context.TIMES, following := times + 8 * TIME_WORDS)
        with k.when(following.equal(context.load(Context.TIMES_END))):
            outcome.value = outcome.value.maximum(Outcome.PAUSED)


def _call(k: _Driver, context: Pointer, step: Pointer) -> None:
    threads = step.load(StepField.THREADS).minimum(context.load(Context.THREADS))
    with k.when(threads > 1):
        _share(k, context, step, threads)
    with k.otherwise():
        _call_alone(k, context, step)


def _call_alone(k: _Driver, context: Pointer, step: Pointer) -> None:
    k.run_tasks(context, step, 0, step.load(StepField.TASKS), 0)


def _share(k: _Driver, context: Pointer, step: Pointer, threads: Register) -> None:
    own = k.record(context.load(Context.MAILBOXES))
    own.store(Mailbox.STEP, step.as_index)
    own.store(Mailbox.CONTEXT, context.as_index)
    serial = own.load(Mailbox.TICKET) // RADIX**2 + 1
    k.exchange(own + Mailbox.TICKET, word := (serial * RADIX + threads) * RADIX + step.load(StepField.PIECES))
    with k.loop(threads, start=1) as thread:
        state = (mailbox := own + thread * MAILBOX_WORDS) + Mailbox.STATE
        with k.when(k.watch(state).equal(State.ASLEEP)), k.when(k.change(state, State.ASLEEP, State.AWAKE)):
            k.library("release_lock", mailbox.load(Mailbox.LOCK))
    k.run_shares(own, ticket := _Ticket(word), 0, threads)
    with k.loop(threads) as thread, k.loop(None) as spins:
        k.leave_if(k.watch(progress := own + thread * MAILBOX_WORDS + Mailbox.PROGRESS).equal(ticket.end))
        k.spin(spins, _CALLERS_PATIENCE)
        with k.when(spins > _SPINS):
            k.await_share(own, progress, ticket)


def work(isa: InstructionSet) -> Kernel:
    """A worker's life, given its mailbox and the table of functions."""
    k = _Driver(isa)
    mailbox, k.functions = k.buffer(INDEX), k.buffer(INDEX)
    spins, number, state = k.variable(k.index(_SPINS)), mailbox.load(Mailbox.NUMBER), mailbox + Mailbox.STATE
    caller, latest = mailbox + number * -MAILBOX_WORDS, k.variable(k.index(0))
    with k.loop(None):
        k.leave_if(k.watch(state).equal(State.STOPPED))
        ticket = _Ticket(word := k.watch(caller + Mailbox.TICKET))
        with k.when(word.not_equal(latest.value) & (number < ticket.threads)):
            latest.value = word
            # In a step too short for pieces, looking at the others' shares would only slow them.
            k.run_shares(caller, ticket, number, (ticket.pieces > 1).select(ticket.threads, 1))
            k.wake_caller(caller)
            spins.value = k.index(0)
        k.spin(spins.value, _WORKERS_PATIENCE)
        spins.value += 1
        with k.when(spins.value > _SPINS), k.when(k.change(state, State.AWAKE, State.ASLEEP)):
            k.wait_on_lock(mailbox, -1)
            spins.value = k.index(0)
    return k


def stop(isa: InstructionSet) -> Kernel:
    """Ends an idle worker. It takes the same arguments."""
    k = _Driver(isa)
    mailbox, k.functions = k.buffer(INDEX), k.buffer(INDEX)
    with k.when(k.exchange(mailbox + Mailbox.STATE, State.STOPPED).equal(State.ASLEEP)):
        k.library("release_lock", mailbox.load(Mailbox.LOCK))
    return k
