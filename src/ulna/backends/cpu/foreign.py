"""Compiling for another processor: for export, and for the machine code in a `.ulna` file."""

from dataclasses import replace

from ulna.backends.base import Executable
from ulna.backends.cpu import isa as instruction_sets
from ulna.backends.cpu.backend import Cpu
from ulna.backends.cpu.isa.base import InstructionSet
from ulna.backends.cpu.runner import Compiled
from ulna.backends.parts import Part
from ulna.core import InputError
from ulna.options import Options

_BOARD_THREADS = 4
"""Most boards have as many cores, and work that is cut for four also suits one, two and eight."""


class ForeignCpu(Cpu):
    """What it prepares can be stored, but not run. Any number of threads can run that where it belongs."""

    def __init__(self, options: Options, target: InstructionSet, threads: int) -> None:
        """It plans for that many `threads`. Those of the options only do the compiling."""
        super().__init__("cpu", options)
        self.options = replace(options, threads=threads, cache=False, trust_code=False)
        self._target = target

    @classmethod
    def named(cls, cpu: str, options: Options) -> "ForeignCpu":
        """For Linux on that processor."""
        target = instruction_sets.target(None, cpu)
        if "-linux" not in target.triple or target.name == "sse2":
            raise InputError(
                f"stored code needs Linux on AArch64, or on x86-64 with SSE4.1, and {cpu!r} is neither"
            )
        return cls(options, target, _BOARD_THREADS)

    @property
    def isa(self) -> InstructionSet:
        return self._target

    def prepare(self, part: Part) -> Executable:
        return Compiled(self._compile(part, takes_more_threads=True))
