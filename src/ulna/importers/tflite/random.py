"""Random numbers, as LiteRT draws them. Each operator's counter is a state of the model."""

import math

import numpy as np

from ulna.core import TensorInfo, ceil_divide, require
from ulna.graph import Value
from ulna.importers.builder import require_rank
from ulna.importers.flatbuffer import Table
from ulna.importers.tflite.model import Model, Variable, options_of
from ulna.importers.tflite.operation import Operation, Translator
from ulna.layers import Clip, Cumulative, Philox, Reduce, Select, Stack, Unary

SYSTEM_KEY = Variable(-1, "entropy")
"""Where a scope holds the key of the operators that have no seeds."""


def needs_entropy(model: Model) -> bool:
    return any(not any(_seeds(table)) for subgraph in model.subgraphs for table in subgraph.generators)


def _seeds(table: Table) -> list[int]:
    """LiteRT keeps only the lower 32 bits of each."""
    options = options_of(table, "Random")
    return np.array([options.seed, options.stream]).astype(np.int32).tolist()


def _words(op: Operation, blocks: int, advance: int) -> tuple[Value, ...]:
    """The four words of each of the next blocks. The counter then moves on by `advance`."""
    generator, seeds = op.subgraph.generators[op.table], _seeds(op.table)
    if any(seeds):
        key, stream = op.constant(np.int64(seeds[0])), seeds[1]
    else:
        key, stream = op.scope[SYSTEM_KEY], op.subgraph.model.variables.index(generator)
    first = op.scope[generator]
    op.scope.tensors[generator] = op.binary("add", first, advance)
    return op.add_many(Philox((blocks,)), key, np.int64(stream), first)


def _fraction(op: Operation, word: Value, bits: int = 23) -> Value:
    """A float from 0 up to 1, made from the word's lowest bits."""
    return op.binary("multiply", op.cast(op.binary("and", word, 2**bits - 1), np.float32), 2.0**-bits)


def _interleaved(op: Operation, parts: list[Value], like: TensorInfo) -> Value:
    return op.reshape(op.index(op.reshape(op.add(Stack(1), *parts), -1), np.s_[: like.size]), *like.shape)


def _draw(op: Operation) -> tuple[TensorInfo, list[Value]]:
    output = TensorInfo(op.sizes(0))
    blocks = ceil_divide(output.size, 4)
    return output, [_fraction(op, word) for word in _words(op, blocks, blocks)]


def _uniform(op: Operation) -> Value:
    output, fractions = _draw(op)
    return _interleaved(op, fractions, output)


def _normal(op: Operation) -> Value:
    """Box and Muller's transform."""
    (output, fractions), parts = _draw(op), []
    for length, turn in zip(fractions[::2], fractions[1::2], strict=True):
        logarithm = op.add(Unary("log"), op.add(Clip(1e-7), length))
        radius = op.add(Unary("sqrt"), op.binary("multiply", logarithm, -2))
        angle = op.binary("multiply", turn, 2 * math.pi)
        parts += [op.binary("multiply", op.add(Unary(each), angle), radius) for each in ("sin", "cos")]
    return _interleaved(op, parts, output)


def _multinomial(op: Operation) -> Value:
    """A sample is the number of classes whose running total a uniform draw passes."""
    logits = op[0]
    require_rank(logits, 2)
    (batch, classes), count = logits.shape, op.size(1)
    require(classes and logits.dtype == np.float32, f"the logits are {logits.info}; they need to be floats")
    draws = TensorInfo((batch, count, 1))
    words = _words(op, ceil_divide(draws.size, 2), batch * ceil_divide(count, 4) * 2048)
    fractions = [
        op.binary("add", _fraction(op, high, 20), op.binary("multiply", _fraction(op, low, 32), 2.0**-20))
        for high, low in zip(words[::2], words[1::2], strict=True)
    ]
    finite = op.binary("less", op.add(Unary("abs"), logits), math.inf)
    logits = op.reshape(op.add(Select(), finite, logits, np.float32(-math.inf)), batch, 1, classes)
    weights = op.add(Unary("exp"), op.binary("subtract", logits, op.add(Reduce("max", (2,), True), logits)))
    totals = op.add(Cumulative(), weights)
    wanted = op.binary(
        "multiply", _interleaved(op, fractions, draws), op.add(Reduce("max", (2,), True), totals)
    )
    passed = op.cast(op.binary("less_equal", totals, wanted), op.declared().dtype)
    return op.binary("minimum", op.add(Reduce("sum", (2,)), passed), classes - 1)


OPERATORS: dict[str, Translator] = {
    "MULTINOMIAL": _multinomial,
    "RANDOM_STANDARD_NORMAL": _normal,
    "RANDOM_UNIFORM": _uniform,
}
