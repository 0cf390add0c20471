"""The warm start: variants that are one `cpu` program each are read back, without importing the model.

They lie in the cache, or in a `.ulna` file that was saved with code. Either holds these entries:

    outline     what `load` needs to know of the model
    guards      for a stage, those of each variant that has been stored, so that a run can find its own
    variant     a program, with its small weights
    weights     a large block of them, which all the programs that pack it alike share

The cache has no entry for a large table that a program reads from the model's own file.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple
from typing import Any, NamedTuple

import numpy as np

from ulna.backends.base import Backend
from ulna.backends.cpu.backend import Cpu
from ulna.backends.cpu.program import Program
from ulna.backends.cpu.runner import Compiled, Runner
from ulna.core import Array, ModelError, Quantization, Shapes, TensorInfo, UnsupportedError, limits, round_up
from ulna.core.files import ModelFile
from ulna.core.forks import delaying_forks
from ulna.core.parallel import parallel_map
from ulna.core.placement import Placement
from ulna.core.selection import Selection
from ulna.core.sizes import Formulas
from ulna.native.memory import Constant
from ulna.runtime.carry.pairs import Carried
from ulna.runtime.source import Source
from ulna.runtime.variant import Demands, Guards, Idle, Trip, Variant, variant_name
from ulna.store import cache

_MOST_LISTED = 64
"""Of one stage's variants. It has so many only if something compiles it for each size."""

Chunks = list[bytes | memoryview]


