"""A random graph as it grows. Each tensor's values are known, so that scales and indices can be made to fit."""

from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st

import ulna
from tests.layers.case import DOUBLE, EVERY, QUANTIZED, fitted
from ulna.core import Quantization, TensorInfo
from ulna.graph import Graph, Value
from ulna.layers.checks import is_real

PLAIN = ("plain int8", "plain uint8", "plain int16", "uint16", "uint32", "uint64")
"""With int32 and int64, the integers that have no quantization."""
TYPES = (*4 * ("float32", "int8", "uint8", "float32", "int8"), *3 * (EVERY + DOUBLE), *PLAIN)
SIDES = (3, 1, 2, 4, 5, 6, 7, 9, 12, 14, 23)
CHANNELS = (5, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 19, 24, 31, 32, 33, 48, 64, 67)
MOST_ELEMENTS = 40_000
SPECIAL = (np.nan, np.inf, -np.inf, 0)


class Unfit(Exception):
    """The layer that was drawn does not suit its inputs."""


def need(condition):
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Known:
    values: np.ndarray
    slack: float = 0
    """How far a backend may be from the values, since it may sum in another order or round `exp` otherwise."""


@dataclass(eq=False)
class Sketch:
    draw: object
    rng: np.random.Generator
    graph: Graph = field(default_factory=Graph)
    known: dict = field(default_factory=dict)
    tensors: list = field(default_factory=list)
    """Those that a new layer may read."""

    def __post_init__(self):
        self.special = self.rarely(6)
        """Whether floats include NaN and infinity, and plain integers the ends of their range."""
        self.rounding = "fixed_point" if self.rarely(5) else "float"

    def __str__(self):
        names = {x: name for name, x in self.graph.inputs.items()}
        lines = [f"{name}: {x.info}, {x.info.quantization}" for name, x in self.graph.inputs.items()]
        for node in self.graph.nodes:
            names |= {y: f"{node.name}.{position}" for position, y in enumerate(node.outputs)}
            inputs = ", ".join(names.get(x, f"constant {x.info}") for x in node.inputs)
            lines.append(
                f"{node.name} = {node.layer}({inputs}): {', '.join(str(y.info) for y in node.outputs)}"
            )
        outputs = ", ".join(names.get(x, "constant") for x in self.graph.outputs.values())
        return "\n".join(
            [*lines, f"outputs {outputs}; rounding {self.rounding}; special values {self.special}"]
        )

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def between(self, low, high):
        return self.draw(st.integers(low, high))

    def flag(self):
        return self.draw(st.booleans())

    def rarely(self, once_in):
        return self.pick(*[False] * (once_in - 1), True)

    def axis(self, x):
        need(x.rank)
        return self.pick(-1, *range(x.rank))

    def order(self, rank):
        return tuple(self.draw(st.permutations(range(rank))))

    def shape(self):
        rank = self.pick(4, 4, 4, 4, 3, 3, 2, 2, 1, 5, 0)
        sides = (self.pick(*SIDES[: 5 if rank == 5 else None]) for _ in range(rank - 2))
        shape = [self.pick(1, 1, 2, 3), *sides, self.pick(*CHANNELS)][-rank:] if rank else []
        if shape and self.rarely(25):
            shape[self.between(0, rank - 1)] = 0
        return tuple(shape)

    def given(self, stored, quantization=None, constant=False):
        """A new input, or a constant."""
        stored = np.asarray(stored)
        need(stored.size <= 8 * MOST_ELEMENTS)
        if constant:
            x = self.graph.constant(stored, quantization)
        else:
            x = self.graph.input(f"x{len(self.known)}", stored.shape, stored.dtype, quantization)
        self.known[x] = Known(stored)
        return x

    def random(self, shape, type, constant=False, low=-3, high=4):
        real = np.asarray(self.rng.uniform(low, high, shape))
        if type in QUANTIZED:
            quantization = fitted(np.array([low, high]) * self.rng.uniform(0.7, 1.1), type)
            return self.given(quantization.quantize(real, type), quantization, constant)
        dtype = np.dtype(type.removeprefix("plain "))
        if dtype.kind == "b":
            return self.given(real > 0.5, constant=constant)
        whole = dtype.kind in "iu"
        stored = np.asarray(np.rint(real * 3).astype(np.int64) if whole else real).astype(dtype)
        if self.special and stored.size and (whole or not constant):
            special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0] if whole else SPECIAL, dtype)
            stored.flat[self.rng.integers(stored.size, size=3)] = self.rng.choice(special, 3)
        return self.given(stored, constant=constant)

    def like(self, x, shape):
        """Another operand of that kind and shape: often an earlier tensor, which makes a branch."""
        earlier = [y for y in self.tensors if (y.shape, y.dtype) == (tuple(shape), x.dtype)]
        if earlier and not self.rarely(4):
            return self.pick(*earlier)
        return self.random(shape, x.dtype.name if x.info.quantization else f"plain {x.dtype}", self.flag())

    def indices(self, shape, size):
        need(np.min(size, initial=1) > 0)
        values = self.rng.integers(np.negative(size) * self.flag(), size, shape)
        return self.given(np.asarray(values, self.pick("int32", "int64")), constant=self.flag())

    def parameters(self, x, shape, axis=0):
        """Weights, and perhaps a bias, in the types that a converter gives them for that input."""
        need(is_real(x.info))
        constant, outputs = not self.rarely(12), shape[axis]
        real = self.rng.uniform(-1.5, 1.6, shape) / np.sqrt(max(np.prod(shape) / max(outputs, 1), 1))
        need(real.size)
        if x.dtype.kind == "f" and not self.rarely(8):
            weights = self.given(real.astype(x.dtype), constant=constant)
        else:
            type = "uint8" if x.dtype == np.uint8 and self.flag() else "int8"
            quantization = fitted(real, type, type == "int8", self.pick(None, axis % len(shape)))
            weights = self.given(quantization.quantize(real, type), quantization, constant)
        if self.rarely(4):
            return [weights]
        real = self.rng.uniform(-1, 1, outputs)
        if not x.info.quantization:
            return [weights, self.given(real.astype(np.float32), constant=constant)]
        quantization = Quantization(
            x.info.quantization.scale * np.array(weights.info.quantization.scales), 0, 0
        )
        stored = np.clip(quantization.quantize(real, "int32"), -(2**24), 2**24)
        return [weights, self.given(stored, quantization, constant)]

    def add(self, layer, *inputs, rounds=False, gain=1, refit=True):
        """Adds a layer, and gives its first output.

        If it `rounds`, backends may differ in the last bits of its floats. `gain` bounds how much it magnifies
        an error in its inputs; None stands for a jump, which only exact inputs may meet.
        """
        slack = max((self.known[x].slack for x in inputs), default=0)
        need(gain is not None or not slack)
        try:
            trial = Graph()
            natural = trial.add_many(layer, *(Value(x.info) for x in inputs))
            need(all(y.info.size <= MOST_ELEMENTS for y in natural))
            stored = self._refitted(layer, inputs) if refit and natural[0].info.quantization else ()
            need(not slack or all(y.dtype.kind == "f" for y in natural))
            outputs = self.graph.add_many(layer, *inputs, name=f"n{len(self.graph.nodes)}", stored=stored)
        except ulna.ModelError:
            raise Unfit from None
        arrays = [self.known[x].values for x in inputs]
        results = self.graph.nodes[-1].evaluate(arrays, self.rounding)
        for y, values in zip(outputs, results, strict=True):
            own = slack * (gain or 0)
            if y.dtype.kind == "f" and (rounds or slack):
                narrow = any(x.dtype != "float64" for x in (y, *inputs) if is_real(x.info))
                own += (1e-5 if narrow else 1e-13) * max(largest(values), self.largest(inputs[0]), 1)
                if y.dtype == "float16":  # One that is a little off may round to the next.
                    own += 1e-3 * largest(values)
            self.known[y] = Known(np.asarray(values), own)
        self.tensors += outputs
        return outputs[0]

    def largest(self, x):
        return largest(x.info.dequantize(self.known[x].values))

    def _refitted(self, layer, inputs):
        """A scale for the real results: one that covers them, or one so fine that they saturate."""
        reals = [np.asarray(x.info.dequantize(self.known[x].values)) for x in inputs]
        trial = Graph()
        trial.add_many(layer, *(Value(TensorInfo(real.shape, real.dtype)) for real in reals))
        real = trial.nodes[0].evaluate(reals)[0]
        type = (
            inputs[0].dtype.name
            if inputs[0].info.quantization and not self.rarely(8)
            else self.pick(*QUANTIZED)
        )
        return [(type, fitted(np.clip(real, -1e4, 1e4) * self.pick(1, 1, 0.4), type))]


def largest(values):
    return float(np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=0))
