import time
from pathlib import Path
from typing import Annotated

from typer import Option

import ulna
from ulna.cli import terminal
from ulna.cli.flags import Inputs, Json, LoadOptions, Model, Reading
from ulna.runtime.network import origin_of
from ulna.runtime.source import files_read
from ulna.store.files import refuse_overwriting
from ulna.tools.files.inputs import files_of, read_feed
from ulna.tools.files.outputs import read_labels, save_arrays, summarize, top_classes


def run(
    model: Model,
    options: LoadOptions,
    preprocessing: Reading,
    inputs: Inputs = None,
    labels: Annotated[
        Path | None,
        Option(metavar="FILE", help="A class name on each line, or in JSON. Prints the best five."),
    ] = None,
    output: Annotated[Path | None, Option(metavar="FILE.npz", help="Saves the outputs.")] = None,
    as_json: Json = False,
) -> None:
    """Run a model on some files, and print its outputs.

    Images are resized, laid out, scaled and quantized as the model says. If it has a float input and does not say
    how pixels are scaled, give --pixels, or --mean and --std. Where the model's size is open, an image keeps its
    own, or if the model refuses that, takes the nearest multiple of 32.

    Printed values are dequantized, and saved ones are as the model stores them. If there is one label more or
    fewer than scores, the extra one is taken as a leading background class.
    """
    names = read_labels(labels) if labels else None
    with terminal.progress("Loading"), ulna.load(model, **options) as network:
        if output:
            refuse_overwriting(output, [*files_read(*origin_of(network)), labels, *files_of(inputs)])
        feed = read_feed(inputs or [], network, preprocessing, terminal.note)
        start = time.perf_counter()
        results = network.run(feed)
        seconds = time.perf_counter() - start
    if output:
        save_arrays(output, results)
    summaries = [summarize(info, results[info.name]) for info in network.outputs]
    classes = top_classes(network.outputs, results, names, terminal.note) if names else None
    if as_json:
        terminal.show_json({"outputs": summaries, "classes": classes, "seconds": seconds})
        return
    if classes:
        terminal.show("\n".join(f"{x.score:8.4f}  {x.index:4}  {x.label}" for x in classes))
    else:
        terminal.show("\n".join(map(str, summaries)))
    terminal.note(f"The run took {terminal.duration(seconds)}.")
