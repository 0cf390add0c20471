"""What the `onnx` package knows: the standard's schemas and functions.

It is slow to import, so it is imported only for a model that needs it. See `protos`.
"""

from collections.abc import Mapping, Sequence

import onnx
from onnx.defs import OpSchema

from ulna.core import ModelError, require
from ulna.core.sizes import is_open
from ulna.importers.onnx.call import Item
from ulna.importers.onnx.model import Body, FileNode, Model
from ulna.importers.onnx.tensor import Tensor

NEWEST_OPSET = onnx.defs.onnx_opset_version()


def _is_function(schema: OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def function_names() -> list[str]:
    """The operators that the standard defines by a function."""
    return [f"{x.domain}.{x.name}".lstrip(".") for x in filter(_is_function, onnx.defs.get_all_schemas())]


def schema_of(step: FileNode, opsets: Mapping[str, int]) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(step.operator, opsets[step.domain], step.domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def refusal(step: FileNode, opsets: Mapping[str, int]) -> str:
    """Why the standard's function cannot stand in for a node, if it cannot."""
    schema = schema_of(step, opsets)
    if schema is None or not _is_function(schema):
        return "Ulna does not have this operator"
    known = {name: int(x.type) for name, x in schema.attributes.items()}  # type: ignore[call-overload]
    unknown = [name for name, proto in step.protos.items() if known.get(name) != proto.type]
    return f"Ulna does not understand its attribute {', '.join(map(repr, unknown))}" if unknown else ""


def expand(
    model: Model,
    step: FileNode,
    opsets: Mapping[str, int],
    inputs: Sequence[Item | None],
    wanted: Sequence[bool],
) -> Body:
    schema = schema_of(step, opsets)
    assert schema
    defaults = {name: x.default_value for name, x in schema.attributes.items() if x.default_value.type}
    function = onnx.FunctionProto.FromString(_definition(schema, step, opsets[step.domain], inputs))
    require(function.output, "the standard does not define it for these inputs and attributes")
    return model.function(function, {**defaults, **step.protos}, opsets, wanted)


def _definition(schema: OpSchema, step: FileNode, opset: int, inputs: Sequence[Item | None]) -> bytes:
    # onnx builds some bodies in C++, which trusts the node to have what the schema requires.
    require(schema.min_input <= len(inputs) <= schema.max_input, f"it cannot have {len(inputs)} inputs")
    require(schema.min_output <= len(step.outputs) <= schema.max_output, "it has the wrong number of outputs")
    for formal, item in zip(schema.inputs, inputs, strict=False):
        optional = formal.option == OpSchema.FormalParameterOption.Optional
        require(optional or item is not None, f"it has no {formal.name!r}")
    for name, attribute in schema.attributes.items():
        require(name in step.protos or not attribute.required, f"it has no {name!r}")
    if schema.has_function:  # type: ignore[attr-defined]
        versions = schema.function_opset_versions  # type: ignore[attr-defined]
        return schema.get_function_with_opset_version(_nearest(versions, opset))  # type: ignore[attr-defined]
    names = [name if item is not None else "" for name, item in zip(step.inputs, inputs, strict=True)]
    node = onnx.NodeProto(op_type=step.operator, domain=step.domain, input=names, output=step.outputs)
    for name, proto in step.protos.items():
        node.attribute.append(proto)
        node.attribute[-1].name = name
    version = _nearest(schema.context_dependent_function_opset_versions, opset)  # type: ignore[attr-defined]
    try:
        return schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, node.SerializeToString(), [_type(item).SerializeToString() for item in inputs]
        )
    except (RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"the standard does not define it for these inputs: {error}") from None


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type(item: Item | None) -> onnx.TypeProto:
    if isinstance(item, Tensor):
        shape = [None if is_open(size) else size for size in item.shape]
        return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(item.dtype), shape)
    if item is None:
        return onnx.TypeProto()
    # A sequence's tensors may differ in shape, and an empty one has no type to tell.
    code = onnx.helper.np_dtype_to_tensor_dtype(item[0].dtype) if item else onnx.TensorProto.UNDEFINED
    return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(code, None))
