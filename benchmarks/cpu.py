"""Ulna's cpu backend beside LiteRT, ONNX Runtime and OpenVINO, on any models. docs/performance.md has the method.

pip install ai-edge-litert onnxruntime openvino
python benchmarks/cpu.py MODEL... [--threads 2] [--shape MODEL:INPUT=1,128] [--chart FILE.svg]
python benchmarks/cpu.py MODEL... --scaling 1,2,4,8,16
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path

import numpy as np

import ulna
from ulna.backends.cpu import peak
from ulna.backends.cpu.kernels.joined import Joined
from ulna.primitives import Convolve, Multiply
from ulna.tools.files.inputs import made_up

Feed = dict[str, np.ndarray]
Run = Callable[[], list[np.ndarray]]

ROUNDS, BURST_SECONDS = 9, 0.1
# Long enough for an engine's threads to stop spinning before the next engine's turn.
REST_SECONDS = 0.06


def with_ulna(model: Path, feed: Feed, threads: int) -> Run:
    network = ulna.load(model, backends=["cpu"], threads=threads, shapes=shapes_of(feed))
    return lambda: list(network.run(feed).values())


def with_litert(model: Path, feed: Feed, threads: int) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model), num_threads=threads)
    places = [(port["index"], feed[port["name"]]) for port in interpreter.get_input_details()]
    for index, array in places:
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    results = [port["index"] for port in interpreter.get_output_details()]

    def run() -> list[np.ndarray]:
        for index, array in places:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, results))

    return run


def with_onnxruntime(model: Path, feed: Feed, threads: int) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def with_openvino(model: Path, feed: Feed, threads: int) -> Run:
    sys.modules["openvino.tools.ovc"] = None  # Its converter reports usage when it is imported.
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    if graph.is_dynamic():
        graph.reshape({name: list(shape) for name, shape in shapes_of(feed).items() if shape})
    # Without the hint, float32 would become bfloat16 where the processor has it.
    hints = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = core.compile_model(graph, "CPU", hints).create_infer_request()
    return lambda: list(request.infer(feed).values())


ENGINES = {
    "Ulna": with_ulna,
    "LiteRT": with_litert,
    "ONNX Runtime": with_onnxruntime,
    "OpenVINO": with_openvino,
}
OWN_RUNTIME = {".tflite": "LiteRT", ".onnx": "ONNX Runtime"}
_loaded: list[Run] = []
"""In an engine's own process, its model."""


def shapes_of(feed: Feed) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in feed.items()}


def start(engine: str, model: Path, feed: Feed, threads: int) -> list[np.ndarray] | None:
    """The first answer, or None if a peer cannot run the model."""
    try:
        _loaded.append(ENGINES[engine](model, feed, threads))
        return _loaded[0]()
    except RuntimeError as error:
        print(
            f"{engine} cannot run {model.name}: {str(error).strip().splitlines()[-1][:100]}", file=sys.stderr
        )
        return None


def burst() -> float:
    """The median seconds of a run."""
    (run,), times, end = _loaded, [], time.perf_counter() + BURST_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        before = time.perf_counter()
        run()
        times.append(time.perf_counter() - before)
    time.sleep(REST_SECONDS)
    return statistics.median(times)


def take_turns(
    entrants: dict[str, tuple[str, int]], model: Path, feed: Feed
) -> tuple[dict, dict[str, float]]:
    """The answers and milliseconds of each entrant, which is an engine and its threads."""
    with ExitStack() as stack:
        spawning = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawning)) for name in entrants}
        answers = {
            name: pools[name].submit(start, engine, model, feed, threads).result()
            for name, (engine, threads) in entrants.items()
        }
        running = [name for name in entrants if answers[name] is not None]
        rounds = np.array([[pools[name].submit(burst).result() for name in running] for _ in range(ROUNDS)])
    return answers, dict(zip(running, (1e3 * np.median(rounds, axis=0)).tolist(), strict=True))


def products(model: Path, feed: Feed) -> Iterator[tuple[bool, int]]:
    """For each convolution and matrix product: whether it is in floats, and its operations by definition."""
    for part in ulna.optimize(model, backends=["cpu"], shapes=shapes_of(feed)).parts:
        for node in (workload.node for workload in part.workloads):
            for member in node.layer.members if isinstance(node.layer, Joined) else [node]:
                if isinstance(member.layer, Convolve | Multiply):
                    yield member.inputs[0].dtype.kind == "f", member.layer.operations(member)


