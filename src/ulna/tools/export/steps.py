"""How exported code takes a variant's steps, on the calling thread or in the caller's pool."""

from enum import IntEnum

from ulna.backends.cpu.abi import Context, Outcome, StepField
from ulna.backends.cpu.stepping import has_faulted, kernel_of, table_of, take_steps
from ulna.loops import BOOL, INDEX, U8, Index, Kernel, Pointer, Register
from ulna.loops.llvm import Function, render
from ulna.tools.export.interface import Status

STEPS, _SHARE = "ulna_steps", "ulna_share"


class _Pool(IntEnum):
    """The words of the header's struct."""

    FOR_EACH = 0
    CONTEXT = 1
    THREADS = 2


def copy(target: Pointer, source: Pointer, nbytes: Index) -> None:
    k = target.kernel
    k.intrinsic(
        "llvm.memcpy.p0.p0.i64", (target.address, source.address, k.index(nbytes), k.literal(False, BOOL))
    )


def functions() -> dict[str, Function]:
    return {STEPS: render(_steps()), _SHARE: render(_share())}


def _steps() -> Kernel:
    """Takes a `Context` and a pool, which may be null, and gives a status."""
    k = Kernel()
    context, pool, outcome = k.buffer(INDEX), k.buffer(INDEX), k.variable(k.index(Outcome.DONE))
    work, offered = k.array(INDEX, 3), k.variable(k.index(1))
    with k.when(pool.as_index.not_equal(0)):
        offered.value = pool.load(_Pool.THREADS)

    def call(step: Pointer) -> None:
        shares = step.load(StepField.THREADS).minimum(offered.value).maximum(1)
        for number, word in enumerate((context.as_index, step.as_index, shares)):
            work.store(number, word)
        with k.when(shares > 1):
            task = k.effect("symbol", (), INDEX, data=_SHARE)
            k.effect(
                "call", [pool.load(_Pool.FOR_EACH), pool.load(_Pool.CONTEXT), task, work.address, shares]
            )
        with k.otherwise():
            k.intrinsic(_SHARE, [work.address, k.index(0)])

    def copy_between(target: Register, source: Register, nbytes: Register) -> None:
        copy(k.pointer(target, U8), k.pointer(source, U8), nbytes)

    with k.loop(None):
        context.store(Context.TURN, 0)
        outcome.value = take_steps(k, context, call, copy_between)
        k.leave_if(outcome.value.not_equal(Outcome.PAUSED))
    status = outcome.value.equal(Outcome.PAST_LIMIT).select(k.index(Status.ENDLESS_LOOP), Status.OK)
    k.result = has_faulted(k, context).select(k.index(Status.BAD_INDEX), status)
    return k


def _share() -> Kernel:
    """Does one of the equal shares of a step's tasks. It takes the context, the step and their count, and a number."""
    k = Kernel()
    work, number = k.buffer(INDEX), k.parameter(INDEX)
    context, step = (k.pointer(work.load(at), INDEX) for at in range(2))
    first, last = (step.load(StepField.TASKS) * edge // work.load(2) for edge in (number, number + 1))
    scratch = context.load(Context.SCRATCH) + context.load(Context.SCRATCH_BYTES) * number
    table, bases = table_of(context, step), context.load(Context.BASES)
    k.effect("call", [kernel_of(k, context, step), table, bases, first, last, scratch])
    return k
