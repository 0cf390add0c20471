"""The file's protocol buffers, checked and turned into plain Python."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from ulna.core import (
    Array,
    ModelError,
    Shape,
    TensorInfo,
    UnsupportedError,
    ceil_divide,
    frozen,
    limits,
    require,
)
from ulna.core.budget import current_budget
from ulna.core.files import ModelFile
from ulna.core.selection import Selection, no_tensor
from ulna.importers.onnx import wire
from ulna.importers.onnx.elements import element_type, elements
from ulna.importers.onnx.protos import protos
from ulna.importers.order import running_order
from ulna.layers.codes import unpacked

Ints = tuple[int, ...]
Floats = tuple[float, ...]
Strings = tuple[str, ...]
Attributes = Mapping[str, protos.AttributeProto]
_FLOAT4 = 23
_NARROW = {21: (4, False), 22: (4, True), _FLOAT4: (4, False), 25: (2, False), 26: (2, True)}
"""The bits, and whether they are signed integers, of UINT4, INT4, FLOAT4E2M1, UINT2 and INT2."""


@frozen(eq=False)
class FileNode:
    """One node of the file. An absent optional input or output has an empty name."""

    name: str
    domain: str
    operator: str
    overload: str
    inputs: Strings
    outputs: Strings
    attributes: Mapping[str, Any]
    protos: Attributes
    """The attributes as the file has them."""

    @property
    def kind(self) -> str:
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    @cached_property
    def bodies(self) -> list["Body"]:
        return [value for value in self.attributes.values() if isinstance(value, Body)]

    @cached_property
    def captured(self) -> Strings:
        """The names that its subgraphs read from round them."""
        return tuple(dict.fromkeys(name for body in self.bodies for name in body.captured))

    @cached_property
    def reads(self) -> Strings:
        return (*filter(None, self.inputs), *self.captured)


@frozen(eq=False)
class Narrow:
    """An initializer of 2-bit or 4-bit numbers. It is unpacked only for an operator that needs that."""

    data: Array
    shape: Shape
    bits: int
    signed: bool
    data_type: int

    @property
    def is_float(self) -> bool:
        return self.data_type == _FLOAT4

    @property
    def levels(self) -> Array:
        """The codes as int8 or uint8."""
        levels = unpacked(self.data, self.bits, self.signed)
        return levels[: math.prod(self.shape)].reshape(self.shape)

    @cached_property
    def array(self) -> Array:
        dtype = element_type(self.data_type)
        return self.levels.view(dtype) if self.is_float else self.levels.astype(dtype)


@frozen(eq=False)
class Body:
    """A graph, subgraph or function, with the steps that its outputs need in running order."""

    inputs: Strings
    outputs: Strings
    constants: Mapping[str, Array | Narrow]
    steps: Sequence[FileNode]
    opsets: Mapping[str, int]
    ranks: Ints = ()
    """Of a graph's inputs, as the file declares them."""
    nodes: Sequence[FileNode] = ()
    """All of a graph's, including those that its outputs do not need."""
    declarations: Sequence[protos.ValueInfoProto] = ()
    """Of a graph's outputs."""

    def declared_output(self, position: int) -> TensorInfo:
        return _declared(self.declarations[position], is_output=True)

    @cached_property
    def defined(self) -> set[str]:
        return {*self.inputs, *self.constants, *(name for step in self.steps for name in step.outputs)}

    @cached_property
    def readers(self) -> Counter[str]:
        return Counter([*self.outputs, *(name for step in self.steps for name in step.reads)])

    @cached_property
    def captured(self) -> Strings:
        return tuple(name for name in self.readers if name not in self.defined)


ATTRIBUTE_TYPES: dict[int, Any] = {
    protos.AttributeProto.INT: int,
    protos.AttributeProto.FLOAT: float,
    protos.AttributeProto.STRING: str,
    protos.AttributeProto.INTS: Ints,
    protos.AttributeProto.FLOATS: Floats,
    protos.AttributeProto.STRINGS: Strings,
    protos.AttributeProto.TENSOR: np.ndarray,
    protos.AttributeProto.SPARSE_TENSOR: np.ndarray,
    protos.AttributeProto.GRAPH: Body,
}
"""How an operator's function annotates a parameter that takes each type of attribute."""


