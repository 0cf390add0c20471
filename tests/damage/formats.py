"""For each kind of file: sound ones to start from, how to change a field, and how Ulna is given it."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx.parser

import ulna
from tests import models
from tests.conftest import SHARED, finish, start_python
from tests.damage import changes, mutation
from tests.damage.open_onnx import OPEN_ONNX
from tests.guards import guarded_array, guarded_backends


def run_model(path, backends):
    """In guarded memory, so that a kernel that strays ends the process."""
    with guarded_backends(at_end=True), ulna.load(path, backends=backends, threads=1) as network:
        if any(port.dtype.kind == "i" and not port.quantization for port in network.inputs):
            for extreme in (np.iinfo(np.int32).max, -1):  # As indices, sizes, trips and divisors.
                with suppress(ulna.Error):
                    network.run({port.name: _filled(port, extreme) for port in network.inputs})
        if any(port.open_axes for port in network.inputs):
            for sizes in (0, 0), (2, 1), (3, 17), (5, 300):
                with suppress(ulna.Error):
                    network.run({port.name: _filled(port, 1, *sizes) for port in network.inputs})
        network.run({port.name: _filled(port, 1) for port in network.inputs})


def _filled(port, value, batch=1, other=64):
    """Images and sounds need more than the size of 1 that stands in for an open axis."""
    shape = [
        (other if axis else batch) if axis in port.open_axes else size for axis, size in enumerate(port.shape)
    ]
    ulna.TensorInfo(shape, port.dtype)  # Those sizes are held to the limits too.
    if port.dtype.hasobject:
        return np.full(shape, "text", object)
    return guarded_array(
        shape, port.dtype, True, np.array(value if port.dtype.kind == "i" else 1).astype(port.dtype)
    )


@dataclass(frozen=True)
class Format:
    suffix: str
    made: Callable
    """Gives functions that each make a small file."""
    with_a_field_changed: Callable
    with_bytes_changed: Callable = changes.with_bytes_changed
    use: Callable = run_model

    def sound_file(self, rng):
        """One of the small real models a quarter of the time, if they are there."""
        real = [path for path in sorted(SHARED.glob(f"*/*{self.suffix}")) if path.stat().st_size < 120_000]
        return rng.choice(real).read_bytes() if real and rng.random() < 0.25 else rng.choice(self.made())()


@cache
def _tflite_models():
    from tests.importers.tflite import cases, subgraphs

    def made(build):
        return bytes(subgraphs.built(build))

    one_of_each = {(case.kind, case.type == "int8", len(case.inputs)): case for case in cases.COMMON}
    builds = [lambda model, case=case: case.add_to(model.main) for case in one_of_each.values()]
    return [partial(made, build) for build in builds + 4 * subgraphs.MODELS]


@cache
def _onnx_models():
    from tests.importers.onnx import test_control, test_quantization
    from tests.importers.onnx.cases import CASES

    cases = [
        *CASES,
        *test_quantization.CASES,
        *3 * [case for case, _ in test_control.CASES],
    ]
    return [case.model.SerializeToString for case in cases]


def _open_tflite_models():
    from tests.importers.tflite.open_models import OPEN_MODELS

    return [lambda case=case: bytes(case.built()) for case in OPEN_MODELS]


def _open_onnx_models():
    def made(text):
        return onnx.parser.parse_model(
            f'<ir_version: 8, opset_import: ["": 17]> model {text}'
        ).SerializeToString()

    return [partial(made, text) for text in OPEN_ONNX]


@cache
def _armnn_models():
    import ulna.armnn
    from tests.armnn import cases, later, networks, writer

    def made(name, case):
        return writer.write(writer.describe(networks.build(ulna.armnn, name, case).network))

    # The format has no table for BroadcastTo.
    return [
        partial(made, *item) for item in (cases.CASES | later.LATER).items() if item[1].kind != "BroadcastTo"
    ]


@cache
def _saved_models():
    """A layer's case for the parameters that only a graph can have, and files that keep their originals."""
    from tests.layers.batch import Batch
    from tests.layers.cases import CASES

    def saved(make):
        with tempfile.TemporaryDirectory() as folder, ulna.load(make(), backends=["reference"]) as network:
            network.save(Path(folder, "model.ulna"))
            return Path(folder, "model.ulna").read_bytes()

    graphs = [lambda case=case: Batch.of([case]).graph for case in CASES if case.type in ("float32", "int8")]
    return [partial(saved, make) for make in graphs + _tflite_models() + 4 * _open_tflite_models()]


def run_tuned(path, backends):
    """Only `opencl` reads a tuning file."""
    tuning = ulna.Tuning(file=path, mode="use")
    with ulna.load(models.convolutions(8, 4, 1), backends=["opencl"], tuning=tuning) as network:
        network.run(np.ones(network.inputs[0].shape, np.float32))


@cache
def _tuning_files():
    """Tuned in another process, since a driver that has been opened does not survive a fork."""
    program = """
        import sys, ulna
        from tests import models
        tuning = ulna.Tuning("rapid", sys.argv[1], seconds=0.1)
        ulna.load(models.convolutions(8, 4, 1), backends=["opencl"], tuning=tuning)
    """
    with tempfile.TemporaryDirectory() as folder:
        finish(start_python(program, path := Path(folder, "tuning.json")))
        return [partial(bytes, path.read_bytes())]


FORMATS = {
    "tflite": Format(".tflite", _tflite_models, mutation.tflite_with_a_field_changed),
    "onnx": Format(".onnx", _onnx_models, mutation.onnx_with_a_field_changed),
    "open_tflite": Format(".tflite", _open_tflite_models, mutation.tflite_with_a_field_changed),
    "open_onnx": Format(".onnx", _open_onnx_models, mutation.onnx_with_a_field_changed),
    "armnn": Format(".armnn", _armnn_models, mutation.armnn_with_a_field_changed),
    "ulna": Format(
        ".ulna", _saved_models, mutation.ulna_with_a_field_changed, mutation.ulna_with_bytes_changed
    ),
    "tuning": Format(".tuning", _tuning_files, mutation.json_with_a_field_changed, use=run_tuned),
}
