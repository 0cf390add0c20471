"""A TFLite file's subgraphs, signatures and constants."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ulna.core import Array, InputError, TensorInfo, UnsupportedError, frozen, limits, require
from ulna.core.files import ModelFile
from ulna.core.selection import no_tensor
from ulna.graph import Graph, Value
from ulna.importers.flatbuffer import Table
from ulna.importers.tflite.schema import BUILTINS, SCHEMA
from ulna.importers.tflite.tensors import PACKED_RANGES, compressed, decode, describe, entry, stored_bytes

PRODUCTS = {"BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"}
"""Their second input is the weights."""
CALLS = ("IF", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", "WHILE")
RANDOM = ("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")


@frozen
class Variable:
    """A resource's container and name, or a subgraph's number and what in it holds the state."""

    owner: str | int
    name: str | int


class Model:
    def __init__(self, file: ModelFile) -> None:
        self.file = file
        schema = replace(SCHEMA, closed=()) if file.is_embedded else SCHEMA
        self.table = schema.root("Model", file.data, file.name)
        require(self.table.version == 3, f"{file.name} has version {self.table.version} of the schema, not 3")
        self.subgraphs = [Subgraph(self, number, table) for number, table in enumerate(self.table.subgraphs)]
        operators = sum(len(each.table.operators) for each in self.subgraphs)
        limits.check("layers", operators, "the number of layers")
        self.inlined: WeakKeyDictionary[Graph, Iterator[int]] = WeakKeyDictionary()
        """Counts the operators of subgraphs, each time that one is translated for that graph."""
        used = dict.fromkeys(buffer.file for buffer in self.table.external_buffers)
        file.read_companions(entry(self.table.external_files, at, "external file").name for at in used)

    def subgraph(self, index: int) -> "Subgraph":
        return entry(self.subgraphs, index, "subgraph")

    def main(self, signature: str | int | None) -> "Subgraph":
        """The subgraph of that number, or of the named signature, or else of the first signature."""
        if isinstance(signature, int):
            return self.subgraph(signature)
        signatures = {table.key: table.subgraph for table in self.table.signatures}
        if signature is None:
            return self.subgraph(next(iter(signatures.values()), 0))
        if signature not in signatures:
            raise InputError(f"{self.file.name} has no signature {signature!r}; it has {list(signatures)}")
        return self.subgraph(signatures[signature])

    @cached_property
    def variables(self) -> list[Variable]:
        """A resource's handle is its position here."""
        held = (kind for each in self.subgraphs for kind in (each.handles, each.variables, each.generators))
        return list(dict.fromkeys(variable for kind in held for variable in kind.values()))

    @property
    def metadata(self) -> dict[str, str | bytes]:
        """A value is text if it reads as such, less the zeros that pad it."""
        found: dict[str, str | bytes] = {}
        for each in self.table.metadata:
            buffer = entry(self.table.buffers, each.buffer, "buffer")
            contents = self.stored(buffer.data, buffer.offset, buffer.size).tobytes()
            text = contents.rstrip(b"\0").decode(errors="surrogateescape")
            found[each.name] = text if "".join(text.split()).isprintable() else contents
        return found

    def operators(self, kind: str) -> list[tuple["Subgraph", Table]]:
        """Every operator of one kind."""
        return [(each, x) for each in self.subgraphs for x in each.table.operators if self.kind(x) == kind]

    def kind(self, operator: Table) -> str:
        """A builtin operator's name in the schema, or a custom operator's own."""
        code = entry(self.table.codes, operator.code, "operator code")
        number = max(code.builtin, code.narrow_builtin)
        kind = BUILTINS[number] if 0 <= number < len(BUILTINS) else f"builtin operator {number}"
        return code.custom if kind == "CUSTOM" else kind

    def stored(self, inline: Array, offset: int, size: int) -> Array:
        """Bytes that are either in the FlatBuffer or, in a large model, after it."""
        if offset <= 1:
            return inline
        length = len(self.file.data)
        require(
            offset + size <= length, f"the file is cut short: it has {length:,} bytes, not {offset + size:,}"
        )
        return np.frombuffer(self.file.data, np.uint8, size, offset)

    def data(self, tensor: Table) -> Array:
        """A tensor's bytes. Only a constant has any."""
        if tensor.external_buffer:
            return self._external(tensor)
        if not tensor.buffer:
            return np.empty(0, np.uint8)
        buffer = entry(self.table.buffers, tensor.buffer, "buffer")
        return self.stored(buffer.data, buffer.offset, buffer.size)

    def _external(self, tensor: Table) -> Array:
        number = tensor.external_buffer
        found = [buffer for buffer in self.table.external_buffers if buffer.id == number]
        require(found, f"the model refers to external buffer {number}, which it does not list")
        if found[0].packing not in ("", "unpacked"):
            raise UnsupportedError(f"external data is packed as {found[0].packing!r}; Ulna reads it unpacked")
        location = entry(self.table.external_files, found[0].file, "external file").name
        size = found[0].size or stored_bytes(tensor, describe(tensor, constant=True).size)
        return np.frombuffer(self.file.companion(location, found[0].offset, size), np.uint8)


