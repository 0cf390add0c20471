"""The warm start: variants are read back from the cache or from a `.ulna` file, without importing the model."""

import marshal
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from typing import Any

from ulna.backends.base import Backend
from ulna.backends.cpu.backend import Cpu
from ulna.core import ModelError, Shapes, limits
from ulna.core.files import ModelFile
from ulna.core.forks import delaying_forks
from ulna.native.memory import Constant
from ulna.runtime.shelf import Chunks, Outline, Shelf, is_storable
from ulna.runtime.source import Source
from ulna.runtime.variant import Variant
from ulna.store import cache


class _Cache(Shelf):
    """It has no entry for a large table that a program reads from the model's own file."""

    least_apart = 1 << 19

    def __init__(self, file: ModelFile, use: object) -> None:
        self._file, self._use = file, use

    @delaying_forks()
    def encode(self, header: Any) -> bytes:
        """In this Python's own format, since importing `json` would add a millisecond to a warm start."""
        import json

        return marshal.dumps(json.loads(json.dumps(header)))  # Alone, it would take a NumPy scalar for bytes.

    def decode(self, encoded: bytes) -> Any:
        return marshal.loads(encoded)

    def _key(self, name: tuple[object, ...]) -> str:
        # Only the outline can say which companions a model has without parsing it, so it lists their digests.
        return cache.key(
            self._file.snapshot.digest if name == ("outline",) else self._file.digest, self._use, name
        )

    def load(self, *name: object) -> memoryview | None:
        return cache.load(self._key(name))

    def save(self, chunks: Chunks, *name: object) -> None:
        cache.save(self._key(name), chunks)

    def load_weights(self, digest: str) -> memoryview | None:
        return cache.load(cache.key(digest))

    def _weights(self, digest: str) -> Constant | None:
        table = self._file.find(digest)
        return super()._weights(digest) if table is None else Constant.of_table(table)

    def save_weights(self, constant: Constant) -> None:
        if self._file.find(constant.digest) is None and not cache.holds(key := cache.key(constant.digest)):
            cache.save(key, [constant.block.data])

    def has_companions(self, digests: Mapping[str, str]) -> bool:
        with suppress(ModelError):  # Importing the model gives the message.
            self._file.read_companions(digests)
            return digests == _companions(self._file)
        return False


class Shelves:
    """Where one network looks for what was compiled before, and keeps what it compiles."""

    def __init__(self, source: Source, cpu: Cpu | None, shelves: Sequence[Shelf]) -> None:
        self._file, self._saved, self._cpu, self._shelves = source.file, source.saved, cpu, shelves
        self._kept = [shelf for shelf in shelves if isinstance(shelf, _Cache)]

    @classmethod
    @delaying_forks()
    def of(cls, source: Source, shapes: Shapes, backend: Backend | None) -> "Shelves":
        file, saved, shelves = source.file, source.saved, list[Shelf]()
        if not isinstance(backend, Cpu) or file is None:
            return cls(source, None, ())
        if saved and (code := saved.code(source.selection, shapes, backend.options)):
            from ulna.runtime.saved.bundle import Bundle

            shelves.append(Bundle(code, None if source.selection == saved.selection else source.selection))
        if backend.options.cache:
            use = source.selection, sorted(shapes.items()), backend.fingerprint(), astuple(limits)
            shelves.append(_Cache(file, use))
        return cls(source, backend, shelves)

    def outline(self) -> Outline | None:
        return next(filter(None, (shelf.outline() for shelf in self._shelves)), None)

    def variant(self, stage_key: Hashable, sizes: Sequence[int]) -> Variant | None:
        found = (shelf.variant(stage_key, sizes, self._cpu) for shelf in self._shelves if self._cpu)
        return next(filter(None, found), None)

    def require_compiler(self, sizes: Mapping[str, int]) -> None:
        """For a run that found no variant. Stored code is the likely reason for an install to have no compiler."""
        if self._saved and not all(isinstance(x, _Cache) for x in self._shelves):
            at = f" (at the sizes {sizes})" if sizes else ""
            self._saved.require_compiler(f"it does not serve these inputs{at}, which may not fit the model")

    def keep_outline(self, outline: Outline) -> None:
        if self._file and self._cpu and all(row.backend == self._cpu.name for row in outline.placement):
            for shelf in self._kept:
                shelf.keep_outline(outline, _companions(self._file))

    def keep(self, stage_key: Hashable, variant: Variant) -> None:
        for shelf in self._kept if is_storable(variant) else ():
            shelf.keep(stage_key, variant)


def _companions(file: ModelFile) -> dict[str, str]:
    return {location: x.digest for location, x in file.companions.items()}
