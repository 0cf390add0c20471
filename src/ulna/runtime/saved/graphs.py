"""A graph as JSON, with its arrays in blocks. A layer is stored as its public name and all its parameters."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, Literal, get_args, get_origin

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

from ulna import layers
from ulna.core import Array, ModelError, Quantization, TensorInfo, UnsupportedError, limits, require
from ulna.core.budget import current_budget, one_budget
from ulna.core.packages import add_numpy_types
from ulna.graph import Graph, Layer, Value
from ulna.runtime.saved.container import Container, Span, Writer

Record = dict[str, Any]

LAYERS: dict[str, Any] = {
    name: kind
    for name, kind in vars(layers).items()
    if name in layers.__all__ and isinstance(kind, type) and issubclass(kind, Layer)
}
_LATER = "It comes from a later release of Ulna; upgrade, or compile the model again with this one"


class Encoder:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._shared: list[tuple[int, Span]] = []

    def share(self, contents: memoryview) -> Span:
        """Adds a block. An array that is a view of `contents` will point into it, and take no more room."""
        span = self._writer.add(contents)
        self._shared.append((byte_bounds(np.frombuffer(contents, np.uint8))[0], span))
        return span

    def graph(self, graph: Graph) -> Record:
        numbers: dict[Value, int] = {}

        def number(x: Value) -> int:
            return numbers.setdefault(x, len(numbers))

        inputs = [
            {"name": name, "tensor": number(x), **_axes_record(x.info.open_axes, x.info.axis_names)}
            | ({"initial": self._array(graph.states[name])} if name in graph.states else {})
            for name, x in graph.inputs.items()
        ]
        nodes = [
            {"name": node.name, **self._layer(node.layer)}
            | {"inputs": list(map(number, node.inputs)), "outputs": list(map(number, node.outputs))}
            for node in graph.nodes
        ]
        outputs = [
            {"name": name, "tensor": number(x), **_axes_record(axes, axes.values())}
            for name, x in graph.outputs.items()
            for axes in [graph.open_output_axes.get(name, {})]
        ]
        by_layer = {node.name: node.output for node in graph.nodes}
        names = {
            name: numbers[x]
            for name, x in graph.names.items()
            if x in numbers and x is not (graph.inputs.get(name) or by_layer.get(name))
        }
        return {
            "tensors": list(map(self._tensor, numbers)),
            "inputs": inputs,
            "nodes": nodes,
            "outputs": outputs,
        } | ({"names": names} if names else {})

    def _tensor(self, x: Value) -> Record:
        record: Record = {"shape": x.shape, "dtype": _name(x.dtype)}
        if x.info.quantization:
            record["quantization"] = self._quantization(x.info.quantization)
        return record if x.constant is None else record | {"constant": self._array(x.constant)}

    def _quantization(self, quantization: Quantization) -> Record:
        if quantization.axis is None:
            return {"scale": quantization.scale, "zero_point": quantization.zero_point}
        zero_points = np.array(quantization.zero_points, "<i4")
        return {
            "axis": int(quantization.axis),
            "scales": self._writer.add(np.array(quantization.scales, "<f4").tobytes()),
            "zero_points": self._writer.add(zero_points.tobytes()) if zero_points.any() else None,
        }

    def _array(self, array: Array) -> Record:
        """Axes keep their order in memory, since the order of a float sum on `reference` follows it."""
        array = np.asarray(array)
        if array.dtype.hasobject:
            if not all(isinstance(x, str) for x in array.flat):
                raise UnsupportedError("a constant holds Python objects; only numbers and text can be saved")
            return {"strings": array.ravel().tolist()}
        low, high = byte_bounds(array)
        for address, (offset, size) in self._shared:
            if array.dtype.isnative and address <= low <= high <= address + size:
                return {"offset": offset + array.ctypes.data - address, "strides": array.strides}
        distinct = array[*(slice(None if stride else 1) for stride in array.strides), ...]
        dense = distinct.nbytes == high - low and array.ctypes.data == low and array.dtype.isnative
        packed = distinct if dense else distinct.astype(array.dtype.newbyteorder("="), "K")
        halved = _fits_float16(packed) and packed.size == array.size
        packed = packed.astype(np.float16) if halved else packed
        offset, _ = self._writer.add(packed.ravel("K").view(np.uint8).data)
        record = {"offset": offset, "strides": np.broadcast_to(packed, array.shape).strides}
        return record | {"dtype": "float16"} if halved else record

    def _layer(self, layer: Layer) -> Record:
        name = type(layer).__name__
        if LAYERS.get(name) is not type(layer):
            raise UnsupportedError(f"{name} is not one of ulna.layers, and only those can be saved")
        parameters = {x.name: self._parameter(getattr(layer, x.name)) for x in fields(LAYERS[name])}
        return {"layer": name, "parameters": parameters}

    def _parameter(self, x: Any) -> Any:
        match x:
            case np.generic() | np.ndarray():
                return self._parameter(x.tolist())
            case float() if not math.isfinite(x):
                return {"float": str(x)}
            case None | int() | float() | str():
                return x
            case tuple() | list() | range():
                return list(map(self._parameter, x))
            case np.dtype() | type():
                return {"dtype": _name(np.dtype(x))}
            case Quantization():
                return {"quantization": self._quantization(x)}
            case Layer():
                return self._layer(x)
            case Graph():
                return {"graph": self.graph(x)}
        raise UnsupportedError(f"a layer has the parameter {x!r}, of a type that cannot be saved")


def _fits_float16(array: Array) -> bool:
    """Weights that a model stored as float16 are widened on import, and would make the file twice its size."""
    if array.dtype != np.float32 or array.size < 64:
        return False
    with np.errstate(over="ignore"):
        return all(np.array_equal(x, x.astype(np.float16)) for x in (array.flat[:64], array))


def _name(dtype: np.dtype[Any]) -> str:
    if dtype.name not in np.sctypeDict:
        raise UnsupportedError(f"a tensor of {dtype} cannot be saved; only numbers, and text as objects, can")
    return dtype.name


def _integers(numbers: tuple[int, ...]) -> list[int]:
    return list(map(int, numbers))


class Decoder:
    """Builds through `Graph`'s own methods, so that each layer is validated as an imported one is."""

    def __init__(self, file: Container) -> None:
        self._file = file

    @one_budget()
    def graph(self, record: Record, depth: int = 0) -> Graph:
        limits.check("nesting", depth, "the depth of nested graphs")
        graph, tensors = Graph(), record["tensors"]
        infos = list(map(self._info, tensors))
        values = {
            number: Value(info, self._array(tensor["constant"], info))
            for number, (tensor, info) in enumerate(zip(tensors, infos, strict=True))
            if "constant" in tensor
        }
        for port in record["inputs"]:
            name, info = _text(port["name"]), infos[port["tensor"]]
            values[port["tensor"]] = graph.input(
                name, info.shape, info.dtype, info.quantization, *_axes(port)
            )
            if "initial" in port:
                graph.states[name] = self._array(port["initial"], info)
        for node in record["nodes"]:
            wanted = [infos[number] for number in node["outputs"]]
            outputs = graph.add_many(
                self._layer(node, depth),
                *(values[number] for number in node["inputs"]),
                name=_text(node["name"]),
                stored=[(info.dtype, info.quantization) for info in wanted],
            )
            if [x.info for x in outputs] != wanted:
                raise ValueError(f"layer {node['name']!r} does not give the tensors that are stored for it")
            values.update(zip(node["outputs"], outputs, strict=True))
        for port in record["outputs"]:
            graph.output(values[port["tensor"]], _text(port["name"]), *_axes(port))
        graph.names = {_text(name): values[number] for name, number in record.get("names", {}).items()}
        require(graph.states.keys() <= graph.outputs.keys(), f"{self._file.name} has a state with no output")
        return graph

    def _info(self, record: Record) -> TensorInfo:
        quantization = self._quantization(record["quantization"]) if "quantization" in record else None
        return TensorInfo(record["shape"], _dtype(record["dtype"]), quantization)

    def _quantization(self, record: Record) -> Quantization:
        if "axis" not in record:
            return Quantization(record["scale"], record["zero_point"])
        zero_points = record["zero_points"] and np.frombuffer(self._file.block(record["zero_points"]), "<i4")
        scales = np.frombuffer(self._file.block(record["scales"]), "<f4")
        return Quantization(scales, 0 if zero_points is None else zero_points, record["axis"])

    def _array(self, record: Record, info: TensorInfo) -> Array:
        if info.dtype.hasobject:  # Never from the file's bytes, which would be taken for addresses.
            return np.array(list(map(_text, record["strings"])), object).reshape(info.shape)
        offset, strides = record["offset"], record["strides"]
        stored = {"float16": np.dtype(np.float16)}[record["dtype"]] if "dtype" in record else info.dtype
        reaches = [(size - 1) * stride for size, stride in zip(info.shape, strides, strict=True)]
        if info.size:  # NumPy checks this too, but its arithmetic can overflow.
            first = offset + sum(min(reach, 0) for reach in reaches)
            self._file.block((first, sum(map(abs, reaches)) + stored.itemsize))
        if stored != info.dtype:
            current_budget().spend(info.nbytes)
        whole = np.frombuffer(self._file.data, np.uint8)
        return np.ndarray(info.shape, stored, whole, offset, strides).astype(info.dtype, copy=False)

    def _layer(self, record: Record, depth: int) -> Layer:
        name, parameters = record["layer"], record["parameters"]
        require(name in LAYERS, f"{self._file.name} has a layer of the kind {name!r}. {_LATER}")
        if unknown := parameters.keys() - {x.name for x in fields(LAYERS[name])}:
            raise ModelError(f"{self._file.name} gives {name} the parameter {min(unknown)!r}. {_LATER}")
        parameters = {key: self._parameter(x, depth) for key, x in parameters.items()}
        for field in fields(LAYERS[name]):
            if field.name in parameters and not _fits(parameters[field.name], field.type):
                raise TypeError(f"{name}.{field.name} cannot be {parameters[field.name]!r:.80}")
        return LAYERS[name](**parameters)

    def _parameter(self, x: Any, depth: int) -> Any:
        match x:
            case list():
                return tuple(self._parameter(each, depth) for each in x)
            case {"float": text}:
                return float(text)
            case {"dtype": name}:
                return _dtype(name)
            case {"quantization": record}:
                return self._quantization(record)
            case {"graph": record}:
                return self.graph(record, depth + 1)
            case Mapping():
                return self._layer(dict(x), depth)
        return x


