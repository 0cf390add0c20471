from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import ulna
from ulna.cli import terminal
from ulna.cli.flags import Json, LoadOptions, Model, Reading
from ulna.store.files import refuse_overwriting
from ulna.tools import compare
from ulna.tools.files.samples import samples_for


def compile(
    model: Model,
    options: LoadOptions,
    preprocessing: Reading,
    output: Annotated[Path, Option(metavar="FILE.ulna", help="The file to write.")],
    samples: Annotated[
        list[Path] | None,
        Argument(metavar="SAMPLE...", help="For --safe-float16: files, or folders of them."),
    ] = None,
    code: Annotated[
        bool, Option("--code", help="Add machine code, which --trust-code lets a load use.")
    ] = False,
    cpu: Annotated[
        str | None,
        Option(
            metavar="PROCESSOR", help="Make the --code for Linux on another processor, such as cortex-a76."
        ),
    ] = None,
    safe_float16: Annotated[
        bool, Option("--safe-float16", help="Use float16, except in layers that overflow or lose too much.")
    ] = False,
    tolerance: Annotated[
        float, Option(help="The relative error that --safe-float16 allows an output.")
    ] = 0.01,
    as_json: Json = False,
) -> None:
    """Write a model as one .ulna file, which opens on any processor and in any later release.

    The file remembers --shape, --signature, --outputs, --carry, --precision, --keep-float32, --rounding and
    --fast-math, and how pixels are scaled: as --pixels, --mean, --std and --bgr say, or else as the model does.
    """
    if samples and not safe_float16:
        raise ulna.InputError(
            f"{samples[0]} is a sample, which only --safe-float16 uses; add that, or leave it out"
        )
    safe = None
    if safe_float16:
        options |= {"precision": "float16"}
        with terminal.progress("Trying float16") as progress:
            feeds = samples_for(model, options, samples or [], preprocessing, terminal.note)
            refuse_overwriting(output, feeds.files)
            safe = compare.safe_float16(model, feeds, tolerance=tolerance, progress=progress, **options)
        options |= {"keep_float32": safe.keep_float32}
    if cpu:  # Nothing will run here, so there is no need to compile for this machine first.
        options |= {"backends": ["reference"]}
    with terminal.progress("Compiling"), ulna.load(model, **options) as network:
        network.save(
            output, code, cpu=cpu, pixels=preprocessing.for_network(network).overrides(network.inputs)
        )
    nbytes = output.stat().st_size
    if as_json:
        terminal.show_json({"output": output, "bytes": nbytes, "code": code, "safe_float16": safe})
        return
    terminal.show(f"Wrote {output}: {terminal.size(nbytes)}, {'with' if code else 'without'} machine code.")
    if safe:
        terminal.show(
            f"With {len(safe.keep_float32)} layer(s) kept in float32 the error is {safe.error:.2g}; "
            f"with none it is {safe.error_with_none_kept:.2g}."
        )
        for name in safe.keep_float32:
            terminal.show(f"  {name!r} {'overflows' if name in safe.overflowing else 'loses too much'}")