class Model:
    """A parsed file."""

    def __init__(self, file: ModelFile) -> None:
        proto, contents = wire.parse(file)
        self.file, self.proto, self.contents = file, proto, contents
        require(proto.graph.output, f"{file.name} has no graph with outputs; it is damaged or cut short")
        require(proto.opset_import, f"{file.name} names no operator set; it is damaged or cut short")
        self.functions = {(_domain(f.domain), _text(f.name), _text(f.overload)): f for f in proto.functions}
        in_functions = sum(len(f.node) + _steps_within(f.node) for f in proto.functions)
        self.inner_steps = _steps_within(proto.graph.node) + in_functions
        """How many the file holds in its functions and subgraphs."""
        limits.check("layers", len(proto.graph.node) + self.inner_steps, "the number of layers")
        self.body = self._graph(proto.graph, _opsets(proto.opset_import), {}, contents)
        file.read_companions(_place(x).get("location", "") for x in external_tensors(proto.functions))
        # An input that has an initializer is a weight: old files list them all.
        self.inputs = [_declared(x) for x in proto.graph.input if _text(x.name) not in self.body.constants]
        self.outputs = list({x.name: _declared(x, is_output=True) for x in proto.graph.output}.values())

    @property
    def optional_inputs(self) -> dict[str, TensorInfo]:
        """Before version 4 of the format, every weight had to be listed as an input, and none could be fed."""
        listed = self.proto.graph.input if self.proto.ir_version >= 4 else ()
        return {_text(x.name): _declared(x) for x in listed if _text(x.name) in self.body.constants}

    @property
    def metadata(self) -> dict[str, str]:
        return {_text(entry.key): _text(entry.value) for entry in self.proto.metadata_props}

    @property
    def provenance(self) -> dict[str, str | int]:
        proto = self.proto
        texts = {
            "producer_name": proto.producer_name,
            "domain": proto.domain,
            "description": proto.doc_string,
            "graph_name": proto.graph.name,
            "graph_description": proto.graph.doc_string,
        }
        version = {"version": proto.model_version} if proto.HasField("model_version") else {}
        return {name: _text(text) for name, text in texts.items() if text} | version

    def inputs_for(self, selection: Selection) -> list[TensorInfo]:
        optional = self.optional_inputs if selection.optional_inputs else {}
        return [*self.inputs, *(optional[name] for name in selection.optional_inputs)]

    def outputs_for(self, selection: Selection) -> list[TensorInfo]:
        """Files need not declare the tensors within them, but the graph finds out what they are."""
        if not selection.outputs:
            return self.outputs
        body, graph = self.body, self.proto.graph
        known = {*body.defined, *(name for node in body.nodes for name in node.outputs)} - {""}
        if unknown := [name for name in selection.outputs if name not in known]:
            raise no_tensor(unknown[0], known)
        declared = {_text(x.name): x for x in (*graph.value_info, *graph.input, *graph.output)}
        return [
            _declared(declared[name], is_output=True) if name in declared else TensorInfo((), name=name)
            for name in map(str, selection.outputs)
        ]

    def body_for(self, selection: Selection) -> Body:
        body, fed = self.body, selection.optional_inputs
        if fed:
            constants = {name: x for name, x in body.constants.items() if name not in fed}
            body = replace(body, inputs=(*body.inputs, *fed), constants=constants)
        if outputs := tuple(map(str, selection.outputs or ())):
            body = replace(body, outputs=outputs, steps=ordered(body.nodes, outputs))
        return body

    def function(
        self,
        proto: protos.FunctionProto,
        given: Attributes,
        opsets: Mapping[str, int],
        wanted: Sequence[bool],
    ) -> Body:
        """A function's body, for a call with these attributes. Outputs that are not wanted have no name."""
        given = {**{_text(default.name): default for default in proto.attribute_proto}, **given}
        opsets = {**opsets, **_opsets(proto.opset_import)}
        outputs = tuple(_text(name) if used else "" for name, used in zip(proto.output, wanted, strict=False))
        steps = ordered([self._step(node, opsets, given) for node in proto.node], outputs)
        return Body(tuple(map(_text, proto.input)), outputs, {}, steps, opsets)

    def _graph(
        self,
        proto: protos.GraphProto,
        opsets: Mapping[str, int],
        given: Attributes,
        contents: Sequence[memoryview | None] = (),
    ) -> Body:
        constants = {
            _text(x.name): self._initializer(x, data) for x, data in zip_longest(proto.initializer, contents)
        }
        constants |= {_text(x.values.name): self._sparse(x) for x in proto.sparse_initializer}
        declared = [x for x in proto.input if _text(x.name) not in constants]
        inputs = tuple(_text(x.name) for x in declared)
        ranks = tuple(len(x.type.tensor_type.shape.dim) for x in declared)
        outputs = tuple(_text(x.name) for x in proto.output)
        nodes = [self._step(node, opsets, given) for node in proto.node]
        return Body(inputs, outputs, constants, ordered(nodes, outputs), opsets, ranks, nodes, proto.output)

    def _step(self, node: protos.NodeProto, opsets: Mapping[str, int], given: Attributes) -> FileNode:
        stored = {
            _text(x.name): given[x.ref_attr_name] if x.ref_attr_name else x
            for x in node.attribute
            if not x.ref_attr_name or x.ref_attr_name in given
        }
        attributes = {name: self._attribute(x, opsets, given) for name, x in stored.items()}
        inputs, outputs = tuple(map(_text, node.input)), tuple(map(_text, node.output))
        name = _text(node.name) or next(filter(None, outputs), "")
        kind = _domain(node.domain), _text(node.op_type), _text(node.overload)
        return FileNode(name, *kind, inputs, outputs, attributes, stored)

    def _attribute(self, proto: protos.AttributeProto, opsets: Mapping[str, int], given: Attributes) -> Any:
        match proto.type:
            case protos.AttributeProto.GRAPH:
                return self._graph(proto.g, opsets, given)
            case protos.AttributeProto.TENSOR:
                return self._array(proto.t)
            case protos.AttributeProto.SPARSE_TENSOR:
                return self._sparse(proto.sparse_tensor)
        return {
            protos.AttributeProto.INT: proto.i,
            protos.AttributeProto.FLOAT: proto.f,
            protos.AttributeProto.STRING: _text(proto.s),
            protos.AttributeProto.INTS: tuple(proto.ints),
            protos.AttributeProto.FLOATS: tuple(proto.floats),
            protos.AttributeProto.STRINGS: tuple(map(_text, proto.strings)),
        }.get(proto.type)

    def _initializer(self, proto: protos.TensorProto, data: bytes | memoryview | None) -> Array | Narrow:
        if not (kind := _NARROW.get(proto.data_type)):
            return self._array(proto, data)
        with _reading(proto):
            data, size = self.external_data(proto) or data or proto.raw_data, _stored_bytes(proto)
            stored = np.frombuffer(data, np.uint8) if data else np.array(proto.int32_data).astype(np.uint8)
            require(stored.size >= size, f"it has {stored.size} bytes, not {size}")
        return Narrow(stored[:size], tuple(proto.dims), *kind, proto.data_type)

    def external_data(self, proto: protos.TensorProto) -> memoryview | None:
        if proto.data_location != protos.TensorProto.EXTERNAL:
            return None
        place = _place(proto)
        length = int(place.get("length", 0)) or _stored_bytes(proto)
        return self.file.companion(place.get("location", ""), int(place.get("offset", 0)), length)

    def _array(self, proto: protos.TensorProto, data: bytes | memoryview | None = None) -> Array:
        with _reading(proto):
            info, external = TensorInfo(proto.dims, element_type(proto.data_type)), self.external_data(proto)
            array = elements(proto, info, data if external is None else external)
            # Generated code takes it that a bool is 0 or 1.
            return np.asarray(array.view(np.uint8) != 0) if array.dtype == np.bool_ else array

    def _sparse(self, proto: protos.SparseTensorProto) -> Array:
        values, indices = self._array(proto.values), self._array(proto.indices)
        info = TensorInfo(proto.dims, values.dtype)
        current_budget().spend(info.nbytes)
        dense = np.zeros(info.shape, info.dtype)
        try:
            dense[np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)] = values
        except (ValueError, TypeError, IndexError) as error:
            raise ModelError(f"the sparse constant {proto.values.name!r} cannot be read: {error}") from None
        return dense


