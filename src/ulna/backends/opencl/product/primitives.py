"""`Convolve` and `Multiply` as products."""

import math
from dataclasses import replace
from functools import partial

from ulna.backends.opencl.frame import OpenclFrame
from ulna.backends.opencl.image import Image
from ulna.backends.opencl.product.choices import tiles
from ulna.backends.opencl.product.compressed import DECODING, Decoded, HalfCodes
from ulna.backends.opencl.product.gated import Gated, Scaled
from ulna.backends.opencl.product.grouped import Bundled, mended
from ulna.backends.opencl.product.interleaved import Interleaved
from ulna.backends.opencl.product.kernel import Block, Mend
from ulna.backends.opencl.product.operands import Matrix, Weights, Windows, piece
from ulna.backends.opencl.product.persistent import Persistent
from ulna.backends.opencl.product.separable import Filtered, Separable
from ulna.backends.opencl.product.tiles import Problem, TileSchedule, Tiling
from ulna.backends.opencl.target import ALIGNMENT, Target
from ulna.backends.parts import Workload
from ulna.graph import Node
from ulna.kernels.frame import flat_offset
from ulna.kernels.weights import is_hybrid
from ulna.layers.window import Window
from ulna.loops import F16, F32, INDEX, Type
from ulna.primitives import Convolve, Fusing


def _image(workload: Workload) -> Image:
    primitive, view = workload.node.layer, workload.inputs[0]
    if isinstance(primitive, Convolve):
        return Image.of(view, primitive.window)
    return Image.of(replace(view, shape=view.shape[-2:], strides=view.strides[-2:]), Window())


def problem_of(workload: Workload, target: Target) -> Problem:
    node, primitive, image = workload.node, workload.node.layer, _image(workload)
    left = primitive.depthwise.output if isinstance(primitive, Separable) else node.inputs[0]
    x, weights, output = (Type.of(value.dtype) for value in (left, node.inputs[1], node.output))
    if x.is_float:
        rounds = target.rounds_halves and output == F16
        widens = is_hybrid(node) and x == F16 and target.multiplier(F16).unit > 1
        is_half = weights == F16 or widens or isinstance(primitive, HalfCodes)
        x = F16 if is_half and (x == F16 or rounds) else F32
    shape = node.output.shape
    *leading, columns = primitive.product_shape(shape) if isinstance(primitive, Interleaved) else shape
    output_bytes = output.bytes
    if isinstance(primitive, Convolve):
        columns, output_bytes = node.inputs[1].shape[0], output_bytes * primitive.elements_for_a_sum
        channels = node.inputs[1].shape[-1]
        sizes = primitive.groups, math.prod(leading), channels * image.taps, columns // primitive.groups
    else:
        channels = left.shape[-1]
        sizes = math.prod(leading[:-1]), leading[-1], channels, columns
    most = ALIGNMENT // x.bytes
    if isinstance(primitive, Separable):
        loads = 2 * math.prod(primitive.depthwise.inputs[1].shape[1:])
    elif isinstance(primitive, Gated):
        loads = 2
    else:
        loads = most // piece(workload.inputs[0], image, channels, most)
    packed = isinstance(primitive, Convolve)
    decoding = DECODING * (isinstance(primitive, HalfCodes) or is_hybrid(node))
    stored = packed and loads == 1 and left.dtype == x.dtype and not decoding
    return Problem(*sizes, x, output_bytes, loads, packed, *_finishing(node), decoding, stored, image.taps)


def _finishing(node: Node) -> tuple[int, int]:
    """For each element of the output: roughly how many operations its epilogue takes, and the bytes that it reads."""
    assert isinstance(node.layer, Fusing)
    expression = node.layer.expression.rewrite(lambda part: part.args[1] if part.op == "function" else None)
    parts = [part for part in expression.walk() if part.args and part.type != INDEX]
    whole = (
        part.type.bytes
        for part in parts
        if part.op == "load" and part.data.info.size == node.output.info.size
    )
    functions = (12 if part.data == "gelu" else 4 for part in node.layer.expression.find("function"))
    return len(parts) + sum(functions), sum(whole)


def schedules(workload: Workload, target: Target) -> list[TileSchedule]:
    return tiles(problem_of(workload, target), target)


def _tiling(frame: OpenclFrame) -> Tiling:
    problem, tile = problem_of(frame.workload, frame.target), frame.schedule
    return Tiling(problem, tile, tile.multiplier(problem.element, frame.target))


def _block(frame: OpenclFrame) -> Block:
    return Block.of_work_group(frame, _tiling(frame))


def _weights(block: Block, primitive: Convolve) -> Weights:
    return Weights(block.frame, block.tiling, primitive).of_block(block.batch, block.column_block)


def convolve(frame: OpenclFrame) -> None:
    primitive, tiling, image = frame.node.layer, _tiling(frame), _image(frame.workload)
    assert isinstance(primitive, Convolve)

    def windows(block: Block) -> Windows:
        first = block.batch * (frame.node.inputs[1].shape[-1] * image.channel_stride)
        return Windows(frame, tiling, image, first, primitive.zero_point)

    if tiling.tile.consumers:
        Persistent(frame, tiling, Weights(frame, tiling, primitive)).compute(windows, _mending(frame, image))
    else:
        block = Block.of_work_group(frame, tiling)
        block.compute(windows(block), _weights(block, primitive), _mending(frame, image))


def _mending(frame: OpenclFrame, image: Image) -> Mend:
    primitive = frame.node.layer
    if isinstance(primitive, Interleaved):
        return lambda runs: [primitive.placed(frame.node.output.shape[-1], run) for run in runs]
    return partial(mended, frame, image) if isinstance(primitive, Bundled) else list


def separable(frame: OpenclFrame) -> None:
    primitive, block = frame.node.layer, _block(frame)
    assert isinstance(primitive, Separable)
    block.compute(Filtered(frame, block.tiling, primitive), _weights(block, primitive))


def gated(frame: OpenclFrame) -> None:
    primitive, block = frame.node.layer, _block(frame)
    assert isinstance(primitive, Gated)
    block.compute(Scaled(frame, block.tiling), _weights(block, primitive))


def multiply(frame: OpenclFrame) -> None:
    block = _block(frame)
    first = flat_offset(frame.inputs[0], block.batch, slice(-2))
    block.compute(
        Windows(frame, block.tiling, _image(frame.workload), first),
        Matrix(frame, block.tiling, block.batch, block.column_block),
    )


def multiply_codes(frame: OpenclFrame) -> None:
    block = _block(frame)
    first = flat_offset(frame.inputs[0], block.batch, slice(-2))
    block.compute(
        Windows(frame, block.tiling, _image(frame.workload), first),
        Decoded(frame, block.tiling, block.column_block),
    )
