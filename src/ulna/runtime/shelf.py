"""How variants that are one `cpu` program each are stored, in the cache or in a `.ulna` file. The entries are:

outline     what `load` needs to know of the model
guards      for a stage, those of each variant that has been stored, so that a run can find its own
variant     a program, with its small weights
weights     a large block of them, which all the programs that pack it alike share
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, astuple
from typing import Any, NamedTuple

import numpy as np

from ulna.backends.cpu.backend import Cpu
from ulna.backends.cpu.program import Program
from ulna.backends.cpu.runner import Compiled, Runner
from ulna.core import Array, Quantization, TensorInfo, round_up
from ulna.core.formulas import Formulas
from ulna.core.parallel import parallel_map
from ulna.core.placement import Placement
from ulna.native.memory import Constant
from ulna.runtime.carry.pairs import Carried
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
    def encode(self, header: Any) -> bytes:
        """Takes what JSON can hold."""

    @abstractmethod
    def decode(self, encoded: bytes) -> Any:
        """Gives what JSON would."""

    @abstractmethod
    def load(self, *name: object) -> memoryview | None: ...

    @abstractmethod
    def save(self, chunks: Chunks, *name: object) -> None: ...

    @abstractmethod
    def load_weights(self, digest: str) -> memoryview | None: ...

    @abstractmethod
    def save_weights(self, constant: Constant) -> None: ...

    def outline(self) -> Outline | None:
        header = self._unpack(entry)[0] if (entry := self.load("outline")) else None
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
        self.save(self._pack(header), "outline")

    def _listed(self, stage_key: Hashable) -> list[Any]:
        return self._unpack(entry)[0] if (entry := self.load("guards", stage_key)) else []

    def variant(self, stage_key: Hashable, sizes: Sequence[int], cpu: Cpu) -> Variant | None:
        listed = (Guards.unflatten(*x) for x in self._listed(stage_key))
        guards = next((x for x in listed if x.hold(sizes)), None)
        if guards is None or not (entry := self.load("variant", name := variant_name(stage_key, guards))):
            return None
        header, blocks = self._unpack(entry)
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
        self.save(self._pack(header, [*states, *within, *blocks]), "variant", variant.name)
        own = self.decode(self.encode(variant.guards.flatten()))
        others = [x for x in self._listed(stage_key) if x[0] != own[0]]
        self.save(self._pack([own, *others][:_MOST_LISTED]), "guards", stage_key)

    def _pack(self, header: object, blocks: Iterable[Array] = ()) -> Chunks:
        """The header and the blocks' sizes, encoded and after their length, and then the blocks, each aligned."""
        blocks = list(blocks)
        encoded = self.encode([header, [block.size for block in blocks]])
        chunks = [memoryview(len(encoded).to_bytes(8, "little") + encoded), *(block.data for block in blocks)]
        return [piece for chunk in chunks for piece in (chunk, bytes(-len(chunk) % cache.ALIGNMENT))]

    def _unpack(self, entry: memoryview) -> tuple[Any, list[Array]]:
        end = 8 + int.from_bytes(entry[:8], "little")
        (header, sizes), blocks = self.decode(bytes(entry[8:end])), []
        for size in sizes:
            start = round_up(end, cache.ALIGNMENT)
            blocks.append(np.frombuffer(entry, np.uint8, size, start))
            end = start + size
        return header, blocks


def is_storable(variant: Variant) -> bool:
    return isinstance(variant.executable, Compiled | Idle)


def _placement(rows: Iterable[Any]) -> tuple[Placement, ...]:
    return tuple(Placement(*row) for row in rows)


def _describe(info: TensorInfo) -> dict[str, Any]:
    return {**asdict(info), "dtype": info.dtype.str}


def _info(quantization: dict[str, Any] | None, **fields: Any) -> TensorInfo:
    return TensorInfo(**fields, quantization=Quantization(*quantization.values()) if quantization else None)
