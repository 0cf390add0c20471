"""A random ONNX model whose branches and loops lie within each other, and change the shapes of what they carry.

Its tensors are tables of small whole numbers, with any number of rows, so every engine must give the same bits.
"""

import random
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import numpy as np

from tests.importers.onnx.building import fixed, written

MOST_DEPTH, MODULUS = 3, 7
ENDLESS = 2**63 - 1
MOVES = []


class Table(NamedTuple):
    name: str
    rows: object
    """Tables with equal `rows` have as many in every run. It is 1 for a single row."""


def move(weight):
    def register(function):
        MOVES.extend([function] * weight)
        return function

    return register


class Program:
    def __init__(self, seed):
        self.random_state, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.columns, self.depth = self.pick(1, 3, 4, 17), 0
        self.type = f"float[?,{self.columns}]"
        self.lines, self.constants, self._numbers = [], {}, count()
        self.tables = [Table("x", "n"), Table("y", "n"), Table("z", "m")]
        """Those that the next line can read."""
        self.counts = ["k"]
        """Whole numbers that it can read, of which none is negative or large."""
        self.heights = {name: self.pick(None, None, None, 1, 3) for name in "nm"}
        """None stands for an open axis."""
        self.grow(self.between(2, 5))
        results = [self.line("Identity", x.name) for x in {self.tables[-1]: 0, self.table(): 0}]
        shapes = (f"float[{self.heights[x.rows] or x.rows},{self.columns}] {x.name}" for x in self.tables[:3])
        inputs = ", ".join([*shapes, "int64 k", "bool flag"])
        self.text = f"program ({inputs}) => ({', '.join(results)}) {self.block()}"
        self.model = written(self.text, **self.constants).model

    def __str__(self):
        small = (f"{name} = {x.array.tolist()}" for name, x in self.constants.items() if x.array.ndim < 2)
        return f"{self.text}\n{', '.join(small)}"

    def feed(self):
        n, m = (own or self.pick(0, 1, 1, 2, 3, 4, 5, 9, 17) for own in self.heights.values())
        tables = {"x": self.whole(n), "y": self.whole(n), "z": self.whole(m)}
        return tables | {"k": np.array(self.between(0, 6)), "flag": np.array(self.flag())}

    def pick(self, *choices):
        return self.random_state.choice(choices)

    def between(self, low, high):
        return self.random_state.randint(low, high)

    def flag(self):
        return self.pick(False, True)

    def whole(self, rows):
        return self.rng.integers(-3, 4, (rows, self.columns)).astype(np.float32)

    def name(self):
        return f"v{next(self._numbers)}"

    def constant(self, values, dtype=np.int64):
        self.constants[name := self.name()] = fixed(values, dtype)
        return name

    def lines_of(self, outputs, operator, *inputs):
        names = [self.name() for _ in range(outputs)]
        kind, bracket, attributes = operator.partition("<")
        indent = "    " * (self.depth + 1)
        self.lines.append(f"{indent}{', '.join(names)} = {kind}({', '.join(inputs)}) {bracket}{attributes}")
        return names

    def line(self, operator, *inputs):
        return self.lines_of(1, operator, *inputs)[0]

    def reduced(self, name):
        """Keeps the numbers small."""
        return self.line("Mod<fmod = 1>", name, self.constant(MODULUS, np.float32))

    def add(self, name, rows=None):
        self.tables.append(Table(name, rows or name))
        return self.tables[-1]

    def table(self):
        """Recent ones are likelier."""
        return self.pick(*self.tables, *3 * self.tables[-2:], *3 * self.tables[-1:])

    def grow(self, moves):
        for _ in range(moves):
            self.pick(*MOVES)(self, self.table())

    @contextmanager
    def within(self, tables=(), counts=()):
        """The lines of a subgraph, which is given those."""
        outer = self.lines, self.tables, self.counts
        self.lines, self.tables, self.counts = [], [*self.tables, *tables], [*self.counts, *counts, *counts]
        self.depth += 1
        yield
        self.lines, self.tables, self.counts = outer
        self.depth -= 1

    def block(self):
        return "\n".join(["{", *self.lines, "    " * self.depth + "}"])

    def graph(self, inputs, outputs):
        """Ends a subgraph. Each input and output is a type and a name."""
        outputs = [(type, self.line("Identity", name)) for type, name in outputs]
        inputs, outputs = (", ".join(map(" ".join, side)) for side in (inputs, outputs))
        return f"{self.name()} ({inputs}) => ({outputs}) {self.block()}"
