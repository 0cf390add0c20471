"""Whole jobs with changing shapes, on Ulna's cpu, ONNX Runtime and OpenVINO. docs/performance.md has the method.

pip install huggingface_hub onnxruntime openvino
python benchmarks/jobs.py [JOB...] [--threads 2] [--model pictures=FILE.onnx] [--model decode=FILE.onnx]
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], Arrays]
Ports = dict[str, list[int]]
"""The shape of each of a model's inputs, with 0 for an open size."""

MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHASES = "running", "warm", "cold"


def sentences(run: Run, ports: Ports, random: np.random.Generator, together: int = 1) -> Iterator[np.ndarray]:
    """Embeds 192 sentences, of 24 tokens on average. A batch is as long as its longest."""
    for lengths in (4 + random.gamma(2, 10, (192 // together, together)).astype(int)).clip(max=256):
        mask = np.int64(np.arange(lengths.max()) < lengths[:, None])
        tokens = mask * random.integers(1_000, 30_000, mask.shape)
        results = run({"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask})
        yield results["last_hidden_state"][:, 0]


def speech(run: Run, ports: Ports, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Speaks 8 phrases of 20 to 150 symbols. The model decides how long each sound is, and its noise is off."""
    for length in random.integers(20, 150, 8):
        symbols = random.integers(14, 60, (1, length)) * (np.arange(length) % 2)
        yield run({"input": symbols, "input_lengths": np.int64([length]), "scales": np.float32([0, 1, 0])})[
            "output"
        ]


def pictures(run: Run, ports: Ports, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Gives 24 pictures to a model of [batch, 3, height, width]. Each side is a multiple of 32, from 192 to 768."""
    (name,) = ports
    for height, width in 32 * random.integers(6, 25, (24, 2)):
        results = run({name: random.random((1, 3, height, width), np.float32)})
        yield results[min(results)]


def decode(run: Run, ports: Ports, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Gives a language model two prompts of 16 to 96 tokens, and then 48 more tokens for each, one at a time.

    The tokens are drawn, not predicted, so that every engine does the same work. The model is as Optimum exports it.
    """
    cached = {
        name: name.replace("past_key_values", "present") for name in ports if name.startswith("past_key")
    }
    for prompt in random.integers(16, 97, 2):
        cache = {name: np.zeros([1, *ports[name][1:]], np.float32) for name in cached}
        for start, end in pairwise([0, *range(prompt, prompt + 49)]):
            feed = {
                "input_ids": random.integers(100, 10_000, (1, end - start)),
                "attention_mask": np.ones((1, end), np.int64),
                "position_ids": np.arange(start, end)[None],
            }
            results = run({name: x for name, x in feed.items() if name in ports} | cache)
            cache = {name: results[output] for name, output in cached.items()}
            yield results["logits"][0, -1, :1_000]


@dataclass(frozen=True)
class Job:
    work: Callable[[Run, Ports, np.random.Generator], Iterator[np.ndarray]]
    """Runs the model many times, and gives answers to compare."""
    on_hub: tuple[str, str] | None = None
    """The repository and the file of its model. Without one, the job runs only if --model gives a file."""


JOBS = {
    "sentences": Job(sentences, (MINILM, "onnx/model.onnx")),
    "batches": Job(partial(sentences, together=12), (MINILM, "onnx/model.onnx")),
    "sentences_int8": Job(sentences, (MINILM, "onnx/model_quantized.onnx")),
    "speech": Job(speech, PIPER),
    "pictures": Job(pictures),
    "decode": Job(decode),
}


def with_ulna(model: Path, threads: int, cache: str) -> Run:
    os.environ["ULNA_CACHE_DIR"] = cache
    import ulna

    return ulna.load(model, backends=["cpu"], threads=threads).run


def with_onnxruntime(model: Path, threads: int, cache: str) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def with_openvino(model: Path, threads: int, cache: str) -> Run:
    sys.modules["openvino.tools.ovc"] = None  # Its converter reports usage when it is imported.
    import openvino

    # Without the hint, float32 would become bfloat16 where the processor has it.
    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(
        model, "CPU", hints | {"INFERENCE_NUM_THREADS": threads, "CACHE_DIR": cache}
    )
    request, names = compiled.create_infer_request(), [port.get_names() for port in compiled.outputs]

    def run(feed: Arrays) -> Arrays:
        results = request.infer(feed, share_inputs=True).values()
        return {name: x for own, x in zip(names, results, strict=True) for name in own}

    return run


ENGINES = {"Ulna": with_ulna, "ONNX Runtime": with_onnxruntime, "OpenVINO": with_openvino}


@dataclass(frozen=True)
class Trial:
    job: str
    model: Path
    ports: Ports
    threads: int


def in_process(
    engine: str, trial: Trial, cache: str, seeds: list[int]
) -> tuple[float, list[float], list[np.ndarray]]:
    """The seconds to import the engine and load the model, those in `run` for each seed's job, and the last answers."""
    start = time.perf_counter()
    run = ENGINES[engine](trial.model, trial.threads, cache)
    loading, totals = time.perf_counter() - start, []

    def timed(feed: Arrays) -> Arrays:
        before = time.perf_counter()
        results = run(feed)
        totals[-1] += time.perf_counter() - before
        return results

    for seed in seeds:
        totals.append(0.0)
        answers = [x.copy() for x in JOBS[trial.job].work(timed, trial.ports, np.random.default_rng(seed))]
    return loading, totals, answers


def one_round(engine: str, trial: Trial) -> tuple[dict[str, float], list[np.ndarray]]:
    """Each phase has a seed of its own, so it meets sizes that the ones before did not."""

    def in_new_process(*seeds: int) -> tuple[float, list[float], list[np.ndarray]]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(in_process, engine, trial, cache, list(seeds)).result()

    with tempfile.TemporaryDirectory() as cache:
        compiling, (first,), _ = in_new_process(1)
        loading, (second, third), answers = in_new_process(2, 3)
    return {"cold": compiling + first, "warm": loading + second, "running": third}, answers


def race(trial: Trial, rounds: int) -> dict:
    """The engines take turns. A peer that cannot run the model drops out."""
    times: dict[str, list[dict[str, float]]] = {engine: [] for engine in ENGINES}
    answers = {}
    for _ in range(rounds):
        for engine in list(times):
            try:
                seconds, answers[engine] = one_round(engine, trial)
                times[engine].append(seconds)
            except RuntimeError as error:
                if engine != "OpenVINO":
                    raise
                print(
                    f"{engine} cannot run {trial.job}: {str(error).strip().splitlines()[-1][:100]}",
                    file=sys.stderr,
                )
                del times[engine]
    seconds = {
        phase: {engine: statistics.median(x[phase] for x in own) for engine, own in times.items()}
        for phase in PHASES
    }
    leads = {
        phase: min(taken for engine, taken in own.items() if engine != "Ulna") / own["Ulna"]
        for phase, own in seconds.items()
    }
    return {
        "seconds": seconds,
        "leads": leads,
        "difference": difference(answers["Ulna"], answers["ONNX Runtime"]),
    }


def difference(found: list[np.ndarray], wanted: list[np.ndarray]) -> float:
    """The relative error of all the answers together. It is infinite if their shapes differ."""
    if [x.shape for x in found] != [x.shape for x in wanted]:
        return np.inf
    ours, theirs = (np.concatenate([x.ravel() for x in side], dtype=np.float64) for side in (found, wanted))
    return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))


def ports_of(model: Path) -> Ports:
    import onnx

    graph = onnx.load(model, load_external_data=False).graph
    weights = {x.name for x in graph.initializer}
    return {
        x.name: [max(axis.dim_value, 0) for axis in x.type.tensor_type.shape.dim]
        for x in graph.input
        if x.name not in weights
    }


def show(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    from huggingface_hub import hf_hub_download

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; by default, all with a model"
    )
    parser.add_argument("--model", action="append", default=[], metavar="JOB=FILE", help="a job's ONNX model")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="write every time to this file")
    arguments = parser.parse_args()
    files = dict(text.partition("=")[::2] for text in arguments.model)
    available = [name for name, job in JOBS.items() if job.on_hub or name in files]
    if unknown := {*arguments.jobs, *files}.difference(available):
        parser.error(f"{min(unknown)} is no job with a model; those are {', '.join(available)}")
    show("Job", *ENGINES, "Lead", "Warm", "Cold", "Difference")
    show("---", *["---:"] * (len(ENGINES) + 4))
    rows = {}
    for name in arguments.jobs or available:
        model = Path(files.get(name) or hf_hub_download(*JOBS[name].on_hub))
        rows[name] = row = race(Trial(name, model, ports_of(model), arguments.threads), arguments.rounds)
        running = row["seconds"]["running"]
        cells = (f"{running[engine]:.3g}" if engine in running else "" for engine in ENGINES)
        show(name, *cells, *(f"{row['leads'][phase]:.2f}" for phase in PHASES), f"{row['difference']:.0e}")
    means = (statistics.geometric_mean(row["leads"][phase] for row in rows.values()) for phase in PHASES)
    show("Geometric mean", *[""] * len(ENGINES), *(f"{mean:.2f}" for mean in means), "")
    if arguments.json:
        arguments.json.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
