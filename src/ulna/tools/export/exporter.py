"""Checks what was asked for, plans the model for the target, and writes the two files or neither."""

import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ulna import backends
from ulna.backends.cpu import isa as instruction_sets
from ulna.backends.cpu.backend import Cpu
from ulna.backends.cpu.foreign import ForeignCpu
from ulna.core import InputError, TensorInfo, frozen
from ulna.graph.ports import inputs_of
from ulna.importers.looping import unrolling
from ulna.runtime.source import Model, Source, files_read, opened
from ulna.runtime.stages import FirstStage
from ulna.store.files import FileName, refuse_overwriting, replacing
from ulna.tools.export.axes import Largest, OpenSize, open_sizes
from ulna.tools.export.header import header
from ulna.tools.export.interface import Interface, largest_outputs
from ulna.tools.export.program import ExportedProgram
from ulna.tools.export.search import Written, every_variant, first_variants

_KEYWORDS = """
    auto break case char const continue default do double else enum extern float for goto if inline int long
    register restrict return short signed sizeof static struct switch typedef union unsigned void volatile while
"""


@frozen
class Exported:
    object: Path
    header: Path
    target: str
    instruction_set: str
    object_bytes: int
    arena_bytes: int
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    """Both at their largest."""
    sizes: tuple[OpenSize, ...] = ()
    """Those that the function takes, in order."""


def export(
    model: Model,
    output: FileName,
    name: str = "net",
    target: str | None = None,
    cpu: str | None = None,
    largest: Largest | None = None,
    **options: Any,
) -> Exported:
    """Writes `name.o` and `name.h` in the folder `output`. It takes the options of `ulna.load`.

    `largest` leaves axes open, as {axis name: its largest size} or {input name: its largest shape}. With
    `threads`, the function takes a pool of the caller's, and shares its work among up to that many.
    """
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or name in _KEYWORDS.split():
        raise InputError(
            f"the name {name!r} is not a C identifier; it needs to be letters, digits and underscores, "
            "with no digit first, and no keyword"
        )
    isa = instruction_sets.target(target, cpu)
    source, chosen = opened(model, options)
    if "cpu" not in backends.names(chosen):
        raise InputError("exported code runs on the cpu; leave out backends")
    if chosen.carry:
        raise InputError(
            "exported code carries nothing; leave out carry, and pass those outputs back as inputs"
        )
    paths = [Path(output) / f"{name}{suffix}" for suffix in (".o", ".h")]
    for path in paths:
        refuse_overwriting(path, files_read(source, chosen))
    cpu_backend = ForeignCpu(chosen, isa, int(options.get("threads") or 1))
    variants, interface = _compile(source, largest or {}, cpu_backend)
    program = ExportedProgram(variants, interface, isa)
    contents, text = program.object_file(f"{name}_run"), header(name, isa, program.arena_bytes, interface)
    _write(Path(output), dict(zip(paths, (contents, text.encode()), strict=True)))
    return Exported(
        paths[0],
        paths[1],
        instruction_sets.architecture_of(isa.triple),
        isa.name,
        len(contents),
        program.arena_bytes,
        interface.inputs,
        interface.outputs,
        interface.sizes,
    )


@unrolling()
def _compile(source: Source, largest: Largest, cpu: Cpu) -> tuple[list[Written], Interface]:
    declared = source.inputs(cpu.options.shapes)
    resizable = [x for x in declared if x.open_axes]
    sizes, patterns = open_sizes(resizable, largest)
    stage = FirstStage(
        source, cpu.options.shapes, resizable if sizes else [], tuple(patterns) if sizes else ()
    )
    owners = {place: position for position, size in enumerate(sizes) for place in size.places}
    shapes = {x.name: pattern for x, pattern in zip(resizable, patterns, strict=True)}
    symbols = [owners[name, at] for name, own in shapes.items() for at, x in enumerate(own) if x is None]
    variants = first_variants(
        stage,
        tuple(sizes[position].largest for position in symbols),
        _grouped(symbols, lambda position: position),
        _grouped(symbols, lambda position: (sizes[position].largest, sizes[position].places[0][1])),
        cpu,
    )
    every = list(every_variant(variants))
    cpu.options.require_kept_layers(row.layer for x in every for row in x.variant.placement)

    def at_largest(x: TensorInfo) -> TensorInfo:
        pattern = shapes.get(x.name, x.shape)
        shape = [
            sizes[owners[x.name, at]].largest if size is None else size for at, size in enumerate(pattern)
        ]
        axes = (range(len(shape)), ()) if x.any_rank else (x.open_axes, x.axis_names)
        return TensorInfo(shape, x.dtype, x.quantization, x.name, *axes)

    inputs = tuple(map(at_largest, declared)) if sizes else inputs_of(variants[0].graph)
    is_open, is_stateful = bool(sizes) or len(every) > 1, any(x.variant.states for x in every)
    outputs, threads = largest_outputs(variants), cpu.options.threads
    return variants, Interface(inputs, outputs, tuple(sizes), symbols, is_open, is_stateful, threads)


def _grouped(items: Sequence[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    """The places of the items that have each key."""
    groups: dict[Hashable, list[int]] = {}
    for place, item in enumerate(items):
        groups.setdefault(key(item), []).append(place)
    return list(groups.values())


def _write(folder: Path, files: dict[Path, bytes | bytearray]) -> None:
    """Neither file takes its place until both are written."""
    made: list[Path] = []
    try:
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        (first, first_contents), (second, second_contents) = files.items()
        with replacing(first) as stream:
            stream.write(first_contents)
            stream.flush()
            with replacing(second) as stream:
                stream.write(second_contents)
        made.clear()
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror or error}") from None
    finally:
        for path in made:
            with suppress(OSError):
                path.rmdir()
