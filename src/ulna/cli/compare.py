from pathlib import Path
from typing import Annotated, Any

from typer import Option

import ulna
from ulna.cli import terminal
from ulna.cli.flags import Inputs, Json, LoadOptions, Model, Reading, Sizes
from ulna.runtime.feed import Feed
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
    expected: Annotated[
        Path | None, _baseline("Tensors from another engine, by their names in the model.", "FILE.npz")
    ] = None,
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

    With --expected it names the first tensor that differs from those in the file, which may hold the inputs too.
    """
    baseline = {"backends": against_backends, "precision": against_precision, "rounding": against_rounding}

    def read_feed() -> Feed:
        with ulna.load(model, **options | {"backends": ["reference"], "carry": {}}) as network:
            return feed_or_made_up(inputs, network, preprocessing, terminal.note, sizes)

    if expected:
        if against or against_precision or against_rounding or against_backends != "reference" or sizes:
            raise ulna.InputError(
                "--expected is the baseline and sets the sizes; leave out --against and --size"
            )
        with terminal.progress("Comparing"):
            check = tool.check(
                model, expected, read_feed() if inputs else None, tolerance=tolerance, **options
            )
        (terminal.show_json if as_json else _show_check)(check)
        return
    with terminal.progress("Comparing") as progress:
        result = tool.compare(
            model,
            read_feed(),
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


def _show_check(check: tool.Check) -> None:
    terminal.show_table(
        ["", ">error", ">tolerance", ">largest difference", "shape", "tensor"],
        (
            (
                "*" * (x.error > x.tolerance),
                _error(x.error),
                f"{x.tolerance:g}",
                f"{x.largest_difference:.2g}",
                list(x.shape),
                x.name,
            )
            for x in check.tensors
        ),
    )
    terminal.show()
    if check.unmatched:
        terminal.note(
            f"{len(check.unmatched)} array(s) name nothing that the model computes, such as {check.unmatched[0]!r}."
        )
    if not (first := check.first):
        terminal.show(f"They agree at all {len(check.tensors)} tensor(s).")
    elif first.shape != first.expected_shape:
        terminal.show(
            f"The first to differ is {first.name!r}: it is {list(first.shape)}, "
            f"and {list(first.expected_shape)} is expected."
        )
    else:
        terminal.show(
            f"The first to differ is {first.name!r}: its error is {_error(first.error)}, "
            f"past the tolerance of {first.tolerance:g}."
        )


def _error(error: float) -> str:
    return "0" if not error else "not finite" if error == float("inf") else f"{error:.1e}"
