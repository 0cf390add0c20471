"""If, Loop and Scan. A branch is inlined where it can be, so that its shape arithmetic folds with the rest."""

from contextlib import suppress
from functools import partial

from ulna import layers
from ulna.core import require
from ulna.core.sizes import agree
from ulna.graph import Graph
from ulna.importers.onnx.call import Call, Continue, Item, Result, Table, support
from ulna.importers.onnx.loops import Join, Loop
from ulna.importers.onnx.model import Body, Ints
from ulna.importers.onnx.subgraphs import NOT_STATIC, finished, stand_ins, tensors_of
from ulna.importers.onnx.tensor import Tensor, integer

_LARGE = 100
"""Of a branch, in nodes."""


def branch(call: Call, condition: Tensor, *, then_branch: Body, else_branch: Body) -> Result:
    if not (condition.is_constant or _is_mode(call, condition, then_branch, else_branch)):
        with suppress(*NOT_STATIC):
            captured, graphs = tensors_of(call.captured()), []
            for body in (then_branch, else_branch):
                graph = Graph()
                graphs.append(finished(graph, call.subgraph(graph, body, (), stand_ins(graph, captured))))
            return condition.apply_many(layers.If(*graphs), *captured)
    return Continue(then_branch if integer(condition) else else_branch)


def _is_mode(call: Call, condition: Tensor, *branches: Body) -> bool:
    """Whether an input chooses between large branches over open sizes, as in a merged decoder.

    Their shapes seldom agree, and a pause costs little beside them, so it is not worth importing both to find out.
    """
    inputs = call.graph.inputs.values()
    return (
        call.scope.stage is not None
        and condition.value in inputs
        and any(x.info.is_open for x in inputs)
        and max(len(body.steps) for body in branches) > _LARGE
    )


def _join_of(call: Call, body: Body, position: int) -> Join | None:
    """How a carried sequence ends up joined, if the trips only append to it and nothing else is done with it."""
    given, following, readers = body.inputs[2 + position], body.outputs[1 + position], call.readers(position)
    appends = body.readers[given] == body.readers[following] == 1 and any(
        (x.kind, x.inputs[:1], x.outputs) == ("SequenceInsert", (given,), (following,))
        and not any(x.inputs[2:])
        for x in body.steps
    )
    if not (appends and readers) or any(x.kind != "ConcatFromSequence" for x in readers):
        return None
    axis, new_axis = ([x.attributes.get(name, 0) for x in readers] for name in ("axis", "new_axis"))
    is_one = all(isinstance(x, int) and x == own[0] for own in (axis, new_axis) for x in own)
    return Join(axis[0], bool(new_axis[0])) if is_one else None


def loop(
    call: Call, trips: Tensor | None = None, going: Tensor | None = None, *carried: Item, body: Body
) -> Result:
    require(len(body.inputs) == 2 + len(carried) <= len(body.outputs) + 1, "its body does not fit its inputs")
    layouts = ((0, 0),) * (len(body.outputs) - 1 - len(carried))
    trips = call.constant(2**63 - 1) if trips is None else trips.reshape()
    going = call.constant(True) if going is None else going.reshape()
    state = (trips, going, *carried, *([] for _ in layouts))
    joins = (_join_of(call, body, at) if isinstance(x, list) else None for at, x in enumerate(carried))
    return Continue(kept=state, then=partial(Loop(body, tuple(joins), 0, layouts).step, 0))


def scan(
    call: Call,
    *inputs: Tensor | None,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> Result:
    support(call.opset >= 9, "it has the batch axis of opset 8; convert the model to a later opset")
    given = [x for x in inputs if x is not None]
    require(0 < num_scan_inputs <= len(given) == len(body.inputs), "its body does not fit its inputs")
    carried, plain = given[:-num_scan_inputs], (0,) * num_scan_inputs
    rows = zip(
        given[-num_scan_inputs:], scan_input_axes or plain, scan_input_directions or plain, strict=True
    )
    sources = [x.move_axis(axis, 0)[:: -1 if reverse else 1] for x, axis, reverse in rows]
    require(agree(*(x.shape[0] for x in sources)), "the inputs that it scans differ in length")
    plain = (0,) * (len(body.outputs) - len(carried))
    layouts = tuple(zip(scan_output_axes or plain, scan_output_directions or plain, strict=True))
    state: list[Item] = [call.constant(sources[0].shape[0]), call.constant(True), *carried, *sources]
    state += [[] for _ in layouts]
    return Continue(
        kept=state, then=partial(Loop(body, (None,) * len(carried), len(sources), layouts).step, 0)
    )


OPERATORS: Table = {"If": branch, "Loop": loop, "Scan": scan}
