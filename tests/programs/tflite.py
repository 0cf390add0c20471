"""Writes a program as TensorFlow's converter would: with int32 sizes, and subgraphs that are given all they read."""

from typing import NamedTuple

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType
from onnx import TensorProto, helper, numpy_helper

from tests.importers.tflite.builder import Model, Tensor, fixed, out

LARGEST = 2**31 - 1
TYPES = {TensorProto.FLOAT: "float32", TensorProto.INT64: "int32", TensorProto.BOOL: "bool"}
SAME = {"Add": "ADD", "Sub": "SUB", "Mul": "MUL", "Max": "MAXIMUM", "Min": "MINIMUM", "Abs": "ABS"}
TESTS = {"Less": "LESS", "Greater": "GREATER", "Equal": "EQUAL", "And": "LOGICAL_AND"}


class Held(NamedTuple):
    index: int
    type: str
    rank: int


def narrowed(x):
    return np.asarray(np.clip(x, -LARGEST, LARGEST), np.int32) if x.dtype == np.int64 else x


def translated(program):
    """A sequence is held as the table that it will be joined into."""
    constants = {x.name: narrowed(numpy_helper.to_array(x)) for x in program.graph.initializer}
    main = Writer(Model().main, constants, program.graph.input[0].type.tensor_type.shape.dim[1].dim_value)
    for x in program.graph.input:
        declared = x.type.tensor_type
        sizes = [size.dim_value or -1 for size in declared.shape.dim]
        main.names[x.name] = main.input(TYPES[declared.elem_type], sizes)
        main.subgraph.table.tensors[-1].name = x.name
    main.gives(main.add("RESHAPE", y, main.Shape(y)) for y in main.walk(program.graph))  # Each is its own.
    return bytes(main.subgraph.model)


def names_read(graph):
    inner = (name for x in graph.node for own in x.attribute for name in names_read(own.g))
    return [*(name for x in graph.node for name in x.input), *inner]


