import warnings
from collections import Counter

from ulna.cli import terminal
from ulna.cli.flags import Json, LoadOptions, Model
from ulna.core import UnsupportedError
from ulna.core.placement import FallbackWarning
from ulna.tools import explain as tool


def explain(model: Model, options: LoadOptions, as_json: Json = False) -> None:
    """Show a model's layers, fusions and memory, and which backend takes each layer or why not.

    It compiles nothing. If the backends cannot run the model, it still shows the layers, and exits 1.
    """
    with terminal.progress("Planning"), warnings.catch_warnings(action="ignore", category=FallbackWarning):
        explanation = tool.explain(model, **options)
    if as_json:
        terminal.show_json(explanation)
    else:
        _show(explanation)
    if explanation.obstacle:
        raise UnsupportedError(explanation.obstacle)


def _show(explanation: tool.Explanation) -> None:
    ports = {"input": explanation.inputs, "output": explanation.outputs, "state": explanation.states}
    rows = ((role, x.name, x, x.quantization or "") for role, tensors in ports.items() for x in tensors)
    terminal.show_table(["tensor", "name", "type", "quantization"], rows)
    if explanation.layers:
        terminal.show()
        terminal.show_table(
            [">id", "kind", "output", "backend", "kernel", "fused with", "layer"],
            map(_cells, explanation.layers),
        )
    if refusals := [(x.id, x.kind, *refusal) for x in explanation.layers for refusal in x.refusals.items()]:
        terminal.show()
        terminal.show_table([">id", "kind", "refused by", "reason"], refusals)
    if explanation.parts:
        terminal.show()
        headings = ["part on", ">layers", ">workloads", ">arena", ">weights", ">in", ">out", ">copies saved"]
        terminal.show_table(headings, map(_part_cells, explanation.parts))
    if not explanation.complete:
        terminal.show(
            "\nThe shapes of the remaining layers depend on data, so they are planned as the model runs."
        )


def _cells(row: tool.Row) -> tuple[object, ...]:
    kernels = ", ".join(name if n == 1 else f"{name} x{n}" for name, n in Counter(row.kernels).items())
    outputs, fused = ", ".join(map(str, row.outputs[:3])), ",".join(map(str, row.fused_with[:6]))
    outputs, fused = outputs + ", ..." * (len(row.outputs) > 3), fused + ",..." * (len(row.fused_with) > 6)
    return row.id, row.kind, outputs, row.backend or "none", kernels or "-", fused, row.layer


def _part_cells(part: tool.PartSummary) -> tuple[object, ...]:
    sizes = part.arena_bytes, part.weight_bytes, part.input_bytes, part.output_bytes
    shown = ("-" if size is None else terminal.size(size) for size in sizes)
    return part.backend, part.layers, part.workloads, *shown, part.copies_saved
