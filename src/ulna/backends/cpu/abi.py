"""The records that Python and the native driver share. Each is a row of 64-bit words.

A kernel is `void (int64 *table, char **bases, int64 first, int64 last, char *scratch)`, and does the
tasks from `first` to below `last`. Its table has a base's number and a byte offset for each argument.
An open size takes the place of such an offset.
"""

import ctypes
from enum import IntEnum, auto

from ulna.native import clock
from ulna.native.system import yielding_function


class _Fields(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Base(_Fields):
    """The first bases. The inputs and the outputs follow, and then the constants."""

    ARENA = auto()
    FAULTS = auto()


class Context(_Fields):
    STEPS = auto()
    STEP_COUNT = auto()
    KERNELS = auto()
    """Their addresses."""
    BASES = auto()
    FAULT_COUNT = auto()
    POSITION = auto()
    """The step to start at."""
    TRIPS = auto()
    WORK = auto()
    """This and the trips are those of the outermost loop, with the loops within it."""
    MOST_TRIPS = auto()
    MOST_WORK = auto()
    TURN = auto()
    """The work of all the trips since the caller set this to 0. See `TURN_WORK`."""
    REPETITION = auto()
    """The record of a loop that the whole program is a trip of, or 0."""
    ADVANCE = auto()
    """The function that goes from one such trip to the next."""
    OUTCOME = auto()
    SCRATCH = auto()
    SCRATCH_BYTES = auto()
    THREADS = auto()
    MAILBOXES = auto()
    TIMES = auto()
    """Where to note the next step's number and the clock at its end, or 0."""
    TIMES_END = auto()
    FUNCTIONS = auto()


class StepField(_Fields):
    ACTION = auto()
    TABLE = auto()
    """In bytes, from the first step."""
    KERNEL = auto()
    TASKS = auto()
    THREADS = auto()
    PIECES = auto()
    """Into how many each thread's share of the tasks is cut."""


class Action(_Fields):
    """What a step does, and what its table holds. See `ulna.backends.flow`."""

    CALL = auto()
    COPY = auto()
    """A base and an offset for the target, the same for the source, and a number of bytes."""
    JUMP = auto()
    """A step's number."""
    JUMP_UNLESS = auto()
    """A step's number, and a base and an offset for the flag."""
    START_COUNTING = auto()
    TRIP = auto()
    """Its work."""


class Repetition(_Fields):
    SIZE_TABLE = auto()
    VALUES = auto()
    """Those of its lines."""
    SYMBOLS = auto()
    """Their values in the coming trip, and then in the latest."""
    SYMBOL_COUNT = auto()
    NEW_SYMBOLS = auto()
    """How many of them, at the end, change from trip to trip."""
    DECIDERS = auto()
    """The numbers of the bases that hold the condition, and then the next value of each such symbol."""
    CARRIED = auto()
    CARRIED_COUNT = auto()
    ARENA_LINE = auto()
    SCRATCH_LINE = auto()
    WORK_LINE = auto()


class CarriedField(_Fields):
    INPUT = auto()
    OUTPUT = auto()
    """Both are the numbers of bases."""
    BYTES = auto()
    """The line for the output's."""
    ROWS = auto()
    """Likewise, if they are appended to the input's. Otherwise -1."""
    ROOM = auto()
    GAINED = auto()
    """How many rows have been appended."""


class Outcome(_Fields):
    DONE = auto()
    PAUSED = auto()
    """The caller can go on from `Context.POSITION`."""
    PAST_LIMIT = auto()
    FAULTED = auto()


TURN_WORK = 1 << 33
"""A loop pauses after this much work, which takes a fraction of a second, so that Python can see to Ctrl-C."""
LARGEST_COUNT = 1 << 61
"""Of work, trips or bytes. Two such can be added."""
TIME_WORDS = 1 + clock.STAMP_WORDS


class Mailbox(IntEnum):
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


class State(_Fields):
    AWAKE = auto()
    ASLEEP = auto()
    STOPPED = auto()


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
