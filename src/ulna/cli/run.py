import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import ulna
from ulna.cli import terminal
from ulna.cli.flags import Inputs, Json, LoadOptions, Model, Reading
from ulna.runtime.network import origin_of, seconds_compiling
from ulna.runtime.source import files_read
from ulna.store.files import refuse_overwriting
from ulna.tools import run as tool
from ulna.tools.files.arguments import files_of, for_each_run
from ulna.tools.files.outputs import detected_boxes, read_labels, summarize, top_classes
from ulna.tools.files.saving import check_format, save


def run(
    model: Model,
    options: LoadOptions,
    preprocessing: Reading,
    inputs: Inputs = None,
    labels: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A class name on each line, or in JSON. Prints the best five, or a detector's boxes.",
        ),
    ] = None,
    threshold: Annotated[float, Option(help="The least score of a box that is listed.")] = 0.5,
    output: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Saves the outputs as .npz, .npy, an image or a sound. {} stands for each input's name.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a model on some files, and print its outputs.

    Images are resized, laid out, scaled and quantized as the model says. If it has a float input and does not say
    how pixels are scaled, give --pixels, or --mean and --std. Where the model's size is open, an image keeps its
    own, or if the model refuses that, takes the nearest multiple of 32.

    Several files for one input are run one by one. A recording runs in windows of its input's length, which --shape
    can set. An input that is a state starts as zeros, and carries over from window to window.

    Printed values are dequantized, and saved arrays are as the model stores them. If there is one label more or
    fewer than scores, the extra one is taken as a leading background class.
    """
    names, start = read_labels(labels) if labels else None, time.perf_counter()
    with terminal.progress("Loading"):
        network = ulna.load(model, **options)
    with network:
        loading = time.perf_counter() - start - seconds_compiling(network)
        runs = for_each_run(inputs or [], network.inputs, network.outputs)
        targets = _targets(output, [file or next(iter(given.files.values()), None) for file, given in runs])
        for path in filter(None, targets):
            refuse_overwriting(path, [*files_read(*origin_of(network)), labels, *files_of(inputs)])
            check_format(path)
        reports, compiled = list[dict[str, Any]](), 0.0
        for (file, given), target in zip(runs, targets, strict=True):
            with terminal.progress("Running"):
                outcome = tool.run(network, given, preprocessing, terminal.note)
            report = _report(outcome, names, threshold, preprocessing.sample_rate)
            if target:
                save(target, outcome.results, network.inputs, preprocessing, terminal.note)
            compiling, compiled = seconds_compiling(network) - compiled, seconds_compiling(network)
            reports.append(({"file": file} if file else {}) | report | {"compile_seconds": compiling})
            if not as_json:
                terminal.show("\n".join([f"{file}:"] * bool(file) + _lines(report, threshold)))
    if as_json:
        terminal.show_json(reports if len(reports) > 1 else reports[0])
        return
    seconds = terminal.duration(sum(report["seconds"] for report in reports))
    terminal.note(
        f"The run{'s' * (len(runs) > 1)} took {seconds}, apart from {terminal.duration(loading)} to load the model "
        f"and {terminal.duration(compiled)} to compile it or read its code."
    )


def _targets(output: Path | None, files: Sequence[str | None]) -> list[Path | None]:
    """Where each run's outputs go."""
    if not output:
        return [None] * len(files)
    targets = [Path(str(output).replace("{}", Path(file).stem)) if file else output for file in files]
    if len(set(targets)) < len(targets):
        raise ulna.InputError(
            f"the outputs for several inputs would all go to {max(targets, key=targets.count)}; "
            f"give the inputs different names, and put {{}} for those in --output, as in '{{}}_out{output.suffix}'"
        )
    return [*targets]


def _report(
    outcome: tool.Outcome, labels: Sequence[str] | None, threshold: float, rate: int
) -> dict[str, Any]:
    results = outcome.results
    report: dict[str, Any] = {
        "outputs": [summarize(x.name, results.arrays[x.name], results.real(x)) for x in results.infos],
        "classes": None,
        "seconds": outcome.seconds,
    }
    if not labels:
        return report
    if (boxes := detected_boxes(results.infos, results.arrays, labels, threshold)) is not None:
        return report | {"boxes": boxes}
    report["classes"] = top_classes(results.infos, results.arrays, labels, terminal.note, outcome.lengths)
    return report | ({"timeline": tool.timeline(outcome, labels, rate)} if outcome.lengths else {})


def _lines(report: dict[str, Any], threshold: float) -> list[str]:
    if "boxes" in report:
        rows = [
            f"{x.score:8.4f}  {x.index:5}  {x.left:6.3f}{x.top:7.3f}{x.right:7.3f}{x.bottom:7.3f}  {x.label}"
            for x in report["boxes"]
        ]
        heading = "   score  class    left    top  right bottom  label"
        return [heading, *rows] if rows else [f"No box has a score of {threshold:g} or more."]
    if not report["classes"]:
        return list(map(str, report["outputs"]))
    lines = [f"{x.score:8.4f}  {x.index:4}  {x.label}" for x in report["classes"]]
    stretches = [
        f"{x.start:8.2f} to {x.end:7.2f} s  {x.score:8.4f}  {x.label}" for x in report.get("timeline", ())
    ]
    return lines + [""] * bool(stretches) + stretches
