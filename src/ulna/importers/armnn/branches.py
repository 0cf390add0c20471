"""Switch and Merge, as in TensorFlow. Both branches run, and the Merge selects one's result."""

from collections.abc import Sequence
from dataclasses import replace

from ulna.core import require
from ulna.core.sizes import agree
from ulna.graph import Value
from ulna.importers.armnn.operation import Operation, Translator
from ulna.importers.armnn.records import Record, Slot
from ulna.layers import Binary, Select

_Conditions = frozenset[tuple[Slot | None, bool]]
"""The predicates that a tensor exists under, and the value that each must have."""


def with_predicates(records: Sequence[Record], order: Sequence[int]) -> list[Record]:
    """A Merge of a Switch's two sides gets the inputs: the false side, the true side, the predicate."""
    records, conditions = list(records), dict[Slot | None, _Conditions]()
    for position in order:
        record = records[position]
        given = [conditions[slot] for slot in record.inputs]
        shared: _Conditions = frozenset().union(*given)
        if record.kind == "Merge" and len(given) == 2:
            shared = given[0] & given[1]
            if deciding := sorted((slot, side) for slot, side in given[0] if (slot, not side) in given[1]):
                predicate, first_is_true = deciding[0]
                sides = record.inputs[::-1] if first_is_true else record.inputs
                records[position] = replace(record, inputs=[*sides, predicate])
        for number in range(len(record.outputs)):
            own = {(slot, bool(number)) for slot in record.inputs[1:] if record.kind == "Switch"}
            conditions[Slot(position, number)] = shared | own
    return records


def _switch(op: Operation) -> Sequence[Value]:
    require(agree(op[1].info.size, 1), f"its predicate is {op[1].info}; it needs to be one value")
    return op[0], op[0]


def _merge(op: Operation) -> Value:
    if len(op.inputs) < 3:
        return op[0]
    predicate = op.reshape(op[2])
    holds = op.add(Binary("not_equal"), predicate, Value(predicate.info, predicate.info.quantize(0)))
    return op.scope.graph.add(Select(), holds, op[1], op[0], quantization=op.quantization(op[0]))


LAYERS: dict[str, Translator] = {"Merge": _merge, "Switch": _switch}
