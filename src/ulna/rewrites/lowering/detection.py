"""Non-maximum suppression as a `Scan` that takes one box at each step, and the layers built round it."""

import math
from collections.abc import Callable

import numpy as np

from ulna.core import Refusal, TensorInfo
from ulna.core.sizes import minimum
from ulna.graph import Node, Value
from ulna.layers import (
    Broadcast,
    DetectionPostProcess,
    NonMaxSuppression,
    Pad,
    Reduce,
    Slice,
    TopK,
    Transpose,
)
from ulna.layers.detection import Suppression
from ulna.loops import F32, I32, mathematics
from ulna.primitives import Expression, load, reduction
from ulna.rewrites.lowering.indexing import compacted
from ulna.rewrites.lowering.ordering import Tournament, ordinal
from ulna.rewrites.lowering.scans import ScanBuilder
from ulna.rewrites.lowering.storage import look_up, real, stored
from ulna.rewrites.lowering.tables import lowerings
from ulna.rewrites.rewriter import Rewriter

Box = list[Expression]
"""Top, left, bottom and right."""


def _overlap(one: Box, other: Box) -> Expression:
    # Plain comparisons will do, since a box with NaN has no area.
    inner = [
        (x > y if side < 2 else x < y).select(x, y)
        for side, (x, y) in enumerate(zip(one, other, strict=True))
    ]
    shared = (inner[2] - inner[0]).maximum(0) * (inner[3] - inner[1]).maximum(0)
    own, theirs = ((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other))
    return ((own > 0) & (theirs > 0)).select(shared / (own + theirs - shared), 0)


def _score(entry: Expression) -> Expression:
    """Undoes `ordinal`."""
    signed = (entry >> 32).cast(I32)
    return (signed < 0).select(-signed | -(2**31), signed).reinterpret(F32)


def _refuse_float64(node: Node) -> None:
    """Refuses float64, for which no format defines these layers."""
    if any(x.dtype == np.float64 for x in node.inputs):
        raise Refusal(
            "type", "the kernel that suppresses boxes ranks them by 32 bits, so it takes no float64"
        )


