"""Operators that are defined by a function: the model's own, and those of the standard."""

from collections.abc import Mapping, Sequence

from ulna.importers.onnx.call import Item, support
from ulna.importers.onnx.model import Body, FileNode, Model
from ulna.importers.onnx.protos import protos

_OLDEST, _ALWAYS_KNOWN = 7, 25
"""The second is the newest opset of the oldest `onnx` that Ulna works with."""


def version_refusal(step: FileNode, opsets: Mapping[str, int]) -> str:
    if step.domain not in opsets:
        return f"the model imports no version of the operator set {step.domain or 'ai.onnx'!r}"
    if step.domain or _OLDEST <= (opset := opsets[""]) <= _ALWAYS_KNOWN:
        return ""
    from ulna.importers.onnx.standard import NEWEST_OPSET, schema_of

    if opset > NEWEST_OPSET:
        return f"its opset is {opset}; the installed onnx package knows those up to {NEWEST_OPSET}"
    # An operator that has not changed since is the same in an older file.
    if opset < _OLDEST and (schema := schema_of(step, {"": _OLDEST})) and schema.since_version > opset:
        return f"its opset is {opset}; convert the model to opset {_OLDEST} or later"
    return ""


def refusal(step: FileNode, opsets: Mapping[str, int]) -> str:
    """Why the standard's function cannot stand in for a node, if it cannot."""
    from ulna.importers.onnx import standard

    return standard.refusal(step, opsets)


def expand(
    model: Model,
    step: FileNode,
    opsets: Mapping[str, int],
    inputs: Sequence[Item | None],
    local: protos.FunctionProto | None,
    wanted: Sequence[bool],
) -> Body:
    """The body that a node stands for: the `local` function's, or else the standard's."""
    if local is not None:
        unknown = set(step.protos) - {*local.attribute, *(x.name for x in local.attribute_proto)}
        support(not unknown, f"its function has no attribute {', '.join(map(repr, sorted(unknown)))}")
        return model.function(local, step.protos, opsets, wanted)
    from ulna.importers.onnx import standard

    return standard.expand(model, step, opsets, inputs, wanted)
