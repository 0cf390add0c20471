"""Layers that turn a detector's raw boxes and scores into detections."""

import math

import numpy as np

from ulna.core import Array, TensorInfo, frozen, require
from ulna.core.sizes import shapes_agree
from ulna.graph import Layer
from ulna.layers.checks import require_per_tensor, require_real
from ulna.layers.ordering import TopK


@frozen
class Suppression(Layer):
    """The greedy search that detection layers share: take the best box, drop its overlaps, and repeat.

    It takes boxes of [batch, boxes, 4] as (top, left, bottom, right), scores of [batch, classes, boxes],
    and two thresholds. It gives up to `most` boxes for each class, then -1; and their scores, then 0.
    A score must be above its threshold, and so must an overlap, unless that is `inclusive`.
    With `sigma`, a smaller overlap multiplies the score by exp(-overlap^2 / (2 sigma)).
    """

    most: int
    inclusive: bool = False
    sigma: float = 0.0

    def infer(
        self, boxes: TensorInfo, scores: TensorInfo, iou_threshold: TensorInfo, score_threshold: TensorInfo
    ) -> tuple[TensorInfo, ...]:
        require_real(boxes, scores, iou_threshold, score_threshold)
        require(
            scores.rank == 3 and shapes_agree(boxes.shape, (scores.shape[0], scores.shape[2], 4)),
            f"the inputs {boxes} and {scores} need to be [batch, boxes, 4] and [batch, classes, boxes]",
        )
        require(iou_threshold.shape == score_threshold.shape == (), "each threshold needs to be a scalar")
        require(0 <= self.sigma < math.inf, f"sigma is {self.sigma}; it cannot be negative")
        shape = (*scores.shape[:2], self.most)
        return TensorInfo(shape, np.int32), TensorInfo(shape, np.float32)

    def evaluate(
        self, boxes: Array, scores: Array, iou_threshold: Array, score_threshold: Array
    ) -> tuple[Array, Array]:
        shape = (*scores.shape[:2], self.most)
        chosen, kept = np.full(shape, -1, np.int32), np.zeros(shape, scores.dtype)
        for batch, label in np.ndindex(shape[:2]):
            live = np.flatnonzero(scores[batch, label] > score_threshold)
            rivals = scores[batch, label, live]
            for place in range(self.most):
                if not live.size:
                    break
                best = rivals.argmax()
                chosen[batch, label, place], kept[batch, label, place] = live[best], rivals[best]
                overlaps = _overlaps(boxes[batch, live[best]], boxes[batch, live])
                if self.sigma:
                    rivals = rivals * np.exp(overlaps * overlaps * (-0.5 / self.sigma))
                dropped = overlaps >= iou_threshold if self.inclusive else overlaps > iou_threshold
                stays = ~dropped & (rivals > score_threshold) & (live != live[best])
                live, rivals = live[stays], rivals[stays]
        return chosen, kept


@frozen
class NonMaxSuppression(Layer):
    """`Suppression`, with up to `max_outputs` boxes for each class packed into one list.

    It gives rows of (batch, class, box) and their scores, both followed by zeros, and the count of rows.
    Boxes are two opposite corners in any order, or if `centered`, a center and a size.
    """

    max_outputs: int
    centered: bool = False
    inclusive: bool = False
    sigma: float = 0.0

    @property
    def search(self) -> Suppression:
        return Suppression(self.max_outputs, self.inclusive, self.sigma)

    def infer(
        self, boxes: TensorInfo, scores: TensorInfo, iou_threshold: TensorInfo, score_threshold: TensorInfo
    ) -> tuple[TensorInfo, ...]:
        rows = self.search.infer(boxes, scores, iou_threshold, score_threshold)[0].size
        return TensorInfo((rows, 3), np.int32), TensorInfo((rows,), np.float32), TensorInfo((), np.int32)

    def corners(self, boxes: Array) -> Array:
        first, second = boxes[..., :2], boxes[..., 2:]
        if self.centered:
            return _corners(first, second)
        return np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)

    def evaluate(self, boxes: Array, scores: Array, *thresholds: Array) -> tuple[Array, ...]:
        chosen, kept = self.search.evaluate(self.corners(boxes), scores, *thresholds)
        found = chosen >= 0
        rows, spare = np.column_stack([np.argwhere(found)[:, :2], chosen[found]]), found.size - found.sum()
        return np.pad(rows, ((0, spare), (0, 0))), np.pad(kept[found], (0, spare)), found.sum()


