"""What a model's file says of itself, beside its layers."""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from ulna.core import Error, Quantization, TensorInfo
from ulna.core.files import ModelFile
from ulna.core.forks import delaying_forks
from ulna.core.packages import add_numpy_types
from ulna.core.signature import Signature
from ulna.runtime.saved.model import SavedModel
from ulna.store import cache

if TYPE_CHECKING:
    from ulna.runtime.source import Source

Record = dict[str, Any]


class Description:
    """Each part is read when it is first asked for. It is then cached, so that a warm start needs no importer."""

    @delaying_forks()
    def __init__(self, source: "Source", caches: bool) -> None:
        self._file, self._caches = source.original, caches
        self._is_graph = source.file is None
        self._parts: dict[str, dict[str, Any]] = {}

    @property
    def metadata(self) -> Mapping[str, str | bytes]:
        return self._part("metadata")

    @property
    def provenance(self) -> Mapping[str, Any]:
        """The fields of an ONNX model that say who made it, and what for."""
        return self._part("provenance")

    @property
    def signatures(self) -> Mapping[str, Signature]:
        return self._part("signatures")

    @property
    def optional_inputs(self) -> Mapping[str, TensorInfo]:
        return self._part("optional_inputs")

    def records(self) -> dict[str, Record]:
        """For a `.ulna` file. A part that is damaged is left out, since it is no obstacle to running the model."""
        found = {}
        for part in _DECODERS:
            with suppress(Error):
                if record := self._record(part):
                    found[part] = record
        return found

    def _part(self, part: str) -> Mapping[str, Any]:
        if part not in self._parts:
            with self._file.parsing() if isinstance(self._file, SavedModel) else nullcontext():
                self._parts[part] = {name: _DECODERS[part](x) for name, x in self._record(part).items()}
        return MappingProxyType(self._parts[part])

    @delaying_forks()
    def _record(self, part: str) -> Record:
        file = self._file
        if file is None or (self._is_graph and part in ("signatures", "optional_inputs")):
            return {}
        if isinstance(file, SavedModel):
            if (saved := file.description) is not None:
                return saved.get(part, {})
            return _imported(file.original, part) if file.original else {}
        if not self._caches:
            return _imported(file, part)
        if entry := cache.load(key := cache.key("description", file.snapshot.digest, part)):
            return json.loads(bytes(entry))
        record = _imported(file, part)
        cache.save(key, [json.dumps(record).encode()])
        return record


def _imported(file: ModelFile, part: str) -> Record:
    from ulna import importers

    try:
        return json.loads(json.dumps(importers.described(file, part), default=_encoded))
    finally:
        file.release()


def _encoded(x: bytes | Signature | TensorInfo | Quantization) -> Record:
    if isinstance(x, bytes):
        return {"base64": b64encode(x).decode()}
    if isinstance(x, Signature):
        return {"inputs": x.inputs, "outputs": x.outputs}
    if isinstance(x, Quantization):
        return {"scales": x.scales, "zero_points": x.zero_points, "axis": x.axis}
    return {name: getattr(x, name) for name in _TENSOR_FIELDS} | {"dtype": x.dtype.name}


_TENSOR_FIELDS = ("shape", "quantization", "name", "open_axes", "axis_names", "any_rank")


def _tensor(record: Record) -> TensorInfo:
    if record["dtype"] not in np.sctypeDict:
        add_numpy_types()
    fields, stored = {name: record[name] for name in _TENSOR_FIELDS}, record["quantization"]
    fields["quantization"] = stored and Quantization(stored["scales"], stored["zero_points"], stored["axis"])
    return TensorInfo(**fields, dtype=np.sctypeDict[record["dtype"]])


def _signature(record: Record) -> Signature:
    return Signature(
        *({name: _tensor(x) for name, x in record[side].items()} for side in ("inputs", "outputs"))
    )


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "metadata": lambda x: x if isinstance(x, str) else b64decode(x["base64"]),
    "provenance": lambda x: x,
    "signatures": _signature,
    "optional_inputs": _tensor,
}
