"""Puts back the rows of carried tensors that a failed run wrote over.

A variant that may write over any has one more output, the journal, which starts as zeros. `ScatterRows` copies each
such row there first, as an entry of int64 words: a header, and then the row's bytes. The header has the number of the
output, counted from 1, and the row's offset and length in bytes.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ulna.core import Array, Shape, ceil_divide
from ulna.core.types import JOURNAL_HEADER_WORDS
from ulna.runtime.arrays import cleared, on_host, write_bytes

JOURNAL = "<journal>"
"""The output's name."""


class Journal:
    def __init__(self) -> None:
        self._words: Any = None
        self._before: Sequence[Any] = ()

    def open(self, queue: Any, shape: Shape, before: Sequence[Any]) -> Any:
        """Memory for a run's entries. `before` has, for each output, the present value if it is carried."""
        self._words = cleared(self._words, queue, shape, np.int64)
        self._before = before
        return self._words

    def close(self) -> None:
        self._before = ()

    def roll_back(self, held: Iterable[Any]) -> None:
        """Restores those tensors that are still `held`, since the run ended before it replaced them.

        If this is interrupted in turn, it can start over.
        """
        if self._before:
            present = set(map(id, held))
            for output, offset, row in reversed(list(_entries(on_host(self._words)))):
                if id(self._before[output]) in present:
                    write_bytes(self._before[output], offset, row)
            self.close()


def _entries(words: Array) -> Iterator[tuple[int, int, Array]]:
    """In the order that they were written. Each row has room for one, which stays zeros if it needed none."""
    end = 0
    written = np.flatnonzero(words)
    while (at := written.searchsorted(end)) < len(written):
        number, offset, nbytes = words[written[at] :][:3].tolist()
        start = written[at] + JOURNAL_HEADER_WORDS
        end = start + ceil_divide(nbytes, words.itemsize)
        yield number - 1, offset, words[start:end].view(np.uint8)[:nbytes]
