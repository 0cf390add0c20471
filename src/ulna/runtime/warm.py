"""The warm start: a stage that is one `cpu` program is read from the cache, without importing the model."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple
from typing import Any

import numpy as np

from ulna.backends.base import Backend
from ulna.backends.cpu.backend import Cpu
from ulna.backends.cpu.program import Program, Runner
from ulna.core import Array, ModelError, Quantization, TensorInfo, UnsupportedError, limits, round_up
from ulna.core.files import ModelFile
from ulna.core.forks import delaying_forks
from ulna.core.parallel import parallel_map
from ulna.core.placement import Placement
from ulna.core.snapshot import Snapshot
from ulna.graph import Shapes
from ulna.native.memory import Constant
from ulna.runtime.saved.model import SavedModel
from ulna.runtime.source import Source
from ulna.runtime.stage import Stage, compile_stage
from ulna.store import cache

# Weights of this size have entries of their own, which a model's programs for other shapes and options share.
_LEAST_APART = 1 << 19


@delaying_forks()
def stage_for(source: Source, shapes: Shapes, backends: Sequence[Backend]) -> Stage:
    try:
        return _find_or_compile(source, shapes, backends)
    finally:
        source.release()


def _find_or_compile(source: Source, shapes: Shapes, backends: Sequence[Backend]) -> Stage:
    cpu, file = backends[0], source.file
    if not isinstance(cpu, Cpu) or file is None:
        return compile_stage(source.graph(shapes), backends)
    code = file.code(shapes, cpu.options) if isinstance(file, SavedModel) else None
    if code and (stage := _decode(code, file, cpu)):
        return stage
    if not cpu.options.cache:
        return compile_stage(source.graph(shapes), backends)
    # Only an entry can say which companions a model has without parsing it, so it lists their digests itself.
    model = file.snapshot.digest, source.signature
    key = cache.key(model, sorted(shapes.items()), cpu.fingerprint(), astuple(limits))
    if (entry := cache.load(key)) and (stage := _decode(entry, file, cpu)):
        return stage
    stage = compile_stage(source.graph(shapes), backends)
    if isinstance(stage.executable, Runner) and not stage.remainder:
        program = stage.executable.program
        apart = [constant for constant in program.constants if constant.block.size >= _LEAST_APART]
        for constant in apart:
            if not cache.holds(name := cache.key(constant.digest)):
                cache.save(name, [constant.block.data])
        cache.save(key, _encode(stage, program, file.companions, apart))
    return stage


def machine_code(stage: Stage) -> list[bytes | memoryview]:
    """The stage as a `.ulna` file holds it."""
    if stage.remainder:
        raise UnsupportedError(
            "the model's shapes are open or depend on data, so it has no one program to store; "
            "give its shapes, or save it without code"
        )
    if not isinstance(stage.executable, Runner):
        raise UnsupportedError(
            "machine code is stored only for a model that runs on cpu alone, with no If or While; "
            "load it with backends=['cpu'], or save it without code"
        )
    return _encode(stage, stage.executable.program, {})


def _encode(
    stage: Stage, program: Program, companions: Mapping[str, Snapshot], apart: Sequence[Constant] = ()
) -> list[bytes | memoryview]:
    """The length of a JSON header, the header, and then the blocks of bytes that it lists by size."""
    description, blocks = program.flatten()
    digests = {id(constant.block): constant.digest for constant in apart}
    blocks += [np.ravel(initial).view(np.uint8) for initial in stage.states.values()]
    header = {
        "companions": {location: x.digest for location, x in companions.items()},
        "inputs": list(map(_describe, stage.inputs)),
        "outputs": list(map(_describe, stage.outputs)),
        "states": {name: (initial.shape, initial.dtype.str) for name, initial in stage.states.items()},
        "placement": list(map(astuple, stage.placement)),
        "program": description,
        "sizes": [digests.get(id(block), block.size) for block in blocks],
    }
    text = json.dumps(header).encode()
    chunks = [
        memoryview(len(text).to_bytes(8, "little") + text),
        *(block.data for block in blocks if id(block) not in digests),
    ]
    return [piece for chunk in chunks for piece in (chunk, bytes(-len(chunk) % cache.ALIGNMENT))]


def _decode(entry: memoryview, file: ModelFile, cpu: Cpu) -> Stage | None:
    end = 8 + int.from_bytes(entry[:8], "little")
    header = json.loads(bytes(entry[8:end]))
    if not _has_companions(file, header["companions"]):
        return None
    digests = [size for size in header["sizes"] if isinstance(size, str)]
    apart = dict(zip(digests, parallel_map(_constant, digests), strict=True))
    # Where some weights are in memory already, views of the entry would keep a second copy of them alive.
    copies = any(Constant.find(x) for x in header["program"]["constants"] if x not in apart)
    blocks: list[Array] = []
    for size in header["sizes"]:
        if isinstance(size, str):
            if (constant := apart[size]) is None:
                return None
            blocks.append(constant.block)
            continue
        start = round_up(end, cache.ALIGNMENT)
        block, end = np.frombuffer(entry, np.uint8, size, start), start + size
        blocks.append(block.copy() if copies else block)
    first_state = len(blocks) - len(header["states"])
    states = zip(header["states"].items(), blocks[first_state:], strict=True)
    return Stage(
        tuple(_info(**x) for x in header["inputs"]),
        tuple(_info(**x) for x in header["outputs"]),
        tuple(Placement(*row) for row in header["placement"]),
        Runner(Program.unflatten(header["program"], blocks[:first_state]), cpu),
        {name: block.view(dtype).reshape(shape) for (name, (shape, dtype)), block in states},
    )


def _has_companions(file: ModelFile, digests: Mapping[str, str]) -> bool:
    with suppress(ModelError):  # Importing the model gives the message.
        file.read_companions(digests)
        return digests == {location: x.digest for location, x in file.companions.items()}
    return False


def _constant(digest: str) -> Constant | None:
    if constant := Constant.find(digest):
        return constant
    entry = cache.load(cache.key(digest))
    return None if entry is None else Constant.of(np.frombuffer(entry, np.uint8), digest)


def _describe(info: TensorInfo) -> dict[str, Any]:
    return {**asdict(info), "dtype": info.dtype.str}


def _info(quantization: dict[str, Any] | None, **fields: Any) -> TensorInfo:
    return TensorInfo(**fields, quantization=Quantization(*quantization.values()) if quantization else None)
