"""Quantizes ImageNet classifiers from photographs and crops of them, and measures them on other crops.

    python -m benchmarks.quantize MODEL... --images PHOTOGRAPH...

The error is the norm of the difference from the float model's scores, over their norm. It exits 1 if a
photograph's best class leaves the top five, if ONNX Runtime's quantizer comes closer, or if int8 is slower.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization
from PIL import Image

import ulna
from ulna.tools.quantize import quantize

CROPS = 9


def crops(photographs: Sequence[Image.Image], seed: int) -> list[Image.Image]:
    random, made = np.random.default_rng(seed), []
    for photograph in photographs:
        for _ in range(CROPS):
            size = (np.array(photograph.size) * random.uniform(0.5, 0.9)).astype(int)
            corner = random.integers(photograph.size - size)
            made.append(photograph.crop((*corner, *(corner + size))))
    return made


def fitted(images: Sequence[Image.Image], model: Path) -> list[np.ndarray]:
    pixels = np.float32([image.resize((224, 224), Image.Resampling.BILINEAR) for image in images])[:, None]
    if model.suffix == ".tflite":
        return list(pixels / 127.5 - 1)
    normal = (pixels / 255 - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
    return list(normal.transpose(0, 1, 4, 2, 3).copy())


def scores(run: Callable[[np.ndarray], np.ndarray], samples: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([run(x).ravel() for x in samples])


def by_ulna(model: Path, samples: Sequence[np.ndarray]) -> np.ndarray:
    with ulna.load(model, backends="cpu") as network:
        return scores(lambda x: network.run(x).popitem()[1], samples)


def by_onnxruntime(
    model: Path, calibration: list[np.ndarray], samples: list[np.ndarray], folder: Path
) -> np.ndarray:
    """Folded first, with min-max ranges and weights per channel, and with sums that do not saturate."""
    name = ulna.read(model).inputs.popitem()[0]
    feeds = iter({name: x} for x in calibration)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    quantization.quant_pre_process(model, folder / "folded.onnx", skip_symbolic_shape=True)
    quantization.quantize_static(
        folder / "folded.onnx",
        folder / "peer.onnx",
        Reader(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(folder / "peer.onnx", options)
    return scores(lambda x: session.run(None, {name: x})[0], samples)


def measure(model: Path, photographs: list[Image.Image], folder: Path, peer: bool) -> bool:
    calibration = fitted(photographs + crops(photographs, 0), model)
    samples, count = fitted(photographs + crops(photographs, 1), model), len(photographs)
    report = quantize(model, calibration, folder / "int8.ulna", backends="cpu", threads=1)
    right, ours = by_ulna(model, samples), by_ulna(folder / "int8.ulna", samples)
    found = (
        [ours, by_onnxruntime(model, calibration, samples, folder)]
        if peer and model.suffix == ".onnx"
        else [ours]
    )
    errors = [np.linalg.norm((x - right)[count:]) / np.linalg.norm(right[count:]) for x in found]
    ranks = [int((x >= x[best]).sum()) for x, best in zip(ours[:count], right.argmax(1), strict=False)]
    print(
        f"| {model.stem} | {', '.join(map(str, ranks))} | {errors[0]:.1%} "
        f"| {''.join(f'{x:.1%}' for x in errors[1:])} "
        f"| {report.float_bytes / 2**20:.1f} to {report.int8_bytes / 2**20:.1f} "
        f"| {report.float_seconds * 1e3:.2f} to {report.int8_seconds * 1e3:.2f} |",
        flush=True,
    )
    return max(ranks) <= 5 and errors[0] == min(errors) and report.int8_seconds < report.float_seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--images", nargs="+", type=Path, required=True)
    parser.add_argument("--no-peer", action="store_true", help="leave out ONNX Runtime")
    arguments = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    photographs = [Image.open(path).convert("RGB") for path in arguments.images]
    print(
        "| Model | Rank of the float model's best class | Error | ONNX Runtime's error | MiB | Milliseconds |"
    )
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        held = [
            measure(model, photographs, Path(folder), not arguments.no_peer) for model in arguments.models
        ]
    sys.exit(not all(held))