class Writer:
    """For one subgraph. Each operator that has no twin in TFLite has a method of its name."""

    def __init__(self, subgraph, constants, columns):
        self.subgraph, self.constants, self.columns, self.names = subgraph, constants, columns, {}

    def inner(self, operands, names):
        """A new subgraph, and its inputs. The last of those have the names."""
        writer = Writer(self.subgraph.model.subgraph(), self.constants, self.columns)
        inputs = [writer.input(x.type, [-1] * x.rank) for x in operands]
        writer.names = dict(zip(reversed(names), reversed(inputs), strict=False))
        return writer, inputs

    def captured(self, *graphs):
        return list(dict.fromkeys(name for x in graphs for name in names_read(x) if name in self.names))

    def input(self, type, sizes):
        tensor = Tensor(tuple(map(abs, sizes)), type, quantization=(), stored={"shapeSignature": sizes})
        return Held(self.subgraph.tensor(tensor), type, len(sizes))

    def constant(self, values, type="int32"):
        return Held(self.subgraph.tensor(fixed(values, type)), type, np.ndim(values))

    def read(self, name):
        if name in self.constants:
            return self.constant(self.constants[name], self.constants[name].dtype.name)
        return self.names.get(name)

    def gives(self, results):
        return self.subgraph.gives(*(x.index for x in results))

    def add_many(self, kind, inputs, outputs, options=None, **fields):
        """Each output is given as its type and its rank."""
        indices = [self.subgraph.tensor(out(type)) for type, _ in outputs]
        self.subgraph.add(kind, [x.index for x in inputs], indices, options, **fields)
        return [Held(index, *own) for index, own in zip(indices, outputs, strict=True)]

    def add(self, kind, *inputs, type=None, rank=None, **fields):
        output = type or inputs[0].type, max(x.rank for x in inputs) if rank is None else rank
        return self.add_many(kind, inputs, [output], **fields)[0]

    def walk(self, graph):
        for node in graph.node:
            inputs, kind = list(map(self.read, node.input)), node.op_type
            if kind in SAME or kind in TESTS:
                results = self.add((SAME | TESTS)[kind], *inputs, type="bool" if kind in TESTS else None)
            else:
                attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
                results = getattr(self, kind)(*inputs, **attributes)
            self.names.update(
                zip(node.output, [results] if isinstance(results, Held) else results, strict=True)
            )
        return [self.names[x.name] for x in graph.output]

    def Identity(self, x, axis=0):
        return x

    SequenceConstruct = ConcatFromSequence = Identity

    def Concat(self, *parts, axis=0):
        return self.add("CONCATENATION", *parts, options="Concatenation")

    SequenceInsert = Concat

    def Mod(self, x, y, fmod):
        return self.add("MUL", self.add("SIGN", x), self.add("FLOOR_MOD", self.add("ABS", x), y))

    def ReduceSum(self, x, axes=None, keepdims=1):
        rank = x.rank if keepdims else x.rank - 1 if axes else 0
        axes = axes or self.constant(list(range(x.rank)))
        return self.add("SUM", x, axes, rank=rank, options="Reducer", keepDims=keepdims)

    def MatMul(self, x, y):
        return self.add("BATCH_MATMUL", x, y, options="BatchMatMul")

    def Transpose(self, x):
        return self.add("TRANSPOSE", x, self.constant([1, 0]))

    def Shape(self, x):
        return self.add("SHAPE", x, type="int32", rank=1, options="Shape", outType=TensorType.INT32)

    def Gather(self, x, indices):
        return self.add("GATHER", x, indices, rank=x.rank + indices.rank - 1, options="Gather")

    def Cast(self, x, to):
        return self.add("CAST", x, type=TYPES[to])

    def Range(self, *bounds):
        return self.add("RANGE", *bounds, rank=1)

    def Unsqueeze(self, x, axes):
        return self.add("EXPAND_DIMS", x, axes, rank=x.rank + 1)

    def Squeeze(self, x, first_axis):
        return self.add("SQUEEZE", x, rank=x.rank - 1, options="Squeeze", squeezeDims=[0])

    def Slice(self, x, start, stop, first_axis, step):
        pairs = (start, 0), (stop, self.columns), (step, 1)
        bounds = (self.Concat(rows, self.constant([columns])) for rows, columns in pairs)
        return self.add("STRIDED_SLICE", x, *bounds, options="StridedSlice")

    def NonZero(self, x):
        return self.Transpose(self.add("WHERE", x, type="int64", rank=2))

    def Compress(self, x, kept, axis):
        return self.add("GATHER_ND", x, self.add("WHERE", kept, type="int64", rank=2))

    def TopK(self, x, count):
        return self.add_many("TOPK_V2", [x, self.Squeeze(count, None)], [("float32", 1), ("int32", 1)])

    def If(self, condition, then_branch, else_branch):
        names, indices = self.captured(then_branch, else_branch), []
        operands = list(map(self.read, names))
        for graph in (then_branch, else_branch):
            branch = self.inner(operands, names)[0]
            indices.append(branch.gives(results := branch.walk(graph)))
        fields = dict(zip(("thenSubgraphIndex", "elseSubgraphIndex"), indices, strict=True))
        return self.add_many("IF", [condition, *operands], [x[1:] for x in results], "If", **fields)

    def Loop(self, trips, going, *carried, body):
        def trip(writer, *state):
            writer.names.update(zip((x.name for x in body.input), state, strict=False))
            return writer.walk(body)

        rows = len(body.output) - 1 - len(carried)
        return self.repeat(trips or self.constant(LARGEST), going, carried, rows, [], body, trip)

    def Scan(self, state, source, body, num_scan_inputs, scan_input_directions):
        def trip(writer, index, going, state, source):
            writer.names.update({body.input[0].name: state, body.input[1].name: writer.Gather(source, index)})
            return going, *writer.walk(body)

        if any(scan_input_directions):
            source = self.add("REVERSE_V2", source, self.constant([0]))
        trips = self.Gather(self.Shape(source), self.constant(0))
        return self.repeat(trips, self.constant(True, "bool"), [state], 1, [source], body, trip)

    def repeat(self, trips, going, carried, rows, sources, graph, trip):
        """`trip` takes the index, the condition, what is carried and the sources. It gives what a Loop's body does."""
        names, split = self.captured(graph), 2 + len(carried)
        stacks = [self.constant(np.zeros((0, self.columns)), "float32") for _ in range(rows)]
        operands = [self.constant(0), going, *carried, *stacks, trips, *sources, *map(self.read, names)]
        test, seen = self.inner(operands, [])
        has_more = test.add("LESS", seen[0], seen[split + rows], type="bool")
        body, given = self.inner(operands, names)
        results = trip(body, *given[:split], *given[split + rows + 1 :][: len(sources)])
        new = (body.Unsqueeze(row, body.constant(0)) for row in results[split - 1 :])
        following = [body.add("ADD", given[0], body.constant(1)), *results[: split - 1]]
        following += [*map(body.Concat, given[split:], new), *given[split + rows :]]
        fields = {
            "condSubgraphIndex": test.gives([test.add("LOGICAL_AND", seen[1], has_more)]),
            "bodySubgraphIndex": body.gives(following),
        }
        return self.add_many("WHILE", operands, [x[1:] for x in operands], "While", **fields)[
            2 : split + rows
        ]