@contextmanager
def _reading(proto: protos.TensorProto) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, ModelError) as error:
        raise ModelError(f"the constant {proto.name!r} cannot be read: {error}") from None


def _place(proto: protos.TensorProto) -> dict[str, str]:
    """The location, offset and length of a tensor's external data."""
    return {entry.key: _text(entry.value) for entry in proto.external_data}


def _stored_bytes(proto: protos.TensorProto) -> int:
    """Types of 2, 4 and 6 bits are packed."""
    if kind := _NARROW.get(proto.data_type):
        return ceil_divide(TensorInfo(proto.dims, np.uint8).size * kind[0], 8)
    info = TensorInfo(proto.dims, element_type(proto.data_type))
    narrow = re.match(r"(?:u?int|float)([246])(?!\d)", info.dtype.name)
    return ceil_divide(info.size * int(narrow[1]), 8) if narrow else info.nbytes


def external_tensors(messages: Iterable[Any]) -> Iterator[protos.TensorProto]:
    """All that lie within the messages. A function's are parsed only when it is called."""
    for message in messages:
        if not isinstance(message, protos.TensorProto):
            for field, value in message.ListFields():
                if field.message_type:
                    yield from external_tensors([value] if hasattr(value, "ListFields") else value)
        elif message.data_location == protos.TensorProto.EXTERNAL:
            yield message


