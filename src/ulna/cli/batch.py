import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import ulna
from ulna.cli import terminal
from ulna.cli.flags import Json, LoadOptions, Model, Reading
from ulna.tools import batch as tool


def batch(
    model: Model,
    options: LoadOptions,
    preprocessing: Reading,
    source: Annotated[
        Path,
        Argument(
            metavar="SOURCE", help="A folder of images, sound, .npy or .npz files, or a Parquet data set."
        ),
    ],
    output: Annotated[Path, Option(metavar="DIR", help="A new folder, or that of a batch to resume.")],
    address: Annotated[str | None, Option(metavar="HOST:PORT", help="A Ray cluster to join.")] = None,
    workers: Annotated[int | None, Option(help="By default, one for each --threads cores.")] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="INPUT=COLUMN", help="The Parquet column for an input. May be repeated."),
    ] = None,
    key: Annotated[
        str | None, Option(metavar="COLUMN", help="The Parquet column that names each row.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a model on many inputs, and write Parquet with each one's key, and its outputs or its error.

    It starts Ray on this machine, on loopback, unless --address is given. Each worker has one thread unless
    --threads says otherwise. If it is stopped, the same command resumes it.
    """
    if bad := [text for text in column or [] if "=" not in text]:
        raise ulna.InputError(f"--column is {bad[0]!r}; it needs to be INPUT=COLUMN")
    options |= {"address": address, "workers": workers, "key": key, "preprocessing": preprocessing}
    # Ray prints its news of dead workers, which is no part of the result.
    with redirect_stdout(sys.stderr), terminal.progress("Running") as progress:
        columns = dict(text.rsplit("=", 1) for text in column or [])
        summary = tool.batch(model, source, output, columns=columns, progress=progress, **options)
    if as_json:
        terminal.show_json(summary)
        return
    terminal.show(f"{output} has {summary.rows:,} rows, of which {summary.failed:,} failed.")
    for failure in summary.failures:
        terminal.show(f"  {failure.key}: {' '.join(failure.error.split())}")
    if unlisted := summary.failed - len(summary.failures):
        terminal.show(f"  and {unlisted:,} more; see the column 'error'")
    terminal.show(
        f"This run wrote {summary.rows - summary.resumed:,} in {terminal.duration(summary.seconds)}, "
        f"with {summary.workers} worker(s)."
    )
    if summary.ignored:
        terminal.show(f"{summary.ignored:,} file(s) of other kinds were left out.")
