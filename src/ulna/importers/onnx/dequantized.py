"""Joins a DequantizeLinear of compressed weights with the operators that read it, before either is translated.

By itself it would be folded into floats. A joined node has the weights as an attribute, still packed.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ulna.core import Array
from ulna.importers.compressed import Codes
from ulna.importers.onnx.model import Body, FileNode, Narrow, ordered

PRODUCT, GATHER = "DequantizeLinear+MatMul", "DequantizeLinear+Gather"
_GEMM_ATTRIBUTES = {"alpha": float, "beta": float, "transA": int, "transB": int}


def with_compressed_weights(body: Body) -> Body:
    return _rewritten(body, {}, {}) if body.constants else body


def _rewritten(body: Body, writers: Mapping[str, FileNode], constants: Mapping[str, Array | Narrow]) -> Body:
    """Takes the nodes and constants of the graphs round it."""
    if any(name in writers or name in constants for name in body.defined):
        writers, constants = (
            {},
            {},
        )  # The standard allows no name twice, so such a file is just translated as it is.
    writers = {**writers, **{name: step for step in body.steps for name in step.outputs if name}}
    constants, added = {**constants, **body.constants}, dict[str, Array]()

    def rewritten(step: FileNode) -> FileNode:
        if joined := _joined(step, writers, constants):
            if not isinstance(zeros := constants.get([*joined.inputs, ""][2]), Narrow):
                return joined
            # As plain bytes, they need none of `ml_dtypes`' types, which are slow to import.
            added[name := f"{joined.inputs[2]}\0levels"] = zeros.levels
            return replace(joined, inputs=(*joined.inputs[:2], name, *joined.inputs[3:]))
        inner = {
            name: _rewritten(x, writers, constants)
            for name, x in step.attributes.items()
            if isinstance(x, Body)
        }
        return (
            step
            if [*inner.values()] == step.bodies
            else replace(step, attributes={**step.attributes, **inner})
        )

    if (steps := list(map(rewritten, body.steps))) == list(body.steps):
        return body
    return replace(body, constants={**body.constants, **added}, steps=ordered(steps, body.outputs))


def _has(step: FileNode, inputs: tuple[int, ...], **attributes: type) -> bool:
    """Whether it has one of those numbers of inputs, and no attributes but those."""
    is_plain = all(type(x) is attributes.get(name) for name, x in step.attributes.items())
    return is_plain and len(step.inputs) in inputs and len(step.outputs) == 1


def _matrix(constant: Array | Narrow | None, in_blocks: bool) -> Codes | None:
    """Bytes with a scale for each channel are left to `Quantization`, since they may be part of an 8-bit layer."""
    if constant is None or len(constant.shape) != 2 or 0 in constant.shape:
        return None
    if isinstance(constant, Narrow):
        return constant.codes
    if not in_blocks or constant.dtype not in (np.int8, np.uint8):
        return None
    return Codes(constant.reshape(-1).view(np.uint8), constant.shape, 8, constant.dtype == np.int8)


def _joined(
    step: FileNode, writers: Mapping[str, FileNode], constants: Mapping[str, Array | Narrow]
) -> FileNode | None:
    def node(operator: str, inputs: list[str], **attributes: Any) -> FileNode:
        return replace(step, operator=operator, inputs=tuple(inputs), attributes=attributes, protos={})

    given = step.attributes
    if step.kind == "com.microsoft.GatherBlockQuantized":
        if not _has(step, (3, 4), bits=int, block_size=int, gather_axis=int, quantize_axis=int):
            return None
        table = _matrix(constants.get(step.inputs[0]), in_blocks=False)
        if (
            not table
            or given.get("gather_axis", 0) not in (0, -2)
            or given.get("quantize_axis", 1) not in (1, -1)
        ):
            return None
        block = given.get("block_size", 128) or table.shape[1]
        return node(GATHER, list(step.inputs[1:]), weights=table, block=block)
    is_gather = step.kind == "Gather" and _has(step, (2,), axis=int) and given.get("axis", 0) == 0
    is_gemm = step.kind == "Gemm" and _has(step, (2, 3), **_GEMM_ATTRIBUTES) and not given.get("transA")
    if not (is_gather or is_gemm or (step.kind == "MatMul" and _has(step, (2,)))):
        return None
    source, depth_axis = writers.get(step.inputs[not is_gather]), int(is_gather or bool(given.get("transB")))
    if source and source.kind == "Transpose" and _has(source, (1,), perm=tuple) and not is_gather:
        if source.attributes.get("perm", (1, 0)) != (1, 0):
            return None
        source, depth_axis = writers.get(source.inputs[0]), 1 - depth_axis
    if not source or source.kind != "DequantizeLinear" or not _has(source, (2, 3), axis=int, block_size=int):
        return None
    block, axis = source.attributes.get("block_size", 0), source.attributes.get("axis", 1)
    weights, scales = _matrix(constants.get(source.inputs[0]), block > 0), constants.get(source.inputs[1])
    if not weights or scales is None or block < 0 or not -2 <= axis < 2:
        return None
    # The scales may vary along the depth only in blocks.
    if (axis % 2 == depth_axis) != bool(block) and (block or scales.shape not in ((), (1,))):
        return None
    inputs = [step.inputs[is_gather], *(*source.inputs, "")[1:3], *step.inputs[2:]]
    factors = {name: given[name] for name in ("alpha", "beta") if name in given}
    layout = {} if is_gather else {"transposed": not depth_axis}
    block = block or weights.shape[depth_axis]
    return node(GATHER if is_gather else PRODUCT, inputs, weights=weights, block=block, **layout, **factors)