def _steps_within(nodes: Iterable[protos.NodeProto]) -> int:
    graphs = (x.g for node in nodes for x in node.attribute if x.type == protos.AttributeProto.GRAPH)
    return sum(len(graph.node) + _steps_within(graph.node) for graph in graphs)


def _text(text: str | bytes) -> str:
    """Protocol buffers give bytes for a string that is not UTF-8."""
    return text.decode(errors="replace") if isinstance(text, bytes) else text


def _domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else _text(domain)


def _opsets(imports: Iterable[protos.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _declared(proto: protos.ValueInfoProto, is_output: bool = False) -> TensorInfo:
    """An input or output, with 1 for each open size. Exporters often leave an output's type out."""
    name, held = _text(proto.name), proto.type
    held = held.optional_type.elem_type if held.HasField("optional_type") else held
    if (kind := held.WhichOneof("value")) not in ("tensor_type", None):
        raise UnsupportedError(
            f"{name!r} is a {kind.removesuffix('_type')}; inputs and outputs must be tensors"
        )
    code = held.tensor_type.elem_type or (protos.TensorProto.FLOAT if is_output else 0)
    sizes = [x.dim_value if x.HasField("dim_value") else -1 for x in held.tensor_type.shape.dim]
    any_rank = not (held.tensor_type.HasField("shape") or is_output)
    sizes = [-1] if any_rank else sizes
    open_axes = [axis for axis, size in enumerate(sizes) if size < 0]
    given = (
        _text(x.dim_param) for x, size in zip(held.tensor_type.shape.dim, sizes, strict=False) if size < 0
    )
    names = [None if text in ("", "?") else text for text in given]
    shape = [1 if size < 0 else size for size in sizes]
    try:
        return TensorInfo(shape, element_type(code), None, name, open_axes, names, any_rank)
    except ModelError as error:
        raise ModelError(f"{'output' if is_output else 'input'} {name!r}: {error}") from None


def ordered(steps: Sequence[FileNode], outputs: Strings) -> list[FileNode]:
    """The steps that the outputs need, in running order.

    The standard asks for sorted nodes, but ONNX Runtime does not, so some tools write them unsorted.
    """
    writers: dict[str, int] = {}
    for position, step in enumerate(steps):
        for name in filter(None, step.outputs):
            require(writers.setdefault(name, position) == position, f"two layers write the tensor {name!r}")
    sources: dict[int, set[int]] = {}
    unseen = [writers[name] for name in outputs if name in writers]
    while unseen:
        if (position := unseen.pop()) not in sources:
            sources[position] = {writers[name] for name in steps[position].reads if name in writers}
            unseen += sources[position]
    return [steps[position] for position in running_order(sources, [step.name for step in steps])]