class Outline(NamedTuple):
    """A model as its user sees it before any run."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    placement: tuple[Placement, ...]
    is_whole: bool
    """Whether `placement` has all the layers. If not, the rest wait for sizes."""
    carried: tuple[Carried, ...]
    """`inputs` and `outputs` have these too."""


class Shelf(ABC):
    """Entries by name."""

    least_apart: int
    """Weights of this many bytes have entries of their own."""

    @abstractmethod
    def load(self, *name: object) -> memoryview | None: ...

    @abstractmethod
    def save(self, chunks: Chunks, *name: object) -> None: ...

    @abstractmethod
    def load_weights(self, digest: str) -> memoryview | None: ...

    @abstractmethod
    def save_weights(self, constant: Constant) -> None: ...

    def outline(self) -> Outline | None:
        header = _unpack(entry)[0] if (entry := self.load("outline")) else None
        if not header or not self.has_companions(header["companions"]):
            return None
        inputs, outputs = (tuple(_info(**x) for x in header[side]) for side in ("inputs", "outputs"))
        carried = tuple(Carried.unflatten(*x) for x in header["carried"])
        return Outline(inputs, outputs, _placement(header["placement"]), header["is_whole"], carried)

    def has_companions(self, digests: Mapping[str, str]) -> bool:
        return True

    def keep_outline(self, outline: Outline, companions: Mapping[str, str]) -> None:
        header = {
            "companions": companions,
            "inputs": list(map(_describe, outline.inputs)),
            "outputs": list(map(_describe, outline.outputs)),
            "placement": list(map(astuple, outline.placement)),
            "is_whole": outline.is_whole,
            "carried": outline.carried,
        }
        self.save(_pack(header), "outline")

    def _listed(self, stage_key: Hashable) -> list[Any]:
        return _unpack(entry)[0] if (entry := self.load("guards", stage_key)) else []

    def variant(self, stage_key: Hashable, sizes: Sequence[int], cpu: Cpu) -> Variant | None:
        listed = (Guards.unflatten(*x) for x in self._listed(stage_key))
        guards = next((x for x in listed if x.hold(sizes)), None)
        if guards is None or not (entry := self.load("variant", name := variant_name(stage_key, guards))):
            return None
        header, blocks = _unpack(entry)
        states = {
            state: block.view(dtype).reshape(shape).copy()
            for (state, (shape, dtype)), block in zip(header["states"].items(), blocks, strict=False)
        }
        program = header["program"] and self._program(
            header["program"], header["apart"], blocks[len(states) :]
        )
        if header["program"] and not program:
            return None
        return Variant(
            name,
            guards,
            Demands.unflatten(*header["demands"]),
            header["inputs"],
            [_info(**x) for x in header["outputs"]],
            Formulas(*header["shapes"]),
            _placement(header["placement"]),
            Runner(program, cpu) if program else Idle(),
            states,
            header["deciders"],
            dict(header["fixed"]),
            Formulas(*header["implied"]),
            header["trip"] and Trip(*header["trip"]),
            Formulas(*header["work"]),
            frozenset(header["in_place"]),
        )

    def _program(
        self, description: dict[str, Any], apart: Sequence[str], blocks: list[Array]
    ) -> Program | None:
        found = dict(zip(apart, parallel_map(self._weights, apart), strict=True))
        within = [digest for digest in description["constants"] if digest not in found]
        # Where some weights are in memory already, views of the entry would keep a second copy of them alive.
        copies = any(map(Constant.find, within))
        for digest, block in zip(within, blocks, strict=False):
            found[digest] = Constant.find(digest) or Constant(digest, block.copy() if copies else block)
        constants = [x for digest in description["constants"] if (x := found[digest])]
        if len(constants) < len(description["constants"]):
            return None
        return Program.unflatten(description, blocks[len(within) :], constants)

    def _weights(self, digest: str) -> Constant | None:
        if constant := Constant.find(digest):
            return constant
        entry = self.load_weights(digest)
        return None if entry is None else Constant(digest, np.frombuffer(entry, np.uint8))

    def keep(self, stage_key: Hashable, variant: Variant) -> None:
        program = variant.executable.program if isinstance(variant.executable, Compiled) else None
        description, blocks = program.flatten() if program else (None, [])
        constants = program.constants if program else ()
        apart = [x for x in constants if x.block.size >= self.least_apart]
        header = {
            "demands": variant.demands.flatten(),
            "inputs": variant.inputs,
            "outputs": list(map(_describe, variant.outputs)),
            "shapes": variant.shapes.flatten(),
            "placement": list(map(astuple, variant.placement)),
            "states": {name: (initial.shape, initial.dtype.str) for name, initial in variant.states.items()},
            "deciders": variant.deciders,
            "fixed": list(variant.fixed.items()),
            "implied": variant.implied.flatten(),
            "trip": variant.trip and list(variant.trip),
            "work": variant.work.flatten(),
            "in_place": sorted(variant.in_place),
            "program": description,
            "apart": [x.digest for x in apart],
        }
        for constant in apart:
            self.save_weights(constant)
        states = (np.ravel(initial).view(np.uint8) for initial in variant.states.values())
        within = (x.block for x in constants if x.block.size < self.least_apart)
        self.save(_pack(header, [*states, *within, *blocks]), "variant", variant.name)
        own = json.loads(json.dumps(variant.guards.flatten()))
        others = [x for x in self._listed(stage_key) if x[0] != own[0]]
        self.save(_pack([own, *others][:_MOST_LISTED]), "guards", stage_key)


class _Cache(Shelf):
    least_apart = 1 << 19

    def __init__(self, file: ModelFile, use: object) -> None:
        self._file, self._use = file, use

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


class Bundle(Shelf):
    """The entries of a `.ulna` file, as one block. Selections share only their weights."""

    least_apart = 1 << 10

    def __init__(self, block: memoryview | None = None, selection: Selection | None = None) -> None:
        names, blocks = ([], []) if block is None else _unpack(block)
        self._entries: dict[str, Array] = dict(zip(names, blocks, strict=True))
        self._selection = selection
        """None for the one that the file was saved with."""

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
        if not all(map(_is_storable, variants)):
            raise UnsupportedError(
                "machine code is stored only for a model that runs on cpu alone; "
                "load it with backends=['cpu'], or save it without code"
            )
        self._selection = selection
        self.keep_outline(outline, {})
        for variant, stage_key in variants.items():
            self.keep(stage_key, variant)

    def block(self) -> Chunks:
        return _pack(list(self._entries), self._entries.values())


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
        if self._saved and any(isinstance(x, Bundle) for x in self._shelves):
            at = f" (at the sizes {sizes})" if sizes else ""
            self._saved.require_compiler(f"it does not serve these inputs{at}, which may not fit the model")

    def keep_outline(self, outline: Outline) -> None:
        if self._file and self._cpu and all(row.backend == self._cpu.name for row in outline.placement):
            for shelf in self._kept:
                shelf.keep_outline(outline, _companions(self._file))

    def keep(self, stage_key: Hashable, variant: Variant) -> None:
        for shelf in self._kept if _is_storable(variant) else ():
            shelf.keep(stage_key, variant)


def _is_storable(variant: Variant) -> bool:
    return isinstance(variant.executable, Compiled | Idle)


def _companions(file: ModelFile) -> dict[str, str]:
    return {location: x.digest for location, x in file.companions.items()}


def _pack(header: object, blocks: Iterable[Array] = ()) -> Chunks:
    """The length of some JSON, which has the header and the blocks' sizes; the JSON; and the blocks, each aligned."""
    blocks = list(blocks)
    text = json.dumps([header, [block.size for block in blocks]]).encode()
    chunks = [memoryview(len(text).to_bytes(8, "little") + text), *(block.data for block in blocks)]
    return [piece for chunk in chunks for piece in (chunk, bytes(-len(chunk) % cache.ALIGNMENT))]


def _unpack(entry: memoryview) -> tuple[Any, list[Array]]:
    end = 8 + int.from_bytes(entry[:8], "little")
    (header, sizes), blocks = json.loads(bytes(entry[8:end])), []
    for size in sizes:
        start = round_up(end, cache.ALIGNMENT)
        blocks.append(np.frombuffer(entry, np.uint8, size, start))
        end = start + size
    return header, blocks


def _placement(rows: Iterable[Any]) -> tuple[Placement, ...]:
    return tuple(Placement(*row) for row in rows)


def _describe(info: TensorInfo) -> dict[str, Any]:
    return {**asdict(info), "dtype": info.dtype.str}


def _info(quantization: dict[str, Any] | None, **fields: Any) -> TensorInfo:
    return TensorInfo(**fields, quantization=Quantization(*quantization.values()) if quantization else None)
