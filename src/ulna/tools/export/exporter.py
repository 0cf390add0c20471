"""Checks what was asked for, plans the model for the target, and writes the two files or neither."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ulna import backends
from ulna.backends.cpu import isa as instruction_sets
from ulna.backends.cpu.backend import Cpu
from ulna.core import InputError, TensorInfo, UnsupportedError
from ulna.graph import Graph, every_node
from ulna.graph.ports import inputs_of, outputs_of
from ulna.layers import Debug
from ulna.optimizer import Plan, verdicts
from ulna.runtime.planning import at_precision, plan_for, require_kept_layers
from ulna.runtime.source import Model, files_read, opened, shapes_needed
from ulna.store.files import FileName, refuse_overwriting, replacing
from ulna.tools.export.header import header
from ulna.tools.export.program import ExportedProgram

_KEYWORDS = """
    auto break case char const continue default do double else enum extern float for goto if inline int long
    register restrict return short signed sizeof static struct switch typedef union unsigned void volatile while
"""


@dataclass(frozen=True)
class Exported:
    object: Path
    header: Path
    target: str
    instruction_set: str
    object_bytes: int
    arena_bytes: int
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]


def export(
    model: Model,
    output: FileName,
    name: str = "net",
    target: str | None = None,
    cpu: str | None = None,
    **options: Any,
) -> Exported:
    """Writes `name.o` and `name.h` in the folder `output`. It takes the options of `ulna.load`."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or name in _KEYWORDS.split():
        raise InputError(
            f"the name {name!r} is not a C identifier; it needs to be letters, digits and underscores, "
            "with no digit first, and no keyword"
        )
    isa = instruction_sets.target(target, cpu)
    source, chosen = opened(model, options)
    if "cpu" not in backends.names(chosen) or options.get("threads") not in (None, 1):
        raise InputError("exported code runs on one thread of the cpu; leave out backends and threads")
    graph = source.graph(chosen.shapes)
    paths = [Path(output) / f"{name}{suffix}" for suffix in (".o", ".h")]
    for path in paths:
        refuse_overwriting(path, files_read(source, chosen))
    program = ExportedProgram(_plan(graph, Cpu("cpu", replace(chosen, threads=1), isa)), isa)
    inputs, outputs = inputs_of(graph), outputs_of(graph)
    contents = program.object_file(f"{name}_run")
    text = header(name, isa, program.arena_bytes, inputs, outputs, bool(graph.states))
    _write(Path(output), dict(zip(paths, (contents, text.encode()), strict=True)))
    architecture = instruction_sets.architecture_of(isa.triple)
    return Exported(
        paths[0], paths[1], architecture, isa.name, len(contents), program.arena_bytes, inputs, outputs
    )


def _plan(graph: Graph, backend: Cpu) -> Plan:
    if graph.awaits_shapes:
        raise shapes_needed(graph)
    if graph.remainder:
        raise UnsupportedError(
            f"the model's shapes depend on the values of {list(graph.remainder.deciders)}, and exported code "
            "has fixed shapes; make those constants, or export the model up to that point"
        )
    require_kept_layers(backend.options, (node.name for node in every_node(graph)))
    reasons = [
        f"layer {node.name!r} (Debug): it prints from Python"
        for node in every_node(graph)
        if isinstance(node.layer, Debug)
    ]
    try:
        if not reasons:
            return plan_for(graph, [backend])
    except UnsupportedError:
        refused = (x for x in verdicts(at_precision(graph, backend.options), backend) if not x.supported)
        if not (reasons := [f"layer {x.layer!r} ({x.kind}): {x.reason}" for x in refused]):
            raise
    raise UnsupportedError.listing(reasons, "Only what the cpu backend compiles can be exported.")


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
