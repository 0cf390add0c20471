"""A case is one layer, its inputs and a type. It is plain data, so any backend or target can run it."""

import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ulna.core import ModelError, Quantization, TensorInfo
from ulna.graph import Graph, Layer, Movement, interpret
from ulna.layers import ChannelsFirst, DetectionPostProcess, NonMaxSuppression
from ulna.layers.checks import is_real

FLOAT = ("float32",)
FLOATS = ("float32", "float16")
QUANTIZED = ("uint8", "int8", "int16")
REAL = FLOATS + QUANTIZED
INTEGERS = ("int32", "int64")
NUMBERS = REAL + INTEGERS
EVERY = (*NUMBERS, "bool")
DOUBLE = ("float64",)
FEW = ("float32", "int8")
"""For a variant whose layer has other cases in every type."""
HYBRID = ("hybrid",)
"""float32, with weights quantized to 8 bits."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """By default, random real values from `low` to `high`, stored in the case's type."""

    shape: tuple
    low: float = -3
    high: float = 4
    values: object = None
    type: str | None = None
    quantization: Quantization | None = None
    constant: bool = False
    role: str = ""
    """Weights and biases take the types that converters give them."""
    axis: int | None = None
    """Where signed weights have a scale for each index."""
    source: "Case | None" = None
    """A layer on constants that gives these values."""


def x(*shape, **traits):
    return Tensor(shape, **traits)


def given(values, **traits):
    """These real values, in the case's type."""
    return Tensor(np.shape(values), values=values, **traits)


def plain(values, type="int32", **traits):
    """These values, in a type of their own."""
    return given(values, type=type, **traits)


def indices(*shape, low=0, high, type="int32", **traits):
    """Integers from `low` to `high`, both included."""
    return Tensor(shape, low, high, type=type, **traits)


def constant(*shape, **traits):
    return Tensor(shape, constant=True, **traits)


def weights(*shape, **traits):
    return Tensor(shape, **{"low": -0.6, "high": 0.5, "constant": True, "role": "weights", **traits})


def bias(size, **traits):
    return Tensor((size,), **{"low": -1, "high": 1, "constant": True, "role": "bias", **traits})


