"""If and While as instructions, for a backend that runs them itself. See `Part.flow`."""

from typing import TYPE_CHECKING

from ulna.core import frozen

if TYPE_CHECKING:
    from ulna.primitives import Buffer


@frozen
class Copy:
    source: "Buffer"
    target: "Buffer"


@frozen
class Jump:
    """Goes on at another instruction, unless the buffer holds true."""

    to: int
    unless: "Buffer | None" = None


@frozen
class StartCounting:
    """Comes before a loop that lies in no other. The limits apply to its trips and those of the loops within it."""


@frozen
class Trip:
    """Comes before a loop's body. The run ends here if a kernel has faulted or the loop is past a limit."""

    work: int


Instruction = int | Copy | Jump | StartCounting | Trip
"""A number runs that one of the part's workloads."""
