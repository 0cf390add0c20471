"""Makes a model's outputs readable, and saves them."""

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ulna.core import Array, InputError, Shape, TensorInfo, is_float
from ulna.store.files import FileName, replacing
from ulna.tools.files.inputs import Note

_MOST_SHOWN, _BEST = 16, 5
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


@dataclass(frozen=True)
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


def summarize(info: TensorInfo, stored: Array) -> Summary:
    real = info.dequantize(stored).ravel()
    head = info.name, str(stored.dtype), stored.shape, real[:_MOST_SHOWN].tolist()
    if not real.size or not (real.dtype.kind in "biu" or is_float(real.dtype)):
        return Summary(*head)
    with np.errstate(all="ignore"):
        mean = float(real.mean(dtype=np.float64))
    return Summary(*head, float(real.min()), mean, float(real.max()), int(real.argmax()))


@dataclass(frozen=True)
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
    outputs: Sequence[TensorInfo], results: Mapping[str, Array], labels: Sequence[str], note: Note
) -> list[Class]:
    """From the output that has a score for each label. Several rows, or pixels, are averaged.

    Many classifiers have a background class at index 0, which a list of labels may have or lack.
    """
    for extra in (0, 1, -1):
        for info in outputs:
            shape = results[info.name].shape
            axes = [axis for axis, size in enumerate(shape) if size + extra == len(labels)]
            if axes and results[info.name].size:
                real = np.moveaxis(info.dequantize(results[info.name]), axes[-1], -1)
                scores = real.reshape(-1, real.shape[-1]).mean(axis=0, dtype=np.float64)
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


def save_arrays(path: FileName, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez` does, but under any names: it would take "file" for its own parameter."""
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array, allow_pickle=False)