@lowerings.on(Suppression)
def _suppression(r: Rewriter, layer: Suppression, node: Node) -> list[Value]:
    _refuse_float64(node)
    boxes, scores = node.inputs[:2]
    most_overlap, least_score = (real(x, []) for x in node.inputs[2:])
    batch, classes, size = scores.shape
    if size == 0:
        pairs = zip(node.outputs, (-1, 0), strict=True)
        return [r.add(Broadcast(y.shape), np.array(fill, y.dtype)) for y, fill in pairs]

    def entry(score: Expression, index: Expression) -> Expression:
        return (score > least_score).select(Tournament.pack(ordinal(score), index), Tournament.OUT)

    entries = r.compute(TensorInfo(scores.shape, np.int64), lambda *at: entry(real(scores, at), at[2]))
    # With each side in a row of its own, a vector holds one side of many boxes.
    sides = r.compute(TensorInfo((batch, 4, size)), lambda image, side, box: real(boxes, [image, box, side]))
    scan = ScanBuilder(r, batch * classes, minimum(layer.most, size))
    tournament = Tournament(scan, size, r.reshape(entries, scan.rows, size))
    heats, width = tournament.heats, tournament.width
    sides = r.add(Pad(((0, 0), (0, 0), (0, heats * width - size))), sides)
    chosen, kept = (scan.tensor((scan.rows, layer.most), y.dtype) for y in node.outputs)

    def record(
        place: Expression, index: Expression | int, score: Expression | int
    ) -> dict[Expression, Expression | int]:
        return {load(chosen, [scan.row, place]): index, load(kept, [scan.row, place]): score}

    scan.assign((layer.most,), lambda place: record(place, -1, 0))
    scan.repeat(until=tournament.best.equal(Tournament.OUT))
    best = Tournament.index(tournament.best)
    scan.assign((), lambda: record(scan.step, best, _score(tournament.best)))

    def suppress(heat: Expression, lane: Expression) -> dict[Expression, Expression]:
        index = heat * width + lane
        overlap = _overlap(
            *([load(sides, [scan.row // classes, i, box]) for i in range(4)] for box in (best, index))
        )
        old = new = tournament.entry(index)
        if layer.sigma:
            weakened = _score(old) * mathematics.exp(overlap * overlap * (-0.5 / layer.sigma))
            new = old.equal(Tournament.OUT).select(old, entry(weakened, index))
        dropped = overlap >= most_overlap if layer.inclusive else overlap > most_overlap
        return {old: (dropped | index.cast(I32).equal(best)).select(Tournament.OUT, new)}

    def contested(heat: Expression, *_: Expression) -> Expression:
        return tournament.winner(heat).not_equal(Tournament.OUT)

    scan.assign((heats, width), suppress, when=contested)
    scan.assign((heats, 1), lambda heat, _: tournament.run_heat(heat), when=contested)
    tournament.run_final()
    return [r.relabel(x, y.info) for x, y in zip(scan.finish(chosen, kept), node.outputs, strict=True)]


def _corner(side: Expression, center: Expression, size: Expression) -> Expression:
    return (side < 2).select(center - size * 0.5, center + size * 0.5)


@lowerings.on(NonMaxSuppression)
def _non_max_suppression(r: Rewriter, layer: NonMaxSuppression, node: Node) -> list[Value]:
    _refuse_float64(node)
    boxes, scores, *thresholds = node.inputs

    def corner(image: Expression, box: Expression, side: Expression) -> Expression:
        first, second = (real(boxes, [image, box, side % 2 + start]) for start in (0, 2))
        if layer.centered:
            return _corner(side, first, second)
        return (side < 2).select(first.minimum(second), first.maximum(second))

    total, most, classes = node.output.shape[0], layer.max_outputs, scores.shape[1]
    found = r.add_many(layer.search, r.compute(TensorInfo(boxes.shape), corner), scores, *thresholds)
    chosen, kept = (r.reshape(x, total) for x in found)
    places, count = compacted(r, total, lambda place: load(chosen, [place]) >= 0)

    def triple(row: Expression, column: Expression) -> Expression:
        place = load(places, [row]).maximum(0)
        label = column.equal(0).select(place // most // classes, place // most % classes)
        return (load(places, [row]) < 0).select(0, column.equal(2).select(load(chosen, [place]), label))

    def score(row: Expression) -> Expression:
        place = load(places, [row])
        return stored((place < 0).select(0, load(kept, [place.maximum(0)])), node.outputs[1].info)

    return [r.compute(node.output.info, triple), r.compute(node.outputs[1].info, score), count]


@lowerings.on(DetectionPostProcess)
def _detection_post_process(r: Rewriter, layer: DetectionPostProcess, node: Node) -> list[Value]:
    _refuse_float64(node)
    encodings, scores, anchors = node.inputs
    batch, size, _ = scores.shape
    planes = r.add(Transpose((1, 0)), anchors)

    def decoded(image: Expression, side: Expression, box: Expression) -> Expression:
        axis, scales = side % 2, np.array(layer.scales, np.float32)
        shift, growth = (real(encodings, [image, box, i]) / look_up(scales, i) for i in (axis, axis + 2))
        center, extent = (real(planes, [i, box]) for i in (axis, axis + 2))
        return _corner(side, shift * extent + center, mathematics.exp(growth) * extent)

    boxes = r.add(Transpose((0, 2, 1)), r.compute(TensorInfo((batch, 4, size)), decoded))
    scores = r.add(Slice.of(scores.shape, slice(None), slice(None), slice(-layer.classes, None)), scores)
    chosen, labels, kept = (_regular if layer.regular else _fast)(r, layer, boxes, scores)
    detections, each = chosen.shape[1], 1 if layer.regular else layer.classes_per_detection

    def output(y: Value, element: Callable[..., Expression]) -> Value:
        """`element(image, detection, class's rank, ...)`, or zero for a row that is not filled."""

        def row(image: Expression, number: Expression, *rest: Expression) -> Expression:
            detection = (number // each).minimum(detections - 1)
            rank = (number % each).minimum(kept.shape[2] - 1)
            filled = (detection * each + rank).equal(number) & (load(chosen, [image, detection]) >= 0)
            return stored(filled.select(element(image, detection, rank, *rest), 0), y.info)

        return r.compute(y.info, row)

    def side(image: Expression, detection: Expression, rank: Expression, side: Expression) -> Expression:
        return load(boxes, [image, load(chosen, [image, detection]).maximum(0), side])

    def count(image: Expression) -> Expression:
        found = reduction(
            "sum", [detections], lambda detection: (load(chosen, [image, detection]) >= 0).cast(I32)
        )
        return stored(found.cast(F32), node.outputs[3].info)

    return [
        output(node.outputs[0], side),
        output(node.outputs[1], lambda *at: load(labels, at).cast(F32)),
        output(node.outputs[2], lambda *at: real(kept, at)),
        r.compute(node.outputs[3].info, count),
    ]


def _fast(
    r: Rewriter, layer: DetectionPostProcess, boxes: Value, scores: Value
) -> tuple[Value, Value, Value]:
    """Boxes as [batch, detections], and their classes and scores as [batch, detections, classes for each]."""
    batch, size, classes = scores.shape
    best = r.reshape(r.add(Reduce("max", (2,), keep_axes=True), scores), batch, 1, size)
    chosen = r.reshape(
        r.add(Suppression(layer.max_detections), boxes, best, *layer.thresholds), batch, layer.max_detections
    )
    rivals = r.compute(
        scores.info.with_shape(*chosen.shape, classes),
        lambda image, detection, label: load(
            scores, [image, load(chosen, [image, detection]).maximum(0), label]
        ),
    )
    kept, labels = r.add_many(TopK(min(layer.classes_per_detection, classes)), rivals)
    return chosen, labels, kept


def _regular(
    r: Rewriter, layer: DetectionPostProcess, boxes: Value, scores: Value
) -> tuple[Value, Value, Value]:
    batch, each = scores.shape[0], min(layer.detections_per_class, layer.max_detections)
    found = r.add_many(Suppression(each), boxes, r.add(Transpose((0, 2, 1)), scores), *layer.thresholds)
    chosen, kept = (r.reshape(x, batch, layer.classes * each) for x in found)
    rivals = r.compute(kept.info, lambda *at: (load(chosen, at) >= 0).select(load(kept, at), -math.inf))
    best, order = r.add_many(TopK(min(layer.max_detections, layer.classes * each)), rivals)
    labels = r.compute(order.info, lambda *at: load(order, at) // each)
    return (
        r.compute(order.info, lambda image, place: load(chosen, [image, load(order, [image, place])])),
        r.reshape(labels, *order.shape, 1),
        r.reshape(best, *order.shape, 1),
    )
