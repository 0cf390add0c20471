"""A case is one operator, its tensors and options, and a type that LiteRT runs it in."""

from dataclasses import dataclass, field, replace

import numpy as np

from tests.importers.tflite.builder import Tensor, out, x

FLOAT = "float32"
BYTES = "float32 uint8 int8"
REAL = "float32 uint8 int8 int16"
SIGNED = "float32 int8 int16"
PLAIN = "float32 int32 int64"
NUMBERS = f"{REAL} int32 int64"
ANY = f"{NUMBERS} bool"
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


@dataclass(frozen=True)
class Case:
    """`steps` is how far a quantized output may be from LiteRT's, in 256ths of its range."""

    kind: str
    type: str
    inputs: list
    outputs: list
    options: str | bytes | None = None
    steps: float = 0
    kernels: str = "BUILTIN_REF"
    fields: dict = field(default_factory=dict)

    def add_to(self, subgraph, name=""):
        inputs = [self.typed(tensor) for tensor in self.inputs]
        outputs = [self.typed(tensor) for tensor in self.outputs]
        indices = subgraph.add(self.kind, inputs, outputs, self.options, name=name, **self.fields)
        subgraph.gives(*np.ravel(indices).tolist())

    def typed(self, tensor):
        """Weights and biases take the types that go with the case's."""
        if tensor is None or tensor.type not in (None, "weights", "bias"):
            return tensor
        if self.type.startswith("plain_"):
            return replace(tensor, type=self.type.removeprefix("plain_"), quantization=())
        if tensor.type is None or self.type == FLOAT or (tensor.type, self.type) == ("bias", "hybrid"):
            return replace(tensor, type=FLOAT if self.type == "hybrid" else self.type)
        if tensor.type == "bias":
            signal = self.typed(next(each for each in self.inputs if each.role == "input"))
            scales = np.float32(self.typed(self.inputs[1]).scales()[0]) * np.float32(signal.scales()[0])
            wide = "int64" if self.type == "int16" else "int32"
            return replace(tensor, type=wide, quantization=(scales, [0] * len(scales), 0))
        if self.type == "uint8":
            return replace(tensor, type="uint8")
        axis = tensor.axis
        scales = np.linspace(1, 1.5, 1 if axis is None else tensor.shape[axis]) * tensor.high / 127
        return replace(tensor, type="int8", quantization=(scales, [0] * len(scales), axis or 0))


def cases(kind, types, inputs, outputs=None, options=None, steps=0, kernels="BUILTIN_REF", **fields):
    outputs = [outputs or out()] if not isinstance(outputs, list) else outputs
    return [Case(kind, type, inputs, outputs, options, steps, kernels, fields) for type in types.split()]


def weights(*shape, axis=None):
    return Tensor(shape, "weights", -0.4, 0.5, "constant", axis=axis)


def bias(size):
    return Tensor((size,), "bias", -1, 1, "constant")


def exactly(scale, zero, type):
    return out(type, quantization=([scale], [zero], 0))


WIDE, FLAG, INDEX = out(low=-9, high=17), out("bool"), out("int32")
IMAGE, CUBE = x(2, 7, 9, 3), x(3, 4, 5)
STRIDES = {"strideH": 2, "strideW": 3}
POWER_OF_TWO = x(3, 7, type="int16", quantization=([2**-12], [0], 0))
PROBABILITIES = {"uint8": (2**-8, 0), "int8": (2**-8, -128), "int16": (2**-15, 0)}
UNIT_RANGE = {"uint8": (2**-7, 128), "int8": (2**-7, 0), "int16": (2**-15, 0)}


def saturating(kind, ranges, inputs=None, **traits):
    """Operators whose quantized outputs have ranges that the format fixes."""
    found = cases(kind, FLOAT, inputs or [x(3, 7)], **traits)
    for type, quantization in ranges.items():
        signal = inputs or [POWER_OF_TWO if type == "int16" else x(3, 7)]
        found += cases(kind, type, signal, exactly(*quantization, type), steps=1, **traits)
    return found