def fitted(real, type, symmetric=False, axis=None):
    """The quantization that just covers the finite values."""
    real, limits = np.where(np.isfinite(real), real, 0).astype(np.float64), np.iinfo(type)
    others = tuple(i for i in range(real.ndim) if i != axis)
    low, high = real.min(others, initial=0), real.max(others, initial=1e-3)
    if symmetric or type == "int16":
        return Quantization(np.maximum(-low, high) / limits.max, 0, axis)
    return Quantization((high - low) / 255, np.rint(limits.min - low * 255 / (high - low)), axis)


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    layer: Layer
    tensors: tuple
    type: str
    refit: bool
    """Whether real results are quantized for their own range, as opposed to keeping the input's."""
    stored_as: str | None = None
    """The type of real results, if it is not the case's."""
    expected: tuple | None = None
    """The real values of the outputs, from outside the code under test."""

    def __str__(self):
        return f"{self.name}-{self.type}"

    @cached_property
    def inputs(self):
        """The `TensorInfo` and the stored values of each."""
        rng, made = np.random.default_rng(zlib.crc32(self.name.encode())), []
        for tensor in self.tensors:
            real = (
                rng.uniform(tensor.low, tensor.high, tensor.shape) if tensor.values is None else tensor.values
            )
            info = self._info(tensor, np.asarray(real), [info for info, _ in made])
            if tensor.values is None and not is_real(info):
                real = real > (tensor.low + tensor.high) / 2 if info.dtype == bool else np.rint(real)
            made.append((info, info.quantize(real)))
        return made

    def _info(self, tensor, real, earlier):
        type = tensor.type or self.type
        if tensor.role == "weights" and type in ("int8", "int16", "hybrid") and not tensor.quantization:
            axis = None if tensor.axis is None else tensor.axis % real.ndim
            return TensorInfo(real.shape, "int8", fitted(real, "int8", True, axis))
        if tensor.role == "bias" and type in QUANTIZED:
            scales = earlier[0].quantization.scale * np.array(earlier[1].quantization.scales)
            return TensorInfo(real.shape, "int64" if type == "int16" else "int32", Quantization(scales, 0, 0))
        if type in QUANTIZED and not tensor.type:
            return TensorInfo(real.shape, type, fitted(real, type))
        return TensorInfo(real.shape, "float32" if type == "hybrid" else type, tensor.quantization)

    @cached_property
    def real_results(self):
        """What the layer gives in float32, on the real values of these inputs."""
        reals = [np.asarray(info.dequantize(stored)) for info, stored in self.inputs]
        graph = Graph()
        inputs = [graph.input(str(i), real.shape, real.dtype) for i, real in enumerate(reals)]
        for i, y in enumerate(graph.add_many(self.layer, *inputs)):
            graph.output(y, str(i))
        return [
            y.info.dequantize(z) for y, z in zip(graph.outputs.values(), interpret(graph, reals), strict=True)
        ]

    def add_to(self, graph):
        """Adds the layer with inputs and outputs named after the case, and gives their feed and names."""
        values, feed = [], {}
        for i, (tensor, (info, stored)) in enumerate(zip(self.tensors, self.inputs, strict=True)):
            if tensor.source:
                values.append(tensor.source.on_constants(graph))
            elif tensor.constant:
                values.append(graph.constant(stored, info.quantization))
            else:
                values.append(graph.input(f"{self}:x{i}", info.shape, info.dtype, info.quantization))
                feed[f"{self}:x{i}"] = stored
        outputs = graph.add_many(self.layer, *values, name=str(self), stored=self._stored(values))
        names = [f"{self}:y{i}" for i in range(len(outputs))]
        for y, name in zip(outputs, names, strict=True):
            graph.output(y, name)
        return feed, names

    def on_constants(self, graph):
        return graph.add(self.layer, *(stored for _, stored in self.inputs), dtype=np.float32)

    def _stored(self, values):
        type = self.stored_as or self.type
        if not (self.stored_as or (self.refit and type in QUANTIZED)):
            return ()
        natural = Graph().add_many(self.layer, *values)
        return [
            (type, fitted(real, type) if type in QUANTIZED else None)
            if y.info.quantization or (self.stored_as and is_real(y.info))
            else None
            for y, real in zip(natural, self.real_results, strict=True)
        ]


def cases(name, layer, *tensors, types=REAL, nchw=(), refit=None, **traits):
    """One case for each of `types`, and one with the channels first for each of `nchw`."""
    refit = not isinstance(layer, Movement) if refit is None else refit
    made = [Case(name, layer, tensors, type, refit, **traits) for type in types]
    for type in nchw:
        batch, *spatial, channels = tensors[0].shape
        first = replace(tensors[0], shape=(batch, channels, *spatial))
        made.append(Case(f"{name}-nchw", ChannelsFirst(layer), (first, *tensors[1:]), type, refit, **traits))
    return made


def known(name, layer, *tensors, gives, types=FLOAT, **traits):
    """Cases with a literal answer: a tuple for several outputs."""
    expected = gives if isinstance(gives, tuple) else (gives,)
    return cases(name, layer, *tensors, types=types, expected=expected, **traits)


def in_other_types(written):
    """For each kind of layer, a case in every type that it accepts and that no written case has."""
    covered, made = {(case.layer.kind, case.type) for case in written}, []
    for original in {case.name: case for case in written}.values():
        ranks_boxes = isinstance(original.layer, NonMaxSuppression | DetectionPostProcess)
        types = EVERY if ranks_boxes else EVERY + DOUBLE  # Only `reference` ranks boxes in float64.
        for type in types if any(tensor.type is None for tensor in original.tensors) else ():
            case = replace(original, type=type, expected=None)
            if (case.layer.kind, type) not in covered:
                with suppress(ModelError), np.errstate(invalid="ignore"):
                    case.add_to(Graph())
                    made.append(case)
                    covered.add((case.layer.kind, type))
    return made
