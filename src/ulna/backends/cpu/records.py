"""The records of a `circuit`, which Python writes and `advancing` reads. Each is a row of 64-bit words."""

from ulna.backends.cpu.abi import Fields


class CircuitField(Fields):
    STOP: int
    """The one whose steps are being taken, or were taken last."""
    SYMBOLS: int
    ARENA: int
    ARENA_BYTES: int
    VISITS: int
    """How many different stops it has entered."""


class SlotField(Fields):
    """The sizes of its tensor's axes follow."""

    ADDRESS: int
    BYTES: int
    BLOCK: int
    """The one that was written last."""
    BLOCK_BYTES: int
    SPARE: int
    SPARE_BYTES: int
    WRITER: int
    """The record of the output that wrote it last, or 0."""
    SHAPE: int
    """The address of the sizes."""


class StopField(Fields):
    """The addresses of its inputs' slots follow, and then those of its outputs' records."""

    STEPS: int
    STEP_COUNT: int
    KERNELS: int
    BASES: int
    THREADS: int
    SIZE_TABLE: int
    VALUES: int
    """Those of the table's lines."""
    ARENA_LINE: int
    SCRATCH_LINE: int
    MEMORY_LINE: int
    """For the arena with every thread's scratch memory."""
    WORK_LINE: int
    TRIPS: int
    """1 if it ends a trip."""
    INPUTS: int
    OUTPUTS: int
    LINKS: int
    """The first, or 0."""
    VISIT: int
    """The circuit's `VISITS` once it had entered this stop, or 0."""


class OutputField(Fields):
    """The lines for the sizes of its axes follow."""

    SLOT: int
    APPENDS: int
    BYTES_LINE: int
    RANK: int


class LinkField(Fields):
    """Its tests follow."""

    NEXT: int
    STOP: int
    KEPT: int
    TESTS: int


class TestField(Fields):
    POINTER: int
    """The address of the word that has the integers' address."""
    OFFSET: int
    ITEMSIZE: int
    """1, which is unsigned, 4 or 8."""
    LEAST: int
    MOST: int
