from typing import Annotated

from typer import Option

import ulna
from ulna.cli import terminal
from ulna.cli.flags import Inputs, Json, LoadOptions, Model, Reading, Sweep
from ulna.runtime.feed import Feed
from ulna.tools import bench as tool
from ulna.tools.files.inputs import feed_or_made_up
from ulna.tools.shapes import AxisSizes


def bench(
    model: Model,
    options: LoadOptions,
    preprocessing: Reading,
    sweep: Sweep,
    inputs: Inputs = None,
    seconds: Annotated[float, Option(help="How long to keep running.")] = 2,
    runs: Annotated[int | None, Option(help="Run exactly this many times instead.")] = None,
    as_json: Json = False,
) -> None:
    """Measure start-up time, latency, throughput and memory.

    Given no input, it makes one up, and --size chooses the sizes of its open axes. With several sizes it times each.
    With --no-cache the start-up is that of a model never seen before.
    """

    def make_feed(network: ulna.Network, sizes: AxisSizes) -> Feed:
        note = terminal.note if sizes is sweep[0] else lambda sentence: None
        return feed_or_made_up(inputs, network, preprocessing.for_timing(), note, sizes)

    with terminal.progress("Timing") as progress:
        result = tool.bench(model, make_feed, seconds, runs, progress, sweep, **options)
    if as_json:
        terminal.show_json(result)
        return
    peak = f", {terminal.size(result.peak_memory_bytes)} for the process" if result.peak_memory_bytes else ""
    latencies = (f"{name} {terminal.duration(x)}" for name, x in result.latency_seconds.items())
    lines = {
        "backends": f"{', '.join(result.backends)}; {result.threads} thread(s)",
        "start-up": f"{terminal.duration(result.load_seconds)} to load, "
        f"{terminal.duration(result.first_answer_seconds)} to the first answer",
        "latency": ", ".join(latencies),
        "throughput": f"{result.runs_per_second:,.1f} runs a second, over {result.runs:,} runs",
        "memory": f"{terminal.size(result.arena_bytes)} of arena{peak}",
    }
    if len(sweep) > 1:
        del lines["latency"], lines["throughput"]
    terminal.show("\n".join(f"{name:12}{line}" for name, line in lines.items()))
    if len(sweep) > 1:
        terminal.show()
        headings = *sweep[0], "compiling", *result.latency_seconds, "runs a second"
        terminal.show_table([f">{heading}" for heading in headings], map(_cells, result.timings))


def _cells(x: tool.Timing) -> tuple[object, ...]:
    compiling = terminal.duration(x.compile_seconds) if x.compile_seconds else "-"
    latencies = map(terminal.duration, x.latency_seconds.values())
    return *x.sizes.values(), compiling, *latencies, f"{x.runs_per_second:,.1f}"
