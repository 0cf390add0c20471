"""Makes the model that `make demo` runs: a small convolutional network, trained on digits that it draws itself.

python examples/digits/train.py     # Writes digits.onnx and seven.png beside this file, in under a minute.
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from PIL import Image, ImageDraw, ImageOps

SIDE, STRIDE = 28, 2
FILTERS = [(16, 1, 5, 5), (32, 16, 3, 3), (64, 32, 5, 5), (10, 64, 1, 1)]
"""With no padding, they take the image's side from 28 to 12, 5 and 1."""

Stroke = list[tuple[float, float]]


def arc(x: float, y: float, across: float, down: float, start: int, end: int) -> Stroke:
    """Clockwise from the right, in degrees, in a square that runs from -1 to 1."""
    return [(x + across * np.cos(a), y + down * np.sin(a)) for a in np.radians(np.linspace(start, end, 14))]


WAYS_TO_WRITE: list[list[list[Stroke]]] = [
    [[arc(0, 0, 0.6, 1, 0, 360)]],
    [[[(0, -1), (0, 1)]], [[(-0.4, -0.6), (0.1, -1), (0.1, 1)]]],
    [[[*arc(0, -0.5, 0.55, 0.5, 190, 400), (-0.6, 1), (0.7, 0.95)]]],
    [[arc(0, -0.55, 0.55, 0.45, 200, 450), arc(0, 0.45, 0.6, 0.55, 270, 520)]],
    [[[(left, -1), (-0.7, 0.3), (0.7, 0.3)], [(0.35, -1), (0.35, 1)]] for left in (-0.45, 0.35)],
    [[[(0.6, -1), (-0.4, -1), *arc(0, 0.35, 0.6, 0.65, 230, 510)]]],
    [[[*arc(0.4, 0.4, 0.95, 1.4, 270, 180), *arc(0, 0.45, 0.55, 0.55, 180, -180)]]],
    [[[(-0.65, -1), (0.65, -1), (-0.2, 1)], *bar] for bar in ([], [[(-0.25, 0.05), (0.6, 0.05)]])],
    [[arc(0, -0.55, 0.48, 0.45, 0, 360), arc(0, 0.45, 0.58, 0.55, 0, 360)]],
    [
        [[*arc(0, -0.5, 0.55, 0.5, 0, 360), *tail]]
        for tail in ([(0.35, 1)], arc(-0.1, 0.1, 0.65, 0.9, 0, 130))
    ],
]


def draw(digit: int, random: np.random.Generator, side: int = SIDE) -> Image.Image:
    """In an unsteady hand, light on dark or dark on light."""
    image = Image.new("L", (3 * side, 3 * side))
    slant = np.diag(random.uniform(0.5, 0.8, 2)) + random.normal(0, 0.11, (2, 2)) * [[0, 0.7], [1.3, 0]]
    waves, phases, shift = random.normal(0, 1.8, (2, 2)), random.uniform(0, 7, 2), random.normal(0, 0.08, 2)
    width, ways = round(side * random.uniform(0.13, 0.42)), WAYS_TO_WRITE[digit]
    for stroke in ways[random.integers(len(ways))]:
        points = (stroke + 0.17 * np.sin(stroke @ waves + phases)) @ slant + shift
        ImageDraw.Draw(image).line(((points + 1) * 1.5 * side).ravel().tolist(), 255, width, "curve")
    return image.reduce(3) if random.random() < 0.5 else ImageOps.invert(image.reduce(3))


def samples(count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    digits = random.integers(10, size=count)
    pixels = np.array([draw(digit, random) for digit in digits], np.float32)
    return pixels[..., None] / 127.5 - 1, digits


def forward(parameters: list[np.ndarray], x: np.ndarray) -> tuple[np.ndarray, list[tuple[np.ndarray, ...]]]:
    """The scores, and each layer's input and its patches."""
    seen = []
    for weights, bias in zip(parameters[::2], parameters[1::2], strict=True):
        x = np.maximum(x, 0) if seen else x
        windows = sliding_window_view(x, weights.shape[2:], (1, 2))[:, ::STRIDE, ::STRIDE]
        patches = windows.reshape(-1, weights[0].size)
        seen.append((x, patches))
        x = (patches @ weights.reshape(len(weights), -1).T + bias).reshape(*windows.shape[:3], -1)
    return x, seen


def gradients(parameters: list[np.ndarray], images: np.ndarray, digits: np.ndarray) -> list[np.ndarray]:
    """Of the cross entropy."""
    scores, seen = forward(parameters, images)
    odds = np.exp(scores - scores.max(-1, keepdims=True))
    error = (odds / odds.sum(-1, keepdims=True) - np.eye(10, dtype=np.float32)[digits, None, None]) / len(
        digits
    )
    found: list[np.ndarray] = []
    for weights, (x, patches) in reversed(list(zip(parameters[::2], seen, strict=True))):
        flat = error.reshape(-1, len(weights))
        found[:0] = (flat.T @ patches).reshape(weights.shape), flat.sum(0)
        spread = (flat @ weights.reshape(len(weights), -1)).reshape(*error.shape[:3], *weights.shape[1:])
        reach, error = STRIDE * error.shape[1], np.zeros_like(x)
        for i, j in np.ndindex(weights.shape[2:]):
            error[:, i : i + reach : STRIDE, j : j + reach : STRIDE] += spread[..., i, j]
        error *= x > 0
    return found


def train(random: np.random.Generator, steps: int = 2500) -> list[np.ndarray]:
    """Gradient descent with momentum, at a rate that falls to nothing."""
    images, digits = samples(20_000, random)
    parameters = []
    for shape in FILTERS:
        weights = random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        parameters += weights.astype(np.float32), np.zeros(shape[0], np.float32)
    speeds = [np.zeros_like(x) for x in parameters]
    for step in range(steps):
        batch = random.integers(len(digits), size=64)
        slopes = gradients(parameters, images[batch], digits[batch])
        for x, speed, slope in zip(parameters, speeds, slopes, strict=True):
            speed[:] = 0.9 * speed + slope + 1e-3 * x
            x -= 0.03 * (1 - step / steps) * speed
    return parameters


def to_onnx(parameters: list[np.ndarray]) -> onnx.ModelProto:
    nodes = []

    def add(operator: str, name: str, *constants: str, **attributes: object) -> None:
        x = nodes[-1].output[0] if nodes else "image"
        nodes.append(helper.make_node(operator, [x, *constants], [name], name, **attributes))

    for layer in range(len(FILTERS)):
        if layer:
            add("Relu", f"relu{layer - 1}")
        add("Conv", f"conv{layer}", str(2 * layer), str(2 * layer + 1), strides=[STRIDE] * 2)
    add("Flatten", "flatten")
    add("Softmax", "probabilities")
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 1, SIDE, SIDE])],
        [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, [1, 10])],
        [numpy_helper.from_array(x, str(position)) for position, x in enumerate(parameters)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    # ONNX's own way to say that the model takes gray pixels from -1 to 1.
    helper.set_model_props(
        model, {"Image.BitmapPixelFormat": "Gray8", "Image.NominalPixelRange": "Normalized_1_1"}
    )
    return model


if __name__ == "__main__":
    folder, random = Path(__file__).parent, np.random.default_rng(0)
    parameters = train(random)
    images, digits = samples(2000, random)
    print(
        f"{np.mean(forward(parameters, images)[0].argmax(-1).ravel() == digits):.1%} of new drawings are right"
    )
    onnx.save(to_onnx(parameters), folder / "digits.onnx")
    draw(7, random, 112).save(folder / "seven.png")
