"""Lets a loop's trip, or a network's run, change or add a few rows of a tensor that it carries, and copy no others."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ulna.backends.parts import Part, Workload
from ulna.core import TensorInfo
from ulna.graph import Graph, Value
from ulna.primitives import Buffer, Compute, Scan, ScatterRows, View, axes_of, load
from ulna.store import events


def with_updates_in_place(body: Part) -> tuple[Part, set[int]]:
    """Also gives the positions of the outputs that must now lie where the same inputs do.

    A scatter is a scan that starts by copying its input. If nothing reads that input later, it need not.
    """
    body, shared = with_growth_in_place(body, {(at, at) for at in range(len(body.graph.outputs))})
    workloads = list(body.workloads)
    last_reads = {view.buffer: at for at, x in enumerate(workloads) for view in x.inputs}
    for at, workload in enumerate(workloads):
        if not (copy := _first_copy(workload)):
            continue
        source, target = (view.buffer for view in copy)
        is_carried = (source.kind, target.kind, source.place) == ("input", "output", target.place)
        is_whole = all(x.is_dense and x.offset == 0 for x in copy) and (
            workload.node.output.info.nbytes == source.nbytes == target.nbytes
        )
        if is_carried and is_whole and last_reads[source] == at:
            node = replace(workload.node, layer=replace(workload.node.layer, start=()))  # type: ignore[type-var]
            with events.span("construct", node):
                workloads[at] = replace(workload, node=node)
            shared.add(source.place)
    return replace(body, workloads=tuple(workloads)), shared


def _first_copy(workload: Workload) -> tuple[View, View] | None:
    """The input that a scan starts by copying, and has no other use for; and its one output."""
    match workload.node.layer, workload.outputs:
        case Scan(rows=1, start=[sweep], body=body, until=None), [output] if len(sweep.values) == 1:
            (target,), (value,) = sweep.targets, sweep.values
            everywhere = tuple(axes_of(output.shape))
            if value.op != "tensor" or not (target.args == value.args == everywhere and sweep.when.known):
                return None
            source = workload.inputs[value.data]
            parts = (
                part
                for own in body
                for x in (*own.targets, *own.values, own.when)
                for part in x.find("tensor")
            )
            views = [(*workload.inputs, output)[part.data] for part in parts]
            if source.shape == output.shape and all(view.buffer is not source.buffer for view in views):
                return source, output
    return None


def with_growth_in_place(part: Part, pairs: Collection[tuple[int, int]]) -> tuple[Part, set[int]]:
    """For pairs of an input's position and an output's, it drops any copy of the one to the start of the other.

    Also gives the positions of those outputs, whose memory must now start with the input's values.
    """
    reads = Counter(view.buffer for x in part.workloads for view in x.inputs)
    scattered = {x.outputs[0].buffer for x in part.workloads if isinstance(x.node.layer, ScatterRows)}

    def is_needless(workload: Workload) -> bool:
        node = workload.node
        if len(node.inputs) != 1 or node.layer != Compute(
            load(node.inputs[0], axes_of(node.inputs[0].shape))
        ):
            return False
        (source,), (target,) = workload.inputs, workload.outputs
        return (
            (source.buffer.kind, target.buffer.kind) == ("input", "output")
            and (source.buffer.place, target.buffer.place) in pairs
            and replace(source, buffer=target.buffer) == target
            and node.output.info.nbytes == source.buffer.nbytes
            and (target.buffer not in scattered or reads[source.buffer] == 1)
        )

    dropped = {at: x.outputs[0].buffer.place for at, x in enumerate(part.workloads) if is_needless(x)}
    kept = tuple(x for at, x in enumerate(part.workloads) if at not in dropped)
    return replace(part, workloads=kept, copies_saved=part.copies_saved + len(dropped)), set(dropped.values())


def with_journal(part: Part, old: Mapping[int, Value], position: int) -> tuple[Part, Value | None]:
    """Has each scatter into those outputs save the rows that it writes over, of their `old` values.

    If there is any, the journal is a new output at that position. It is left to the caller to add it to the graph.
    """
    buffer, workloads, words = Buffer("output", 0, position), list(part.workloads), 0
    for at, workload in enumerate(workloads):
        if not isinstance((node := workload.node).layer, ScatterRows):
            continue
        target = workload.outputs[0]
        if target.buffer.kind != "output" or (before := old.get(target.buffer.place)) is None:
            continue
        size = math.prod(node.inputs[2].shape[:-1]) * ScatterRows.entry_words(node.inputs[2])
        number = Graph().constant(np.array([target.buffer.place + 1], np.int64))
        node = replace(
            node,
            layer=ScatterRows(target.offset, before.info.size),
            inputs=(*node.inputs, number),
            outputs=(node.output, Value(TensorInfo((size,), np.int64))),
        )
        source = View.dense(Buffer("constant", number.info.nbytes, constant=number.constant), number.shape)
        entries = View(buffer, (size,), (1,), words)
        with events.span("construct", node):
            workloads[at] = Workload(node, workload.recipe, (*workload.inputs, source), (target, entries))
        words += size
    if words == 0:
        return part, None
    for later in {view.buffer for x in part.workloads for view in x.outputs}:
        if later.kind == "output" and later.place >= position:
            later.place += 1
    journal = Value(TensorInfo((words,), np.int64))
    buffer.nbytes = journal.info.nbytes
    return replace(part, workloads=tuple(workloads)), journal
