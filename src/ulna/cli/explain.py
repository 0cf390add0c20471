import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from typer import Option

from ulna.cli import terminal
from ulna.cli.flags import Json, LoadOptions, Model, Sizes
from ulna.core import UnsupportedError
from ulna.core.placement import FallbackWarning
from ulna.tools import explain as tool

_MOST_LAYERS, _MOST_ALIKE, _MOST_GUARDS, _MOST_KEYS = 40, 3, 6, 12
_WIDTH, _LABEL_WIDTH = 110, 12


def explain(
    model: Model,
    options: LoadOptions,
    sizes: Sizes,
    everything: Annotated[
        bool, Option("--all", help="List every layer, tensor and guard, however many there are.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show a model's inputs, outputs, memory and layers, and which backend takes each layer or why not.

    It compiles nothing. If the backends cannot run the model, it still shows the layers, and exits 1.
    """
    with terminal.progress("Planning"), warnings.catch_warnings(action="ignore", category=FallbackWarning):
        explanation = tool.explain(model, sizes, **options)
    if as_json:
        terminal.show_json(explanation)
    else:
        _show(explanation, everything)
    if explanation.obstacle:
        raise UnsupportedError(explanation.obstacle)


def _show(explanation: tool.Explanation, everything: bool) -> None:
    ports = {"input": explanation.inputs, "output": explanation.outputs, "state": explanation.states}
    rows = [(role, *row) for role, tensors in ports.items() for row in _tensor_cells(tensors, everything)]
    terminal.show_table(["tensor", "name", "type", "quantization" * any(row[-1] for row in rows)], rows)
    terminal.show()
    previous = ""
    for label, text in _facts(explanation, everything):
        start = ("" if label == previous else label).ljust(_LABEL_WIDTH - 1) + " "
        lines = textwrap.wrap(text, _WIDTH, initial_indent=start, subsequent_indent=" " * _LABEL_WIDTH)
        terminal.show("\n".join(lines).replace("\N{NO-BREAK SPACE}", " "))
        previous = label
    if explanation.parts:
        terminal.show()
        headings = ["part on", ">layers", ">workloads", ">arena", ">weights", ">in", ">out", ">copies saved"]
        terminal.show_table(headings, map(_part_cells, explanation.parts))
    if refusals := _refusal_cells(explanation.layers):
        terminal.show()
        terminal.show_table(["refused by", "kind", ">layers", "first", "reason"], refusals)
    if len(explanation.layers) > _MOST_LAYERS and not everything:
        terminal.show(f"\n--all lists the {len(explanation.layers):,} layers.")
    elif explanation.layers:
        terminal.show()
        terminal.show_table(
            [">id", "kind", "output", "backend", "kernel", "fused with", "layer"],
            map(_cells, explanation.layers),
        )


def _tensor_cells(tensors: Sequence[tool.Tensor], everything: bool) -> Iterator[tuple[str, str, str]]:
    """Many of one type whose names differ only in their numbers, as those of a cache do, share a row."""
    keys = [(re.sub(r"\d+", "*", x.name), str(x), x.quantization or "") for x in tensors]
    counts = Counter(keys)
    for at, (x, key) in enumerate(zip(tensors, keys, strict=True)):
        if everything or counts[key] <= _MOST_ALIKE:
            yield x.name, *key[1:]
        elif at == keys.index(key):
            yield f"{key[0]} ({counts[key]})", *key[1:]


def _facts(explanation: tool.Explanation, everything: bool) -> Iterator[tuple[str, str]]:
    """A label and a sentence for each."""
    metadata = [f"{key}: {value}" for key, value in explanation.metadata.items()]
    for text in metadata if everything else _first(metadata, _MOST_KEYS):
        yield "metadata", text if everything else textwrap.shorten(text, _WIDTH - _LABEL_WIDTH)
    if explanation.signatures:
        yield "signatures", _listed(explanation.signatures)
    if explanation.sizes:
        yield "sizes", f"shown at {_listed(f'{name} = {size}' for name, size in explanation.sizes.items())}"
    if guards := explanation.guards if everything else _first(explanation.guards, _MOST_GUARDS):
        yield "guards", f"this variant serves the sizes where {_listed(guards)}"
    elif explanation.sizes and not (explanation.fixed or explanation.obstacle):
        yield "guards", "none, so this variant serves every size"
    for name, reason in explanation.fixed.items():
        yield "fixed", f"each {name} is compiled anew, since {reason}"
    for backend in dict.fromkeys(row.backend for row in explanation.layers):
        kinds = Counter(row.kind for row in explanation.layers if row.backend == backend)
        counts = _listed(f"{count} {kind}" for kind, count in kinds.most_common())
        yield "layers", f"{kinds.total():,} on {backend or 'no backend'}: {counts}"
    if not explanation.complete:
        yield "layers", "the shapes of the rest depend on data, so they are planned as the model runs"


def _first(texts: Sequence[str], count: int) -> Sequence[str]:
    return [*texts[:count], f"and {len(texts) - count} more"] if len(texts) > count else texts


def _listed(texts: Iterable[str]) -> str:
    """Lines break only between them."""
    return ", ".join(text.replace(" ", "\N{NO-BREAK SPACE}") for text in texts)


def _refusal_cells(layers: Sequence[tool.Row]) -> list[tuple[object, ...]]:
    groups: dict[tuple[str, str, str], list[str]] = {}
    for row in layers:
        for backend, reason in row.refusals.items():
            groups.setdefault((backend, row.kind, reason), []).append(row.layer)
    return [(backend, kind, len(own), own[0], reason) for (backend, kind, reason), own in groups.items()]


def _cells(row: tool.Row) -> tuple[object, ...]:
    kernels = ", ".join(name if n == 1 else f"{name} x{n}" for name, n in Counter(row.kernels).items())
    outputs, fused = ", ".join(map(str, row.outputs[:3])), ",".join(map(str, row.fused_with[:6]))
    outputs, fused = outputs + ", ..." * (len(row.outputs) > 3), fused + ",..." * (len(row.fused_with) > 6)
    return row.id, row.kind, outputs, row.backend or "none", kernels or "-", fused, row.layer


def _part_cells(part: tool.PartSummary) -> tuple[object, ...]:
    sizes = part.arena_bytes, part.weight_bytes, part.input_bytes, part.output_bytes
    shown = ("-" if size is None else terminal.size(size) for size in sizes)
    return part.backend, part.layers, part.workloads, *shown, part.copies_saved