@dataclass(frozen=True)
class Row:
    model: str
    milliseconds: dict[str, float]
    lead: float
    """The fastest peer's time over Ulna's."""
    of_peak: float
    difference: float
    """Of the first output from that of the format's own runtime, as a relative error."""


def race(model: Path, feed: Feed, threads: int) -> Row:
    own = OWN_RUNTIME[model.suffix]
    answers, times = take_turns({name: (name, threads) for name in ("Ulna", own, "OpenVINO")}, model, feed)
    found, wanted = (answers[name][0].astype(np.float64) for name in ("Ulna", own))
    rates = peak.measure(threads)
    least = sum(count / (rates.float32 if floats else rates.int8) for floats, count in products(model, feed))
    lead = min(taken for name, taken in times.items() if name != "Ulna") / times["Ulna"]
    difference = np.linalg.norm(found - wanted) / (np.linalg.norm(wanted) or 1)
    return Row(model.stem, times, lead, 1e3 * least / times["Ulna"], float(difference))


def chart(rows: list[Row]) -> str:
    """A bar for each model's lead, with a line where the fastest peer is."""
    left, unit, height = 250, 420 / max(row.lead for row in rows), 18 * len(rows) + 30
    bars = "".join(
        f'<text x="{left - 8}" y="{y + 11}" text-anchor="end">{escape(row.model)}</text>'
        f'<rect x="{left}" y="{y}" width="{row.lead * unit:.0f}" height="13" fill="#2b7bba"/>'
        f'<text x="{left + row.lead * unit + 5:.0f}" y="{y + 11}">{row.lead:.2f}</text>\n'
        for row, y in zip(sorted(rows, key=lambda row: -row.lead), range(26, height, 18), strict=False)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" '
        f'font-size="12">\n<rect width="720" height="{height}" fill="white"/>\n{bars}'
        f'<path d="M{left + unit:.0f} 20V{height}" stroke="#d95f02" stroke-width="2"/>\n'
        f'<text x="{left + unit:.0f}" y="14" text-anchor="middle">'
        "1 = the fastest of LiteRT, ONNX Runtime and OpenVINO</text>\n</svg>\n"
    )


def feed_for(model: Path, shapes: list[str]) -> Feed:
    given = (
        shape.removeprefix(f"{model.stem}:").split("=")
        for shape in shapes
        if shape.startswith(f"{model.stem}:")
    )
    graph = ulna.read(model, {name: tuple(map(int, sizes.split(","))) for name, sizes in given})
    return made_up([x.info.named(name) for name, x in graph.inputs.items() if name not in graph.states])


def show(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--shape", action="append", default=[], metavar="MODEL:INPUT=SIZES")
    parser.add_argument(
        "--scaling", metavar="THREADS", help="time Ulna alone, at each of these thread counts"
    )
    parser.add_argument("--chart", type=Path, help="write the leads as an SVG picture")
    parser.add_argument("--json", type=Path, help="write the rows to this file")
    arguments = parser.parse_args()
    counts = arguments.scaling.split(",") if arguments.scaling else []
    heads = [f"Threads: {count}" for count in counts] or [*ENGINES, "Lead", "Of peak", "Difference"]
    show("Model", *heads)
    show("---", *["---:"] * len(heads))
    rows = []
    for model in arguments.models:
        feed = feed_for(model, arguments.shape)
        if counts:
            times = take_turns({count: ("Ulna", int(count)) for count in counts}, model, feed)[1]
            show(model.stem, *(f"{taken:.3g} ({times[counts[0]] / taken:.1f}x)" for taken in times.values()))
            continue
        rows.append(row := race(model, feed, arguments.threads))
        cells = (f"{row.milliseconds[name]:.3g}" if name in row.milliseconds else "" for name in ENGINES)
        show(row.model, *cells, f"{row.lead:.2f}", f"{row.of_peak:.0%}", f"{row.difference:.0e}")
    if counts:
        rates = [peak.measure(int(count)).float32 for count in counts]
        show("A bare tile, in GFLOP/s", *(f"{rate / 1e9:.0f} ({rate / rates[0]:.1f}x)" for rate in rates))
    if rows:
        print(f"\nGeometric mean of the lead: {statistics.geometric_mean(row.lead for row in rows):.2f}")
    if rows and arguments.chart:
        arguments.chart.write_text(chart(rows))
    if arguments.json:
        arguments.json.write_text(json.dumps(list(map(asdict, rows))))


if __name__ == "__main__":
    main()
