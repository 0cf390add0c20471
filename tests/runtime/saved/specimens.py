"""The files that stand for each version of the format. Once one is committed, it never changes.

`python -m tests.runtime.saved.specimens` writes those of the current version, if they are not there.
"""

import tempfile
from pathlib import Path

import numpy as np

import ulna
from tests import models
from tests.layers.batch import Batch
from tests.layers.cases import CASES
from ulna import layers
from ulna.runtime.saved.container import VERSION
from ulna.store.tuning_files import Key, Record
from ulna.tools.files.arrays import write_archive

FOLDER = Path(__file__).parent / "specimens"


def control_flow(graph):
    """Doubles `x` until it passes 100, and then negates it unless the state, which counts the runs, is 0."""

    def of_one(layer, *constants):
        inner = ulna.Graph()
        inner.output(inner.add(layer, inner.input("x", ()), *constants))
        return inner

    loop = layers.While(of_one(layers.Binary("less"), 100.0), of_one(models.MULTIPLY, 2.0))
    branch = layers.If(of_one(layers.Unary("negate")), of_one(layers.Unary("abs")))
    runs = graph.state("runs", np.zeros((), np.float32))
    again = graph.add(layers.Binary("greater"), runs, 0.0)
    graph.output(graph.add(branch, again, graph.add(loop, graph.input("x", ()))), "y")
    graph.output(graph.add(models.ADD, runs, 1.0), "runs")
    return {"x": np.float32(3)}


def _every_layer():
    """The smallest case of each layer, and of each way of storing a tensor."""
    smallest = {}
    for case in sorted(CASES, key=lambda case: -sum(x.nbytes for _, x in case.inputs)):
        if all(x.size > 1 for _, x in case.inputs[:1]):
            per_channel = any(x.quantization and x.quantization.axis is not None for x, _ in case.inputs)
            smallest[type(case.layer)] = smallest[case.type, per_channel] = case
    batch = Batch.of(dict.fromkeys(smallest.values()))
    halves = models.uniform(8, 8).astype(np.float16).astype(np.float32)
    x = batch.graph.input("row", (1, 8))
    batch.graph.output(batch.graph.add(layers.FullyConnected(), x, halves.T), "product")
    return batch.graph, batch.feed | control_flow(batch.graph) | {"row": models.uniform(1, 8)}, {}


def _open_shapes(folder):
    """With its original, the weights in a file beside that, saved options, tuning, and machine code."""
    text = "(float[N, 4] x) => (float[N, 3] y) { product = MatMul(x, w)  y = Relu(product) }"
    saving = {"save_as_external_data": True, "size_threshold": 0, "location": "weights"}
    path = models.write_onnx(Path(folder, "model.onnx"), text, {"w": models.uniform(4, 3)}, **saving)
    tuned = ulna.Tuning(file=Path(folder, "tuning.json"))
    tuned.save({Key("a device", "its driver", "a kernel"): Record({"rows": 2}, "rapid", 1.5, 2)})
    return path, {"x": models.uniform(5, 4)}, {"precision": "float16", "keep_float32": ["y"], "tuning": tuned}


def main():
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name, (model, feed, options) in {"layers": _every_layer(), "open": _open_shapes(folder)}.items():
            if not (path := FOLDER / f"{VERSION}-{name}.ulna").exists():
                with ulna.load(model, backends="cpu" if options else "reference", **options) as network:
                    network.save(path, code=bool(options))
                with ulna.load(model, backends="reference", **options) as network:
                    arrays = feed | network.run(feed)
                with path.with_suffix(".npz").open("wb") as stream:
                    write_archive(stream, arrays)


if __name__ == "__main__":
    main()