@dataclass(eq=False)
class Subgraph:
    """Tensors are known by their indices."""

    model: Model
    number: int
    table: Table
    _infos: dict[int, TensorInfo] = field(default_factory=dict)
    _constants: dict[int, Value] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> list[int]:
        return self.table.inputs.tolist()

    @cached_property
    def outputs(self) -> list[int]:
        return self.table.outputs.tolist()

    @cached_property
    def operators(self) -> list[Table]:
        return self.table.operators

    def cut(self, tensors: Sequence[str | int]) -> None:
        """Makes these its outputs, and drops the operators that neither they nor the model's variables need."""
        self.outputs = list(map(self._index, tensors))
        needed, kept = set(self.outputs), []
        for operator in reversed(self.operators):
            if self._may_change_variables(operator) or not needed.isdisjoint(operator.outputs.tolist()):
                needed.update(operator.inputs.tolist())
                kept.append(operator)
        self.operators = kept[::-1]

    def _index(self, tensor: str | int) -> int:
        names = [each.name for each in self.table.tensors]
        found = [index for index, name in enumerate(names) if tensor in (index, name)]
        if not found:
            raise no_tensor(tensor, names)
        if len(found) > 1:
            raise InputError(f"several tensors are named {tensor!r}; give one of their indices, {found}")
        return found[0]

    def _may_change_variables(self, operator: Table) -> bool:
        if self.model.kind(operator) in {"ASSIGN_VARIABLE", *CALLS}:
            return bool(self.model.variables)
        return any(index in self.variables for index in operator.inputs.tolist())

    @cached_property
    def written(self) -> set[int]:
        """The tensors that get their values as the model runs."""
        outputs = (index for operator in self.table.operators for index in operator.outputs.tolist())
        return {*self.inputs, *outputs, *self.variables}

    @cached_property
    def dequantized_weights(self) -> dict[int, int]:
        """The constant behind each result of a DEQUANTIZE that only products read. They take it as it is stored."""
        sources, others = {}, set(self.outputs)
        writes = Counter([*self.inputs, *self.variables])
        for each in self.operators:
            kind, inputs, outputs = self.model.kind(each), each.inputs.tolist(), each.outputs.tolist()
            others.update(inputs[:1] + inputs[2:] if kind in PRODUCTS else inputs)
            writes.update(outputs)
            if kind == "DEQUANTIZE" and len(inputs) == len(outputs) == 1 and inputs[0] not in self.written:
                sources[outputs[0]] = inputs[0]
        return {
            result: source
            for result, source in sources.items()
            if result not in others
            and writes[result] == 1
            and self.tensor(result).type == "float32"
            and self.tensor(source).type == "int8"
            and self.tensor(source).quantization
        }

    def operands(self, operator: Table) -> list[int]:
        """Its inputs, with hybrid weights in place of those that are dequantized for it."""
        return [self.dequantized_weights.get(index, index) for index in operator.inputs.tolist()]

    @cached_property
    def variables(self) -> dict[int, Variable]:
        """The tensors that recurrent operators update in place, less any that the caller feeds."""
        found = {index for index, tensor in enumerate(self.table.tensors) if tensor.is_variable}
        return {index: Variable(self.number, index) for index in sorted(found - set(self.inputs))}

    @cached_property
    def generators(self) -> dict[Table, Variable]:
        """The counter of each operator that draws random numbers."""
        drawing = (each for each in self.table.operators if self.model.kind(each) in RANDOM)
        return {each: Variable(self.number, f"generator {number}") for number, each in enumerate(drawing)}

    @cached_property
    def list_updates(self) -> dict[Table, tuple[Table, Table]]:
        """Each CONCATENATION of an item between two SLICEs of one tensor that nothing else reads.

        That is how the converter sets an item of a TensorList.
        """
        operators = self.operators
        uses = Counter([*self.outputs, *(index for each in operators for index in each.inputs.tolist())])
        slices = {
            int(each.outputs[0]): each
            for each in operators
            if self.model.kind(each) == "SLICE" and len(each.inputs) == 3 and len(each.outputs) == 1
        }
        updates = {}
        for each in operators:
            if self.model.kind(each) == "CONCATENATION" and len(each.inputs) == 3:
                head, tail = (slices.get(i) if uses[i] == 1 else None for i in each.inputs[::2].tolist())
                if head and tail and head.inputs[0] == tail.inputs[0]:
                    updates[each] = head, tail
        return updates

    @cached_property
    def handles(self) -> dict[int, Variable]:
        """The resource that each VAR_HANDLE's output stands for."""
        handles = {}
        for operator in self.table.operators:
            if self.model.kind(operator) == "VAR_HANDLE":
                options = options_of(operator, "VarHandle")
                variable = Variable(options.container, options.name)
                handles.update(dict.fromkeys(operator.outputs.tolist(), variable))
        return handles

    def tensor(self, index: int) -> Table:
        return entry(self.table.tensors, index, "tensor")

    def name(self, operator: Table) -> str:
        """Operators have no names, so each takes that of its first output."""
        name = self.tensor(int(operator.outputs[0])).name if len(operator.outputs) else ""
        return name or self.model.kind(operator)

    def info(self, index: int) -> TensorInfo:
        if index not in self._infos:
            tensor = self.tensor(index)
            if index in self.variables and not self.model.file.is_embedded and self.model.data(tensor).any():
                raise UnsupportedError(
                    f"the variable {tensor.name!r} has values in the file; it needs to start as zeros"
                )
            self._infos[index] = describe(tensor, constant=index not in self.written)
        return self._infos[index]

    def constant(self, index: int, imaginary: bool = False) -> Value:
        if index not in self._constants:
            quantization = self.tensor(index).quantization
            in_blocks = quantization and quantization.details
            self._constants[index] = (
                self._compressed(index) if in_blocks else Value(self.info(index), self.array(index))
            )
        value = self._constants[index]
        if value.dtype.kind != "c":
            return value
        part = self.array(index).imag if imaginary else self.array(index).real
        return Value(value.info.with_type(part.dtype), part)

    def weights(self, index: int) -> Value:
        """As `constant`, for an operator that computes with floats. Codes of fewer than 8 bits then stay packed."""
        is_narrow = self.tensor(index).type in PACKED_RANGES and self.info(index).quantization
        return self._compressed(index) if is_narrow else self.constant(index)

    def _compressed(self, index: int) -> Value:
        tensor, info = self.tensor(index), self.info(index)
        if info.quantization:
            scales, zeros = info.quantization.spread(info.rank)
            block = info.quantization.block(info.shape)
        else:
            blocks = tensor.quantization.details
            # Without a shape, a block is a run along the last axis.
            block = tuple(blocks.block_shape.tolist()) or (*[1] * (info.rank - 1), blocks.block)
            scales = self.info(blocks.scales).dequantize(self.array(blocks.scales))
            zeros = (
                self.array(blocks.zero_points) if blocks.zero_points >= 0 else np.zeros(scales.size, np.uint8)
            )
        return compressed(tensor, info, self.model.data(tensor), block, scales, zeros)

    def array(self, index: int) -> Array:
        return decode(self.tensor(index), self.info(index), self.model.data(self.tensor(index)))


def options_of(operator: Table, kind: str) -> Any:
    """The operator's options of that kind, or the defaults. As in LiteRT, those of another kind count as absent."""
    stored = (table for table in (operator.options, operator.more_options) if table)
    return next((table for table in stored if table.kind == kind), None) or SCHEMA.defaults(kind)
