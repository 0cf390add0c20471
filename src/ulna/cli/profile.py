from pathlib import Path
from typing import Annotated

from typer import Option

import ulna
from ulna.cli import terminal
from ulna.cli.flags import Inputs, Json, LoadOptions, Model, Reading, Sizes
from ulna.runtime.feed import Feed
from ulna.store.files import refuse_overwriting
from ulna.tools import profile as tool
from ulna.tools.files.arguments import files_of
from ulna.tools.files.inputs import feed_or_made_up

# TensorFlow joins the names of all that it has fused, into hundreds of characters.
_LONGEST_NAME = 64
_HEADINGS = (
    ">#", ">time", ">share", ">operations", ">bytes", ">of peak", "limit", "backend", "kernel", "kind", "layers",
)  # fmt: skip


def profile(
    model: Model,
    options: LoadOptions,
    preprocessing: Reading,
    sizes: Sizes,
    inputs: Inputs = None,
    trace: Annotated[Path | None, Option(metavar="FILE.json", help="Writes a trace for Perfetto.")] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE.html", help="Writes one page with plots. Needs plotly.")
    ] = None,
    runs: Annotated[int | None, Option(help="By default, as many as take a second.")] = None,
    top: Annotated[
        int | None, Option(min=1, metavar="COUNT", help="Lists only the slowest workloads.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show where a model's time goes, and how near each workload comes to this machine's peak.

    Given no input, it makes one up.
    """

    def feed(network: ulna.Network) -> Feed:
        return feed_or_made_up(inputs, network, preprocessing.for_timing(), terminal.note, sizes)

    for output in filter(None, [trace, html]):
        refuse_overwriting(output, files_of(inputs))
    with terminal.progress("Profiling") as progress:
        report = tool.profile(model, feed, trace=trace, html=html, runs=runs, progress=progress, **options)
    if as_json:
        terminal.show_json(report)
        return
    rows = list(enumerate(report.workloads))
    listed = sorted(rows, key=lambda row: -row[1].seconds)[:top] if top else rows
    overhead = {">time": terminal.duration(report.overhead_seconds), "layers": "(outside the workloads)"}
    terminal.show_table(_HEADINGS, [*map(_cells, listed), [overhead.get(x, "") for x in _HEADINGS]])
    terminal.show(
        f"\nA run takes {terminal.duration(report.seconds)}, and its {len(rows)} workloads "
        f"{terminal.duration(report.workload_seconds)} ({report.workload_seconds / report.seconds:.0%}). "
        f"Each is a mean over the faster half of {report.runs} runs on {report.threads} thread(s)."
    )
    for backend, peak in report.peaks.items():
        rates = [f"{rate / 1e9:,.0f} billion {type} operations" for type, rate in peak.operations.items()]
        rates += [f"{peak.bandwidth / 1e9:,.1f} GB"] if peak.bandwidth else []
        terminal.show(
            f"The peak for {backend}, each second: {', '.join(rates) or 'it could not be measured'}."
        )


def _cells(numbered: tuple[int, tool.Row]) -> tuple[object, ...]:
    number, x = numbered
    names = (
        name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..." for name in x.layers or [x.layer]
    )
    time = terminal.duration(x.seconds), f"{x.share:.1%}"
    work = f"{x.operations:,}", terminal.size(x.bytes)
    peak = "" if x.of_peak is None else f"{x.of_peak:.0%}", x.limit or ""
    return number, *time, *work, *peak, x.backend, x.kernel, x.kind, " + ".join(names)
