"""Turns a subgraph's operators into steps of the importers' walk."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from ulna.core import UnsupportedError, limits, require
from ulna.graph import Value
from ulna.importers.flatbuffer import Table
from ulna.importers.tflite.model import CALLS, RANDOM
from ulna.importers.tflite.operation import Operation, Steps, SubgraphInstance
from ulna.importers.tflite.slicing import with_item
from ulna.importers.walk import Operator, Scope

# These do the same to a complex tensor's two parts, or nearly, and are translated once for each.
_PARTWISE = """
    ADD BROADCAST_TO CAST CONCATENATION EXPAND_DIMS GATHER GATHER_ND MUL PACK PAD RESHAPE REVERSE_V2 RFFT2D
    SELECT SELECT_V2 SLICE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE SUB TILE TRANSPOSE UNPACK ZEROS_LIKE
"""
_TAKE_COMPLEX = {*_PARTWISE.split(), "COMPLEX_ABS", "IMAG", "RANK", "REAL", "SHAPE"}
_REACH_VARIABLES = {"ASSIGN_VARIABLE", "READ_VARIABLE", *CALLS, *RANDOM}


def operators(frame: SubgraphInstance) -> list[Operator]:
    unused = frame.subgraph.dequantized_weights.keys()
    tables = (table for table in frame.subgraph.operators if unused.isdisjoint(table.outputs.tolist()))
    steps = {table: _operator(frame, table) for table in tables}
    for table, slices in frame.subgraph.list_updates.items():
        parts = [*map(steps.pop, slices), steps[table]]
        steps[table] = replace(
            steps[table],
            reads=[*frame.reads([int(table.inputs[1])]), *parts[0].reads, *parts[1].reads],
            translate=partial(_update_list, frame, (*slices, table), parts),
            refusal=max(part.refusal for part in parts),
        )
    return list(steps.values())


def enter(op: Operation, index: int, scope: Scope, operands: Sequence[Value]) -> SubgraphInstance:
    """A new frame for a subgraph, with the operands as its inputs in that scope."""
    callee = op.subgraph.model.subgraph(index)
    frame = replace(op.frame, subgraph=callee, depth=op.frame.depth + 1)
    limits.check("nesting", frame.depth, "the nesting of subgraphs")
    require(
        len(operands) == len(callee.inputs),
        f"subgraph {index} takes {len(callee.inputs)} input(s), but is given {len(operands)}",
    )
    for tensor, x in zip(callee.inputs, operands, strict=True):
        scope.tensors[frame.keys(tensor)[0]] = replace(op, scope=scope).relabel(x, callee.info(tensor))
    return frame


def _operator(frame: SubgraphInstance, table: Table) -> Operator:
    subgraph = frame.subgraph
    kind, reads = subgraph.model.kind(table), frame.reads(subgraph.operands(table))
    reads += subgraph.model.variables if kind in _REACH_VARIABLES else []
    translate = partial(_translate, kind, frame, table)
    has_state = any(
        index in subgraph.variables for index in (*table.inputs.tolist(), *table.outputs.tolist())
    )
    is_pure = kind not in _REACH_VARIABLES and not has_state
    return Operator(subgraph.name(table), kind, reads, translate, _refusal(kind, frame, table), is_pure)


def _update_list(
    frame: SubgraphInstance, tables: Sequence[Table], parts: Sequence[Operator], scope: Scope
) -> Sequence[Operator]:
    head, tail, join = (Operation(scope, frame, table) for table in tables)
    if (updated := with_item(head, tail, join)) is None:
        return parts
    join.give([updated])
    return ()


def _refusal(kind: str, frame: SubgraphInstance, table: Table) -> str:
    if kind not in frame.translators:
        flex = "; it is TensorFlow's, so convert the model with builtin operators alone"
        return "Ulna does not have this operator" + (flex if kind.startswith("Flex") else "")
    try:
        indices = [
            index for index in (*frame.subgraph.operands(table), *table.outputs.tolist()) if index != -1
        ]
        kinds = {frame.subgraph.info(index).dtype.kind for index in indices}
    except UnsupportedError as error:
        return str(error)
    if "c" in kinds and kind not in _TAKE_COMPLEX:
        return "Ulna does not have this operator for complex numbers"
    for options in filter(None, (table.options, table.more_options)):
        if unknown := options.undeclared():
            return f"its options ({options.kind}) set the field(s) {unknown}, which Ulna does not know"
    return ""


def _translate(kind: str, frame: SubgraphInstance, table: Table, scope: Scope) -> Sequence[Operator]:
    if frame.depth:
        counter = frame.subgraph.model.inlined.setdefault(frame.outermost or scope.graph, count(1))
        limits.check("unrolling", next(counter), "the number of operators that subgraphs and loops add")
    for imaginary in range(max((len(frame.keys(index)) for index in table.outputs.tolist()), default=1)):
        op = Operation(scope, frame, table, bool(imaginary))
        results = frame.translators[kind](op)
        if isinstance(results, Steps):
            return results.operators
        op.give([results] if isinstance(results, Value) else results)
    return ()
