from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ulna.cli import terminal
from ulna.cli.flags import Json, LoadOptions, Model, Reading
from ulna.core import InputError
from ulna.store.files import refuse_overwriting
from ulna.tools import quantize as tool
from ulna.tools.files.samples import samples_for

_MOST_SHOWN = 5


def quantize(
    model: Model,
    options: LoadOptions,
    preprocessing: Reading,
    output: Annotated[Path, Option(metavar="FILE.ulna", help="The file to write.")],
    samples: Annotated[
        list[Path] | None,
        Argument(metavar="[SAMPLE...]", help="Images, sound, .npy or .npz files, or folders of them."),
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="int4|int8", help="Compress only the weights, which needs no samples.")
    ] = None,
    block: Annotated[
        int | None, Option(metavar="COUNT", help="With --weights, the weights for each scale: 32 by default.")
    ] = None,
    percentile: Annotated[
        float | None, Option(help="Ranges by percentile, such as 99.99, instead of min-max.")
    ] = None,
    keep_float: Annotated[
        list[str] | None, Option(metavar="LAYER", help="A layer to leave in float. May be repeated.")
    ] = None,
    keep_worst: Annotated[
        int, Option(metavar="COUNT", help="Leave the layers that suffer most in float.")
    ] = 0,
    as_json: Json = False,
) -> None:
    """Make an int8 model from a float one and samples, or compress only its weights, and report the error.

    The result is a .ulna file that takes and gives the same tensors as the float model. A model with several
    inputs needs .npz samples, and an array with more rows than the model's batch holds a sample in each.
    The file records how the pixels were scaled, so other commands need no --pixels for it.

    With --weights, activations stay float and open axes stay open. Any samples then only measure the error.
    """
    if weights is not None:
        if percentile is not None or keep_worst:
            raise InputError(
                "--percentile and --keep-worst are for activations, which --weights leaves in float"
            )
        if samples:
            options["samples"] = feeds = samples_for(model, options, samples, preprocessing, terminal.note)
            refuse_overwriting(output, feeds.files)
        options |= {"block": 32 if block is None else block, "keep_float": keep_float or ()}
        report = tool.quantize_weights(model, output, weights, preprocessing=preprocessing, **options)
        if as_json:
            terminal.show_json(report)
        else:
            _show_weights(report, output)
        return
    if block is not None or not samples:
        raise InputError(
            "give samples to make an int8 model, or --weights int4 to compress only the weights, in blocks"
        )
    with terminal.progress("Quantizing") as progress:
        feeds = samples_for(model, options, samples, preprocessing, terminal.note)
        refuse_overwriting(output, feeds.files)
        options |= {"percentile": percentile, "keep_float": keep_float or (), "keep_worst": keep_worst}
        result = tool.quantize(
            model, feeds, output, preprocessing=preprocessing, progress=progress, **options
        )
    if as_json:
        terminal.show_json(result)
        return
    terminal.show(
        f"Wrote {output}, with {len(result.layers)} layers in int8, from {result.samples} sample(s).\n"
    )
    sizes, times = (result.float_bytes, result.int8_bytes), (result.float_seconds, result.int8_seconds)
    terminal.show_table(
        ["", ">float", ">int8", ">ratio"],
        [
            ("size", *map(terminal.size, sizes), f"{sizes[0] / sizes[1]:.2f}"),
            ("time", *map(terminal.duration, times), f"{times[0] / times[1]:.2f}"),
        ],
    )
    terminal.show(f"\nRelative error against the float model, on {result.samples_compared} of the samples:")
    terminal.show_table([">error", "output"], ((f"{x.error:.2%}", x.name) for x in result.outputs))
    terminal.show("\nThe layers that suffer most, which --keep-worst leaves in float:")
    worst = sorted(result.layers, key=lambda x: -x.own_error)[:_MOST_SHOWN]
    terminal.show_table(
        [">own error", "kind", "layer"], ((f"{x.own_error:.2%}", x.kind, x.layer) for x in worst)
    )
    if result.kept_float:
        terminal.show(f"\nLeft in float: {', '.join(map(repr, result.kept_float))}")


def _show_weights(report: tool.CompressedWeights, output: Path) -> None:
    before, after = report.float_bytes, report.compressed_bytes
    terminal.show(
        f"Wrote {output}, with the weights of {len(report.layers)} layers compressed: "
        f"{terminal.size(after)}, from {terminal.size(before)}.\n"
        f"\nThe weights' relative error is {report.error:.2%}. These layers suffer most:"
    )
    worst = sorted(report.layers, key=lambda x: -x.error)[:_MOST_SHOWN]
    terminal.show_table(
        [">error", ">bits", "layer"], ((f"{x.error:.2%}", str(x.bits), x.layer) for x in worst)
    )
    if report.outputs:
        terminal.show("\nRelative error against the float model, on the samples:")
        terminal.show_table([">error", "output"], ((f"{x:.2%}", name) for name, x in report.outputs.items()))
    if report.kept_float:
        terminal.show(f"\nLeft in float: {', '.join(map(repr, report.kept_float))}")
