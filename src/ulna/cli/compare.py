from typing import Annotated, Any

from typer import Option

import ulna
from ulna.cli import terminal
from ulna.cli.flags import Inputs, Json, LoadOptions, Model, Reading, Sizes
from ulna.tools import compare as tool
from ulna.tools.files.inputs import feed_or_made_up

_VERDICTS = {
    "own": "given the right input, its error is {own_error:.2g}, past the tolerance of {tolerance:g}",
    "accumulated": "no layer is wrong by itself, but their errors add up to {error:.2g} there",
    "fused": "it is right by itself, and wrong once it is fused with its neighbors",
}


def _baseline(help: str, metavar: str) -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="The baseline")


def compare(
    model: Model,
    options: LoadOptions,
    preprocessing: Reading,
    sizes: Sizes,
    inputs: Inputs = None,
    against: Annotated[str | None, _baseline("Another model, such as the float original.", "MODEL")] = None,
    against_backends: Annotated[str, _baseline("Its backends.", "NAMES")] = "reference",
    against_precision: Annotated[str | None, _baseline("Its precision.", "float16|float32")] = None,
    against_rounding: Annotated[str | None, _baseline("Its rounding.", "float|fixed_point")] = None,
    tolerance: Annotated[
        float | None, Option(help="The relative error past which a layer parts. By default its types decide.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run two configurations, and name the first layer at which they part.

    The flags for loading describe the one under test. The baseline is the same model on reference, unless the
    --against flags say otherwise. Given no input, it makes one up.
    """
    baseline = {"backends": against_backends, "precision": against_precision, "rounding": against_rounding}
    with terminal.progress("Comparing") as progress:
        with ulna.load(model, **options | {"backends": ["reference"]}) as network:
            feed = feed_or_made_up(inputs, network, preprocessing, terminal.note, sizes)
        result = tool.compare(
            model,
            feed,
            against=against,
            against_options=baseline,
            tolerance=tolerance,
            progress=progress,
            **options,
        )
    if as_json:
        terminal.show_json(result)
        return
    terminal.show_table(
        ["", ">error", ">own error", ">tolerance", "backend", "kind", "layer"],
        (
            (
                "*" * (x.own_error > x.tolerance),
                _error(x.error),
                _error(x.own_error),
                f"{x.tolerance:g}",
                x.backend,
                x.kind,
                x.layer,
            )
            for x in result.layers
        ),
    )
    terminal.show()
    for output in result.outputs:
        terminal.show(
            f"Output {output.name!r}: error {_error(output.error)}, largest difference {output.largest_difference:.2g}"
        )
    if result.first and result.cause:
        why = _VERDICTS[result.cause].format(**vars(result.first))
        terminal.show(f"They part at layer {result.first.layer!r} ({result.first.kind}): {why}.")
        if options.get("precision") == "float16":
            terminal.note("`ulna compile MODEL SAMPLE... --safe-float16` keeps such layers in float32.")
    elif result.layers:
        terminal.show(f"They agree at all {len(result.layers)} layers.")
    else:
        terminal.show("The models have no layer in common, so only their outputs were compared.")


def _error(error: float) -> str:
    return "0" if not error else "not finite" if error == float("inf") else f"{error:.1e}"