@frozen
class DetectionPostProcess(Layer):
    """Decodes an SSD's boxes against its anchors, and gives the best: boxes, classes, scores and count.

    Encodings and anchors are (y, x, height, width). Scores may have a background class first.
    The fast form suppresses once, by each box's best class, and reports `classes_per_detection` rows for
    each box. The `regular` form suppresses each class by itself. Rows past the count are zero.
    """

    max_detections: int
    classes: int
    scales: tuple[float, float, float, float] = (10.0, 10.0, 5.0, 5.0)
    score_threshold: float = 0.0
    iou_threshold: float = 0.5
    classes_per_detection: int = 1
    regular: bool = False
    detections_per_class: int = 100

    @property
    def rows(self) -> int:
        return self.max_detections * self.classes_per_detection

    @property
    def thresholds(self) -> tuple[Array, Array]:
        """For `Suppression`. Here a score that equals its threshold passes."""
        just_below = np.nextafter(np.float32(self.score_threshold), np.float32(-np.inf))
        return np.array(self.iou_threshold, np.float32), np.array(just_below)

    def infer(self, encodings: TensorInfo, scores: TensorInfo, anchors: TensorInfo) -> tuple[TensorInfo, ...]:
        for x in (encodings, scores, anchors):
            require_real(x)
            require_per_tensor(x)
        require(
            encodings.rank == scores.rank == 3
            and shapes_agree(encodings.shape[:2], scores.shape[:2])
            and encodings.shape[2] >= 4
            and shapes_agree(anchors.shape, (scores.shape[1], 4))
            and anchors.size,
            f"encodings of {encodings}, scores of {scores} and anchors of {anchors} need to be "
            "[batch, boxes, 4 or more], [batch, boxes, classes] and [boxes, 4]",
        )
        require(
            self.classes > 0 and int(scores.shape[2]) - self.classes in (0, 1),
            f"scores of {scores} do not hold {self.classes} classes, with or without a background",
        )
        require(
            min(self.max_detections, self.classes_per_detection) > 0
            and (self.detections_per_class > 0 or not self.regular),
            "the numbers of detections and of classes for each need to be positive",
        )
        require(len(self.scales) == 4 and min(self.scales) > 0, f"{self.scales} are not 4 positive scales")
        require(0 < self.iou_threshold <= 1, f"the overlap threshold {self.iou_threshold} is outside (0, 1]")
        batch, rows = scores.shape[0], self.rows
        return tuple(map(TensorInfo, [(batch, rows, 4), (batch, rows), (batch, rows), (batch,)]))

    def decode(self, encodings: Array, anchors: Array) -> Array:
        offsets = encodings[..., :4] / np.array(self.scales, np.float32)
        centers, sizes = anchors[..., :2], anchors[..., 2:]
        return _corners(offsets[..., :2] * sizes + centers, np.exp(offsets[..., 2:]) * sizes)

    def evaluate(self, encodings: Array, scores: Array, anchors: Array) -> tuple[Array, ...]:
        boxes, scores = self.decode(encodings, anchors), scores[..., -self.classes :]
        chosen, labels, kept = (self._regular if self.regular else self._fast)(boxes, scores)
        count = (chosen[..., 0] >= 0).sum(1)
        shape = (len(boxes), chosen.shape[1] * chosen.shape[2])
        chosen, labels, kept = (x.reshape(shape) for x in (chosen, labels, kept))
        found, spare = chosen >= 0, ((0, 0), (0, self.rows - shape[1]))
        boxes = np.where(found[..., None], np.take_along_axis(boxes, chosen[..., None], 1), 0)
        labels, kept = (np.pad(np.where(found, x, 0), spare) for x in (labels, kept))
        return np.pad(boxes, (*spare, (0, 0))), labels, kept, count

    def _fast(self, boxes: Array, scores: Array) -> tuple[Array, ...]:
        """Boxes, classes and scores, each as [batch, detections, classes for each]."""
        search, each = Suppression(self.max_detections), min(self.classes_per_detection, self.classes)
        chosen = search.evaluate(boxes, scores.max(2)[:, None], *self.thresholds)[0].swapaxes(1, 2)
        kept, labels = TopK(each).evaluate(np.take_along_axis(scores, chosen, 1))
        spare = ((0, 0), (0, 0), (0, self.classes_per_detection - each))
        return tuple(np.pad(x, spare, constant_values=-1) for x in (chosen.repeat(each, 2), labels, kept))

    def _regular(self, boxes: Array, scores: Array) -> tuple[Array, ...]:
        each = min(self.detections_per_class, self.max_detections)
        found = Suppression(each).evaluate(boxes, scores.swapaxes(1, 2), *self.thresholds)
        chosen, kept = (x.reshape(len(x), self.classes * each) for x in found)
        best = TopK(min(self.max_detections, self.classes * each))
        kept, order = best.evaluate(np.where(chosen >= 0, kept, -np.inf))
        return np.take_along_axis(chosen, order, 1)[..., None], (order // each)[..., None], kept[..., None]


def _corners(centers: Array, sizes: Array) -> Array:
    return np.concatenate([centers - sizes * 0.5, centers + sizes * 0.5], -1)


def _overlaps(box: Array, boxes: Array) -> Array:
    """Intersection over union, which is 0 where either box has no area."""
    sides = np.maximum(np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2]), 0)
    shared, own, theirs = (x.prod(-1) for x in (sides, box[2:] - box[:2], boxes[:, 2:] - boxes[:, :2]))
    return np.where((own > 0) & (theirs > 0), shared / (own + theirs - shared), 0)
