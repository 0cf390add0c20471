"""What it costs on `cpu` to keep weights compressed, in the layers that have no kernel for their codes.

    python benchmarks/decoding.py [MODEL...]

Each layer, and each convolution of those float models, runs with random 4-bit weights and with the same as floats.
"""

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ulna
from ulna.graph import Value
from ulna.layers import Convolution, Decompress, MatrixProduct, TransposeConvolution
from ulna.layers.movement import inner_layer

LAYERS = {
    "1 row, blocks along the depth": (MatrixProduct(), (1, 1024), (1024, 1024), (32, 1)),
    "1 row, blocks across the outputs": (MatrixProduct(), (1, 1024), (1024, 1024), (1, 32)),
    "128 rows, blocks across the outputs": (MatrixProduct(), (128, 1024), (1024, 1024), (1, 32)),
    "1 row, a batch of matrices": (MatrixProduct(), (4, 1, 512), (4, 512, 512), (1, 32, 1)),
    "128 rows, a batch of matrices": (MatrixProduct(), (4, 128, 512), (4, 512, 512), (1, 32, 1)),
    "3x3 in 32 groups": (Convolution(1, "same", groups=32), (1, 28, 28, 256), (256, 3, 3, 8), (1, 3, 3, 8)),
    "4x4 transposed": (TransposeConvolution(2), (1, 28, 28, 128), (64, 4, 4, 128), (1, 4, 4, 128)),
}
"""The layer, and the shapes of its input, its weights and their blocks."""


def weights(graph: ulna.Graph, layer: Decompress, compressed: bool) -> Value:
    codes = np.random.default_rng(0).integers(0, 256, math.prod(layer.shape) // 2 + 1, np.uint8)
    scales = np.full(layer.blocks, 0.3 / math.sqrt(math.prod(layer.shape[1:])), np.float32)
    return graph.add(layer, codes, scales) if compressed else graph.constant(layer.evaluate(codes, scales))


def one_layer(name: str, compressed: bool) -> ulna.Graph:
    (layer, shape, *encoding), graph = LAYERS[name], ulna.Graph()
    graph.output(graph.add(layer, graph.input("x", shape), weights(graph, Decompress(*encoding), compressed)))
    return graph


def whole_model(path: str, compressed: bool) -> ulna.Graph:
    model, graph = ulna.read(path), ulna.Graph()
    new = {x: graph.input(name, x.shape) for name, x in model.inputs.items()}
    for node in model.nodes:
        inputs = [new.get(x, x) for x in node.inputs]
        if isinstance(inner_layer(node.layer), Convolution):
            inputs[1] = weights(graph, Decompress(inputs[1].shape, (1, *inputs[1].shape[1:])), compressed)
        new.update(zip(node.outputs, graph.add_many(node.layer, *inputs), strict=True))
    for name, x in model.outputs.items():
        graph.output(new[x], name)
    return graph


def cells(graphs: list[ulna.Graph]) -> Iterator[str]:
    """The least time of each, in turns, and then the arenas."""
    networks = [ulna.load(graph, backends=["cpu"], threads=1, cache=False) for graph in graphs]
    x, least = np.random.default_rng(0).random(networks[0].inputs[0].shape, np.float32), [math.inf] * 2
    for _ in range(50):
        for number, network in enumerate(networks):
            start = time.perf_counter()
            network.run(x)
            least[number] = min(least[number], time.perf_counter() - start)
    yield from (f"{1e3 * seconds:.2f}" for seconds in least)
    plans = (ulna.optimize(graph, backends=["cpu"], threads=1) for graph in graphs)
    yield " to ".join(f"{plan.parts[0].arena_bytes / 2**20:.1f}" for plan in plans)


def main(models: list[str]) -> None:
    print("| Layer or model | Floats, ms | 4 bits, ms | Arena, MiB |\n| --- | --: | --: | --: |")
    for build, name in [*((one_layer, name) for name in LAYERS), *((whole_model, path) for path in models)]:
        row = cells([build(name, compressed) for compressed in (False, True)])
        print(f"| {Path(name).stem} |", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*")
    main(**vars(parser.parse_args()))