def _fits(x: Any, annotation: Any) -> bool:
    """Layers check their parameters' values, but take their types on trust."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if annotation == DTypeLike:
        return isinstance(x, np.dtype) or (isinstance(x, str) and x in np.sctypeDict)
    if origin is Literal:
        return x in parts
    if origin is tuple:
        parts = parts[:1] * len(x) if parts[-1] is ... and isinstance(x, tuple) else parts
        return isinstance(x, tuple) and len(x) == len(parts) and all(map(_fits, x, parts))
    if origin:
        return any(_fits(x, member) for member in parts)
    if annotation in (bool, int, float) and isinstance(x, int):
        return x in (0, 1) if annotation is bool else abs(x) <= 2**64
    return isinstance(x, annotation)


def _axes_record(axes: Iterable[int], names: Iterable[str | None]) -> dict[str, Any]:
    named = list(names)
    return {"open_axes": _integers(tuple(axes)), **({"axis_names": named} if any(named) else {})}


def _axes(port: dict[str, Any]) -> tuple[list[int], list[str | None]]:
    names = port.get("axis_names", [None] * len(port["open_axes"]))
    if len(names) != len(port["open_axes"]):
        raise ValueError("the names of some open axes do not match them in number")
    return port["open_axes"], [None if name is None else _text(name) for name in names]


def _text(text: object) -> str:
    """JSON can spell half of a character, which nothing else can then write."""
    return str(text).encode(errors="replace").decode()


def _dtype(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        add_numpy_types()
    dtype = np.dtype(np.sctypeDict[name])
    if not dtype.itemsize or dtype.kind in "mM":
        raise TypeError(f"a tensor cannot hold {name}")
    return dtype
