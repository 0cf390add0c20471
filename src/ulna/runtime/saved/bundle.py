"""The machine code in a `.ulna` file. Any release of Python may read it."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ulna.core import Array, UnsupportedError
from ulna.core.selection import Selection
from ulna.native.memory import Constant
from ulna.runtime.shelf import Chunks, Outline, Shelf, is_storable
from ulna.runtime.variant import Variant


class Bundle(Shelf):
    """The entries of a `.ulna` file, as one block. Selections share only their weights."""

    least_apart = 1 << 10

    def __init__(self, block: memoryview | None = None, selection: Selection | None = None) -> None:
        names, blocks = ([], []) if block is None else self._unpack(block)
        self._entries: dict[str, Array] = dict(zip(names, blocks, strict=True))
        self._selection = selection
        """None for the one that the file was saved with."""

    def encode(self, header: Any) -> bytes:
        return json.dumps(header).encode()

    def decode(self, encoded: bytes) -> Any:
        return json.loads(encoded)

    def load(self, *name: object) -> memoryview | None:
        return self.load_weights(repr((self._selection, *name)))

    def save(self, chunks: Chunks, *name: object) -> None:
        self._entries[repr((self._selection, *name))] = np.frombuffer(b"".join(chunks), np.uint8)

    def load_weights(self, digest: str) -> memoryview | None:
        entry = self._entries.get(digest)
        return None if entry is None else entry.data

    def save_weights(self, constant: Constant) -> None:
        self._entries[constant.digest] = constant.block

    def add(
        self, selection: Selection | None, outline: Outline, variants: Mapping[Variant, Hashable]
    ) -> None:
        """Each variant is given with the key of its stage."""
        if not all(map(is_storable, variants)):
            raise UnsupportedError(
                "machine code is stored only for a model that runs on cpu alone; "
                "load it with backends=['cpu'], or save it without code"
            )
        self._selection = selection
        self.keep_outline(outline, {})
        for variant, stage_key in variants.items():
            self.keep(stage_key, variant)

    def block(self) -> Chunks:
        return self._pack(list(self._entries), self._entries.values())
