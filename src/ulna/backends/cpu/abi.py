"""The records that Python and the native driver share. Each is a row of 64-bit words.

A kernel is `void (int64 *table, char **bases, int64 first, int64 last, char *scratch)`, and does the
tasks from `first` to below `last`. Its table has a base's number and a byte offset for each argument.
An open size takes the place of such an offset.
"""

import ctypes

from ulna.native import clock
from ulna.native.system import yielding_function


class Fields:
    """Numbers its names from 0. These classes would add 2 ms to a warm start if they were enums."""

    COUNT: int

    def __init_subclass__(cls) -> None:
        for number, name in enumerate([*cls.__annotations__, "COUNT"]):
            setattr(cls, name, number)


class Base(Fields):
    """The first bases. The inputs and the outputs follow, and then the constants."""

    ARENA: int
    FAULTS: int


class Context(Fields):
    STEPS: int
    STEP_COUNT: int
    KERNELS: int
    """Their addresses."""
    BASES: int
    POSITION: int
    """The step to start at."""
    TRIPS: int
    WORK: int
    """This and the trips are those of the outermost loop, with the loops within it."""
    MOST_TRIPS: int
    MOST_WORK: int
    TURN: int
    """The work of all the trips since the caller set this to 0. See `TURN_WORK`."""
    CIRCUIT: int
    """The record of the circuit whose stop these steps are, or 0. See `circuit`."""
    ADVANCE: int
    """The function that goes from one stop to the next."""
    OUTCOME: int
    SCRATCH: int
    SCRATCH_BYTES: int
    THREADS: int
    MAILBOXES: int
    TIMES: int
    """Where to note the next step's number and the clock at its end, or 0."""
    TIMES_END: int
    FUNCTIONS: int


class StepField(Fields):
    ACTION: int
    TABLE: int
    """In bytes, from the first step."""
    KERNEL: int
    TASKS: int
    THREADS: int
    PIECES: int
    """Into how many each thread's share of the tasks is cut."""


class Action(Fields):
    """What a step does, and what its table holds. See `ulna.backends.flow`."""

    CALL: int
    COPY: int
    """A base and an offset for the target, the same for the source, and a number of bytes."""
    JUMP: int
    """A step's number."""
    JUMP_UNLESS: int
    """A step's number, and a base and an offset for the flag."""
    START_COUNTING: int
    TRIP: int
    """Its work."""


class Outcome(Fields):
    DONE: int
    PAUSED: int
    """The caller can go on from `Context.POSITION`."""
    PAST_LIMIT: int
    FAULTED: int


TURN_WORK = 1 << 33
"""A loop pauses after this much work, which takes a fraction of a second, so that Python can see to Ctrl-C."""
LARGEST_COUNT = 1 << 61
"""Of work, trips or bytes. Two such can be added."""
TIME_WORDS = 1 + clock.STAMP_WORDS


class Mailbox:
    """A thread's. What changes at every step has cache lines to itself. The first mailbox is the caller's."""

    STATE = 0
    LOCK = 1
    NUMBER = 2
    TICKET = 16
    """The caller's alone: the latest shared step's serial number, threads and pieces."""
    STEP = 17
    CONTEXT = 18
    PROGRESS = 32
    """Of this thread's share: a step's serial number, and how many pieces are claimed and how many done."""


MAILBOX_WORDS = 48
RADIX = 1 << 12
"""A ticket and a progress each hold their three numbers as digits in this base."""


class State(Fields):
    AWAKE: int
    ASLEEP: int
    STOPPED: int


_SAMPLE = bytes(8)
BYTES_OFFSET = (ctypes.cast(ctypes.c_char_p(_SAMPLE), ctypes.c_void_p).value or 0) - id(_SAMPLE)
"""Where the contents of a bytes object start, as C's `PyBytes_AS_STRING` finds them."""

_PYTHON_FUNCTIONS = {
    "get_buffer": "PyObject_GetBuffer",
    "release_buffer": "PyBuffer_Release",
    "save_thread": "PyEval_SaveThread",
    "restore_thread": "PyEval_RestoreThread",
    "make_bool": "PyBool_FromLong",
    "acquire_lock": "PyThread_acquire_lock_timed",
    "release_lock": "PyThread_release_lock",
}
"""Python's own locks work on every system, and without the GIL."""
FUNCTIONS = {name: getattr(ctypes.pythonapi, own) for name, own in _PYTHON_FUNCTIONS.items()} | {
    "yield_core": yielding_function(),
    "clock": clock.READ,
    "copy": ctypes.memmove,
}
"""All that the driver calls."""
FUNCTION_TABLE = (ctypes.c_void_p * len(FUNCTIONS))(
    *(ctypes.cast(x, ctypes.c_void_p) for x in FUNCTIONS.values())
)
