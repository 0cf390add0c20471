"""Lets a loop's body change a few rows of a tensor that it carries, without copying all the others in each trip."""

from dataclasses import replace

from ulna.backends.base import Part, Workload
from ulna.primitives import Scan, View, axes_of
from ulna.store import events


def with_updates_in_place(body: Part) -> tuple[Part, set[int]]:
    """Also gives the positions of the outputs that must now lie where the same inputs do.

    A scatter is a scan that starts by copying its input. If nothing reads that input later, it need not.
    """
    workloads, shared = list(body.workloads), set()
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
