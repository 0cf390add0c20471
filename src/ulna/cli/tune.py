from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

import ulna
from ulna.cli import terminal
from ulna.cli.flags import Inputs, Json, LoadOptions, Model, Reading, Sizes
from ulna.runtime.source import opened_for_study
from ulna.store.files import refuse_overwriting
from ulna.tools.files.arguments import files_of
from ulna.tools.files.inputs import feed_or_made_up


def tune(
    model: Model,
    options: LoadOptions,
    preprocessing: Reading,
    sizes: Sizes,
    inputs: Inputs = None,
    level: Annotated[
        str, Option(metavar="none|rapid|normal|exhaustive", help="How hard to search.")
    ] = "normal",
    seconds: Annotated[float | None, Option(help="Stop searching after about this long.")] = None,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="The tuning file to update. By default, the one that loads use."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Search for the fastest work-group sizes and tiles on an OpenCL device, and store them.

    Inputs matter only where they decide shapes. Given none, it makes one up.
    """
    file = output or options.get("tuning", ulna.Tuning()).file
    tuning = ulna.Tuning(int(level) if level.isdecimal() else level, file, seconds=seconds)
    options = {"backends": ["opencl", "cpu", "reference"], **options}
    with terminal.progress("Tuning") as progress:
        tuning = replace(tuning, progress=progress)
        source, chosen = opened_for_study(model, options | {"tuning": tuning})
        refuse_overwriting(tuning.path, [*source.paths, *files_of(inputs)])
        with ulna.Network(source, chosen) as network:
            network.queue  # noqa: B018  # It raises if there is no device to tune.
            network.run(feed_or_made_up(inputs, network, preprocessing.for_timing(), terminal.note, sizes))
    rows = [key._asdict() | record._asdict() for key, record in tuning.searched.items()]
    if as_json:
        terminal.show_json({"file": tuning.path, "records": rows})
        return
    if not rows:
        terminal.show(f"Nothing to search for at the level {tuning.level}; the records are in {tuning.path}.")
        return
    terminal.show_table(
        [">default", ">tuned", "kernel"],
        (
            (
                terminal.duration(x.default_microseconds / 1e6),
                terminal.duration(x.microseconds / 1e6),
                key.kernel,
            )
            for key, x in tuning.searched.items()
        ),
    )
    terminal.note(f"Saved {len(rows)} record(s) to {tuning.path}.")
