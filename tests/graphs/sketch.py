"""A random graph as it grows, with shapes that may be open.

Each tensor's values are known in every run, so that scales and indices can be made to fit.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

import ulna
from tests.graphs.runs import SIZES, FirstRun, at_sizes
from tests.layers.case import DOUBLE, EVERY, QUANTIZED, fitted
from ulna.core import Quantization, TensorInfo
from ulna.core.sizes import Symbol, is_open
from ulna.graph import Graph, Node, Value
from ulna.layers.checks import is_real

PLAIN = ("plain int8", "plain uint8", "plain int16", "uint16", "uint32", "uint64")
"""With int32 and int64, the integers that have no quantization."""
TYPES = (*4 * ("float32", "int8", "uint8", "float32", "int8"), *3 * (EVERY + DOUBLE), *PLAIN)
SIDES = (3, 1, 2, 4, 5, 6, 7, 9, 12, 14, 23)
CHANNELS = (5, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 19, 24, 31, 32, 33, 48, 64, 67)
MOST_ELEMENTS = 40_000
MOST_DRAWN, RUNS = 8000, 4
"""An open input starts with at most that many elements, in each of that many runs."""
SPECIAL = (np.nan, np.inf, -np.inf, 0)


class Unfit(Exception):
    """The layer that was drawn does not suit its inputs."""


def need(condition):
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Known:
    values: dict
    """By the number of the run."""
    slack: float = 0
    """How far a backend may be from the values, since it may sum in another order or round `exp` otherwise."""


class Sketch:
    def __init__(self, seed, is_open):
        self.seed, self.is_open = seed, is_open
        self.random_state, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.graph, self.known, self.symbols = Graph(), {}, []
        self.tensors = []
        """Those that a new layer may read."""
        self.sizes = [[] for _ in range(RUNS if is_open else 1)]
        """For each run, the values of the symbols."""
        self.runs = list(range(len(self.sizes)))
        """Those whose sizes every layer takes. The first is always among them."""
        self.refused = []
        """Those whose sizes a layer refuses. Their inputs are known too."""
        self.hints = []
        """The sizes that the model declares for the symbols, which choose its kernels."""
        self.judge = FirstRun(self.sizes[0])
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
        sizes = (
            f"{x} = {[run[x.number] for run in self.sizes]}, hint {self.hints[x.number]}"
            for x in self.symbols
        )
        traits = f"outputs {outputs}", f"rounding {self.rounding}", f"special values {self.special}", *sizes
        return "\n".join([*lines, "; ".join(traits)])

    def pick(self, *choices):
        return self.random_state.choice(choices)

    def between(self, low, high):
        return self.random_state.randint(low, high)

    def up_to(self, size):
        return self.pick(0, 1, 2, size // 2, size - 1, size) if is_open(size) else self.between(0, size)

    def flag(self):
        return self.pick(False, True)

    def rarely(self, once_in):
        return self.pick(*[False] * (once_in - 1), True)

    def axis(self, x):
        need(x.rank)
        return self.pick(-1, *range(x.rank))

    def order(self, rank):
        return tuple(self.random_state.sample(range(rank), rank))

    def shape(self):
        rank = self.pick(4, 4, 4, 4, 3, 3, 2, 2, 1, 5, 2 * self.is_open)
        sides = (self.pick(*SIDES[: 5 if rank == 5 else None]) for _ in range(rank - 2))
        shape = [self.pick(1, 1, 2, 3), *sides, self.pick(*CHANNELS)][-rank:] if rank else []
        if shape and self.rarely(25):
            shape[self.between(0, rank - 1)] = 0
        if self.is_open:
            # Channels are open less often than the other axes, since few products take that.
            axes = sorted(
                {self.pick(*4 * list(range(rank - 1)), rank - 1) for _ in range(self.pick(1, 2, 3))}
            )
            fixed = [size for axis, size in enumerate(shape) if axis not in axes]
            for axis in self.random_state.sample(axes, len(axes)):
                fixed.append(self.symbol(shape[axis], fixed))
                shape[axis] = fixed[-1]
        return tuple(shape)

    def symbol(self, first, others):
        """A new open size, for an input whose other axes have those sizes."""
        self.symbols.append(Symbol(number := len(self.symbols), f"s{self.seed}_{number}", first))
        self.hints.append(self.pick(first, first, 56, 200, 1000))
        for run, sizes in enumerate(self.sizes):
            most = max(MOST_DRAWN // max(at_sizes(math.prod(others), sizes), 1), 3)
            sizes.append(self.pick(*(size for size in SIZES if size <= most)) if run else first)
        return self.symbols[-1].size

    def size(self, *choices, others):
        """One of the choices, or sometimes a new open size."""
        size = self.pick(*choices)
        return self.symbol(at_sizes(size, self.sizes[0]), others) if self.is_open and self.rarely(3) else size

    def most(self, size):
        """Its greatest value in any run."""
        return max(at_sizes(size, self.sizes[run]) for run in self.runs)

    def varying(self, shape, make, quantization=None, constant=False):
        """A new input, or a constant if its shape allows. `make(shape, sizes)` gives its values for a run."""
        shapes = [[max(size, 0) for size in at_sizes(tuple(shape), sizes)] for sizes in self.sizes]
        need(max(map(math.prod, shapes)) <= 8 * MOST_ELEMENTS)
        values = [np.asarray(make(*run)) for run in zip(shapes, self.sizes, strict=True)]
        if constant and not is_open(*shape):
            x, values = self.graph.constant(values[0], quantization), values[:1] * len(values)
        else:
            x = self.graph.input(f"x{self.seed}_{len(self.known)}", shape, values[0].dtype, quantization)
        self.known[x] = Known(dict(enumerate(values)))
        return x

    def given(self, stored, quantization=None, constant=False):
        """As `varying`, with the same values in every run."""
        return self.varying(np.shape(stored), lambda *_: stored, quantization, constant)

    def random(self, shape, type, constant=False, low=-3, high=4):
        dtype, quantization = np.dtype(type.removeprefix("plain ")), None
        if type in QUANTIZED:
            quantization = fitted(np.array([low, high]) * self.rng.uniform(0.7, 1.1), type)

        def make(shape, _):
            real, whole = np.asarray(self.rng.uniform(low, high, shape)), dtype.kind in "iu"
            if quantization:
                return quantization.quantize(real, type)
            if dtype.kind == "b":
                return real > 0.5
            stored = np.asarray(np.rint(real * 3).astype(np.int64) if whole else real).astype(dtype)
            if self.special and stored.size and (whole or not constant):
                special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0] if whole else SPECIAL, dtype)
                stored.flat[self.rng.integers(stored.size, size=3)] = self.rng.choice(special, 3)
            return stored

        return self.varying(shape, make, quantization, constant)

    def like(self, x, shape):
        """Another operand of that kind and shape: often an earlier tensor, which makes a branch."""
        earlier = [y for y in self.tensors if (y.shape, y.dtype) == (tuple(shape), x.dtype)]
        if earlier and not self.rarely(4):
            return self.pick(*earlier)
        return self.random(shape, x.dtype.name if x.info.quantization else f"plain {x.dtype}", self.flag())

    def indices(self, shape, size):
        """Into an axis of that size, or with a tuple, into several."""
        wraps, dtype = self.flag(), self.pick("int32", "int64")
        constant = self.flag() and not is_open(*shape)

        def make(shape, sizes):
            runs = [self.sizes[run] for run in self.runs] if constant else [sizes]
            extents = np.maximum(np.min([at_sizes(size, run) for run in runs], axis=0), 1)
            return np.asarray(self.rng.integers(-extents * wraps, extents, shape), dtype)

        return self.varying(shape, make, constant=constant)

    def parameters(self, x, shape, axis=0):
        """Weights, and perhaps a bias, in the types that a converter gives them for that input."""
        need(is_real(x.info) and not is_open(*shape))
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
            natural = self._node(layer, inputs, 0).outputs
            stored = self._refitted(layer, inputs) if refit and natural[0].info.quantization else ()
            first = self._node(layer, inputs, 0, stored)
        except (ulna.ModelError, ulna.InputError):
            raise Unfit from None
        need(not slack or all(y.dtype.kind == "f" for y in natural))
        results, refused = self._results(layer, inputs, stored)
        need(0 in results and len(results) > len(self.sizes) // 2)
        self.runs, self.refused, name = list(results), self.refused + refused, f"n{len(self.graph.nodes)}"
        try:
            outputs, is_last = self.graph.add_many(layer, *inputs, name=name, stored=stored), False
        except Exception:
            # It takes only fixed sizes, so nothing can follow it. The trial will report the reason.
            outputs, is_last = first.outputs, True
            self.graph.nodes.append(Node(layer, inputs, outputs, name))
        for position, y in enumerate(outputs):
            values, own = {run: np.asarray(x[position]) for run, x in results.items()}, slack * (gain or 0)
            if y.dtype.kind == "f" and (rounds or slack):
                narrow = any(x.dtype != "float64" for x in (y, *inputs) if is_real(x.info))
                own += (1e-5 if narrow else 1e-13) * max(
                    largest(*values.values()), self.largest(inputs[0]), 1
                )
                if y.dtype == "float16":  # One that is a little off may round to the next.
                    own += 1e-3 * largest(*values.values())
            self.known[y] = Known(values, own)
        need(not is_last)
        self.tensors += outputs
        return outputs[0]

    def _node(self, layer, inputs, run, stored=()):
        """The layer as it is in one run."""
        trial, infos = (
            Graph(),
            (TensorInfo(self.known[x].values[run].shape, x.dtype, x.info.quantization) for x in inputs),
        )
        trial.add_many(at_sizes(layer, self.sizes[run]), *map(Value, infos), stored=stored)
        return trial.nodes[0]

    def _results(self, layer, inputs, stored):
        """The outputs of each run that has any, and the runs whose sizes the layer refuses."""
        results, refused = {}, []
        for run in self.runs:
            try:
                node = self._node(layer, inputs, run, stored)
                need(all(y.info.size <= MOST_ELEMENTS for y in node.outputs))
                results[run] = node.evaluate([self.known[x].values[run] for x in inputs], self.rounding)
            except ulna.ModelError:
                refused.append(run)
            except ulna.InputError:
                pass  # An index is out of range, which a backend need not notice if nothing reads the result.
        return results, refused

    def reals(self, x):
        """Its real values in all the runs."""
        return np.concatenate([np.ravel(x.info.dequantize(self.known[x].values[run])) for run in self.runs])

    def largest(self, x):
        return largest(self.reals(x))

    def _refitted(self, layer, inputs):
        """A scale for the real results of one run: one that covers them, or one so fine that they saturate."""
        run = self.pick(*self.runs)
        reals = [np.asarray(x.info.dequantize(self.known[x].values[run])) for x in inputs]
        layer = at_sizes(layer, self.sizes[run])
        trial = Graph()
        trial.add_many(layer, *(Value(TensorInfo(real.shape, real.dtype)) for real in reals))
        real = trial.nodes[0].evaluate(reals)[0]
        type = (
            inputs[0].dtype.name
            if inputs[0].info.quantization and not self.rarely(8)
            else self.pick(*QUANTIZED)
        )
        return [(type, fitted(np.clip(real, -1e4, 1e4) * self.pick(1, 1, 0.4), type))]


def largest(*arrays):
    values = np.concatenate([x.ravel() for x in arrays])
    return float(np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=0))
