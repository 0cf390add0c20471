"""Makes a model's outputs readable: statistics, the best classes, and a detector's boxes."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ulna.core import Array, InputError, Shape, TensorInfo, frozen, is_float
from ulna.store.files import FileName
from ulna.tools.files.inputs import Note

_MOST_SHOWN, _BEST = 16, 5
_BACKGROUNDS = {"???", "background", "__background__", "unlabeled"}
_START_OF_JSON = re.compile(
    r"""(?:\s*(?://|\#).*\n)*+  # Comments.
    \s*[\[{][ \t]*
    (?:[\r\n"'\u201c\[{]  # The end of the line, a string, or a further bracket.
    | /[/*] | \#\s  # A comment.
    | \d+\s*: | \w+\s*:\s*["'\[{]  # A key with no quotes.
    | \Z)""",
    re.VERBOSE,
)
"""What is meant as JSON, however broken the rest is. A label may start with a bracket too, as "[UNK]" does."""


@frozen
class Summary:
    """Statistics of an output's real values. `values` has the first few."""

    name: str
    dtype: str
    shape: Shape
    values: list[object]
    minimum: float | None = None
    mean: float | None = None
    maximum: float | None = None
    argmax: int | None = None

    def __str__(self) -> str:
        lines = [f"{self.name}: {self.dtype} {list(self.shape)}"]
        if self.argmax is not None and np.prod(self.shape) > 1:
            lines.append(
                f"min {self.minimum:.6g}, mean {self.mean:.6g}, max {self.maximum:.6g} at {self.argmax}"
            )
        shown = " ".join(f"{x:.4g}" if isinstance(x, float) else str(x) for x in self.values)
        return "\n  ".join([*lines, shown + " ..." * bool(np.prod(self.shape) > len(self.values))]).rstrip()


def summarize(name: str, stored: Array, real: Array) -> Summary:
    real = real.ravel()
    head = name, str(stored.dtype), stored.shape, real[:_MOST_SHOWN].tolist()
    if not real.size or not (real.dtype.kind in "biu" or is_float(real.dtype)):
        return Summary(*head)
    with np.errstate(all="ignore"):
        mean = float(real.mean(dtype=np.float64))
    return Summary(*head, float(real.min()), mean, float(real.max()), int(real.argmax()))


@frozen
class Class:
    index: int
    label: str
    score: float


def read_labels(path: FileName) -> list[str]:
    """One on each line, where a blank line keeps its place, or else a list or a table of them in JSON."""
    try:
        data = Path(path).read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not Unicode text at byte {error.start}; save it as UTF-8") from None
    if not text.strip() or "\0" in text:
        raise InputError(f"{path} holds no labels; it needs to be text, with a class name on each line")
    try:
        if isinstance(document := json.loads(text), list | dict):
            return _labels_in(document, path)
    except (ValueError, RecursionError) as error:
        if Path(path).suffix.lower() == ".json" or _START_OF_JSON.match(text):
            raise InputError(
                f"{path} is not valid JSON ({error}); repair it, or give a text file with a class name on each line"
            ) from None
    return [line.strip() for line in text.replace("\r\n", "\n").replace("\r", "\n").rstrip().split("\n")]


def _labels_in(document: Any, path: FileName) -> list[str]:
    """A table is {index: name}, or {index: [code, name]} as Keras has it, or within a Hugging Face config."""
    if isinstance(document, dict):
        table = document.get("id2label", document)
        document = [table.get(str(at)) for at in range(len(table))] if isinstance(table, dict) else []
    labels = [x[-1] if isinstance(x, list) and x else x for x in document]
    if not labels or not all(isinstance(x, str) for x in labels):
        raise InputError(f'{path} is JSON, but not like ["cat", "dog"] or {{"0": "cat", "1": "dog"}}')
    return labels


def top_classes(
    outputs: Sequence[TensorInfo],
    results: Mapping[str, Array],
    labels: Sequence[str],
    note: Note,
    weights: Sequence[int] | None = None,
) -> list[Class]:
    """From the output that has a score for each label. Several rows, or pixels, are averaged.

    With `weights`, each result holds those of several runs, stacked, and each run counts for that much.

    Many classifiers have a background class at index 0, which a list of labels may have or lack.
    """
    for extra in (0, 1, -1):
        for info in outputs:
            runs = results[info.name] if weights else results[info.name][None]
            axes = [axis for axis, size in enumerate(runs.shape) if axis and size + extra == len(labels)]
            if axes and runs.size:
                real = np.moveaxis(np.stack(list(map(info.dequantize, runs))), axes[-1], -1)
                means = real.reshape(len(runs), -1, real.shape[-1]).mean(axis=1, dtype=np.float64)
                scores = np.average(means, axis=0, weights=weights)
                if extra:
                    counts = f"There are {len(labels)} labels for {len(scores)} scores"
                    note(
                        f"{counts}, so the first {'label' if extra > 0 else 'score'} is taken as background."
                    )
                names = ["background", *labels][1 + extra :]
                best = np.argsort(-scores, kind="stable")[:_BEST].tolist()
                return [Class(index, names[index], float(scores[index])) for index in best]
    found = ", ".join(f"{name!r} is {list(x.shape)}" for name, x in results.items())
    raise InputError(f"there are {len(labels)} labels, but no output has a score for each: {found}")


@frozen
class Box:
    """Its sides are fractions of the picture's width and height."""

    index: int
    label: str
    score: float
    left: float
    top: float
    right: float
    bottom: float


def detected_boxes(
    outputs: Sequence[TensorInfo], results: Mapping[str, Array], labels: Sequence[str], threshold: float
) -> list[Box] | None:
    """None unless the outputs are those of TFLite's detection post-process, for one picture.

    Those are boxes, classes, scores and a count. TensorFlow 2 gives them as scores, boxes, count and classes.
    """
    arrays = [info.dequantize(results[info.name]) for info in outputs]
    if len(arrays) != 4:
        return None
    boxes, classes, scores, count = arrays if arrays[0].ndim == 3 else (arrays[at] for at in (1, 3, 0, 2))
    rows = scores.size
    if (boxes.shape, classes.shape, scores.shape, count.shape) != ((1, rows, 4), (1, rows), (1, rows), (1,)):
        return None
    # The post-process does not count the background, which some lists of labels start with.
    names = dict(enumerate(labels, -(labels[0].lower() in _BACKGROUNDS)))
    found = (at for at in range(rows) if at < count[0] and scores[0, at] >= threshold)
    return [
        Box(
            index := int(classes[0, at]),
            names.get(index, f"class {index}"),
            float(scores[0, at]),
            *boxes[0, at, [1, 0, 3, 2]].clip(0, 1).tolist(),
        )
        for at in found
    ]
