from functools import partial
from typing import Annotated

from typer import Option

from ulna.cli import terminal
from ulna.cli.flags import Inputs, Json, LoadOptions, Model, Reading
from ulna.tools import bench as tool
from ulna.tools.files.inputs import feed_or_made_up


def bench(
    model: Model,
    options: LoadOptions,
    preprocessing: Reading,
    inputs: Inputs = None,
    seconds: Annotated[float, Option(help="How long to keep running.")] = 2,
    runs: Annotated[int | None, Option(help="Run exactly this many times instead.")] = None,
    as_json: Json = False,
) -> None:
    """Measure start-up time, latency, throughput and memory.

    Given no input, it makes one up. With --no-cache the start-up is that of a model never seen before.
    """
    make_feed = partial(feed_or_made_up, inputs, preprocessing=preprocessing.for_timing(), note=terminal.note)
    with terminal.progress("Timing") as progress:
        result = tool.bench(model, make_feed, seconds, runs, progress, **options)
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
    terminal.show("\n".join(f"{name:12}{line}" for name, line in lines.items()))
