"""A language model's speed on a prompt and on each token, beside ONNX Runtime, llama.cpp and a read of its weights.

    python benchmarks/generation.py FOLDER [--gguf FILE] [--threads 1] [--prompt 128] [--tokens 100]

llama.cpp needs the same model as a GGUF file, and `llama-cpp-python` built for this machine. Every engine gets the
same tokens, and the engines take turns. A figure is the best of the rounds, after one that warms up.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

import ulna
from ulna.tools.generate.decoder import Decoder
from ulna.tools.generate.folder import Folder

Engine = Callable[[list[int], int], object]
"""Runs the tokens from that position on. Position 0 starts a new text."""
TEXT = "We are going to the coast for two weeks in August, and wondered whether you might water the plants. "


def carrying(model: Path, threads: int) -> Engine:
    decoder = Decoder(model, {"backends": ["cpu"], "threads": threads})

    def run(tokens: list[int], start: int) -> object:
        if not start:
            decoder.rewind([])
        return decoder.logits_after(tokens)

    return run


def passing_back(run: Callable[[dict], dict], inputs: dict[str, list], head_size: int) -> Engine:
    """The usual loop, in which each `present` is the next `past`."""
    empty = {
        name: np.zeros((1, shape[1], 0, head_size), np.float32)
        for name, shape in inputs.items()
        if name.startswith("past")
    }
    presents, past = {name: name.replace("past_key_values", "present") for name in empty}, {}

    def step(tokens: list[int], start: int) -> None:
        feed = {
            "input_ids": np.int64([tokens[start:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
        }
        if "position_ids" in inputs:
            feed["position_ids"] = np.arange(start, len(tokens))[None]
        results = run(feed | (past if start else empty))
        past.update({name: results[present] for name, present in presents.items()})

    return step


def loops(model: Path, threads: int, head_size: int) -> dict[str, Engine]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    inputs, names = {x.name: x.shape for x in session.get_inputs()}, [x.name for x in session.get_outputs()]
    runs = {
        "Ulna, passing the cache back": ulna.load(model, backends=["cpu"], threads=threads).run,
        "ONNX Runtime": lambda feed: dict(zip(names, session.run(None, feed), strict=True)),
    }
    return {name: passing_back(run, inputs, head_size) for name, run in runs.items()}


def llama(gguf: str, threads: int, context: int) -> Engine:
    from llama_cpp import Llama

    model = Llama(gguf, n_ctx=context, n_threads=threads, n_threads_batch=threads, verbose=False)

    def run(tokens: list[int], start: int) -> None:
        if not start:
            model.reset()
        model.eval(tokens[start:])

    return run


def weight_bytes(model: Path) -> int:
    """What a token reads: the weights, but for tables that it only looks rows up in."""
    graph = onnx.load(model).graph
    read = {x for node in graph.node for x in node.input[node.op_type == "Gather" :]}
    return sum(len(x.raw_data) for x in graph.initializer if x.name in read)


def seconds_to_read(nbytes: int, threads: int) -> float:
    shares, times = np.ones((threads, nbytes // 8 // threads), np.int64), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(10):
            start = time.perf_counter()
            list(pool.map(np.bitwise_or.reduce, shares))
            times.append(time.perf_counter() - start)
    return min(times)


def seconds(engine: Engine, text: list[int], prompt: int) -> tuple[float, float]:
    """For the prompt, and for each token after it."""
    time.sleep(0.2)  # The threads of the engine before have stopped spinning by then.
    start = time.perf_counter()
    engine(text[:prompt], 0)
    middle = time.perf_counter()
    for position in range(prompt, len(text)):
        engine(text[: position + 1], position)
    return middle - start, (time.perf_counter() - middle) / (len(text) - prompt)


def main(folder: str, gguf: str | None, threads: int, prompt: int, tokens: int, rounds: int) -> None:
    files = Folder(folder)
    text = np.resize(files.tokens(TEXT * prompt), prompt + tokens).tolist()
    with ulna.load(files.model, backends=["cpu"], threads=threads) as network:
        head_size = next(x for x in network.outputs if x.name.startswith("present")).shape[-1]
    engines = {"Ulna, with `carry`": carrying(files.model, threads)} | loops(files.model, threads, head_size)
    if gguf:
        engines["llama.cpp"] = llama(gguf, threads, len(text))
    times = [[seconds(engine, text, prompt) for engine in engines.values()] for _ in range(rounds + 1)]
    print(f"| Engine | A prompt of {prompt}, ms | A token, ms | Tokens a second |\n| --- | --: | --: | --: |")
    for name, (whole, each) in zip(engines, np.min(times[1:], 0), strict=True):
        print(f"| {name} | {1e3 * whole:.0f} | {1e3 * each:.1f} | {1 / each:.0f} |")
    each = seconds_to_read(nbytes := weight_bytes(files.model), threads)
    print(f"| Reading {nbytes / 1e6:.0f} MB from memory | | {1e3 * each:.1f} | {1 / each:.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--gguf")
    for flag, default in ("threads", 1), ("prompt", 128), ("tokens", 100), ("rounds", 3):
        parser.add_argument(f"--{flag}", type=int, default=default)
    main(**vars(parser.parse_args()))
