"""Non-maximum suppression."""

from collections.abc import Sequence

from ulna.core import TensorInfo, require
from ulna.graph import Value
from ulna.importers.builder import require_rank
from ulna.importers.tflite.operation import Operation, Translator
from ulna.layers import DetectionPostProcess, NonMaxSuppression


def _suppress(op: Operation, sigma: float) -> Sequence[Value]:
    """The chosen boxes' indices and scores, both padded with zeros, and their count."""
    boxes, scores = op[0], op[1]
    require_rank(scores, 1)
    selected, kept, count = op.add_many(
        NonMaxSuppression(op.size(2), inclusive=True, sigma=sigma),
        op.reshape(boxes, 1, *boxes.shape),
        op.reshape(scores, 1, 1, *scores.shape),
        op.reshape(op[3]),
        op.reshape(op[4]),
    )
    return op.index(selected, (..., 2)), kept, count


def _suppress_softly(op: Operation) -> Sequence[Value]:
    require(op[5].info == TensorInfo(op[5].shape) and op[5].info.size == 1, "its sigma needs to be one float")
    return _suppress(op, op.known(5).item())


def _post_process(op: Operation) -> Sequence[Value]:
    options = op.custom_options(
        max_detections=0,
        num_classes=0,
        max_classes_per_detection=0,
        detections_per_class=100,
        use_regular_nms=False,
        nms_score_threshold=0.0,
        nms_iou_threshold=0.0,
        **dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 0.0),
    )
    layer = DetectionPostProcess(
        options["max_detections"],
        options["num_classes"],
        scales=(options["y_scale"], options["x_scale"], options["h_scale"], options["w_scale"]),
        score_threshold=options["nms_score_threshold"],
        iou_threshold=options["nms_iou_threshold"],
        classes_per_detection=options["max_classes_per_detection"],
        regular=options["use_regular_nms"],
        detections_per_class=options["detections_per_class"],
    )
    return op.add_many(layer, op[0], op[1], op[2])


OPERATORS: dict[str, Translator] = {
    "NON_MAX_SUPPRESSION_V4": lambda op: _suppress(op, 0.0)[::2],
    "NON_MAX_SUPPRESSION_V5": _suppress_softly,
    "TFLite_Detection_PostProcess": _post_process,
}
