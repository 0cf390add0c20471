"""Which kernel does each primitive."""

import math
from functools import partial

from ulna.backends.cpu.isa.base import InstructionSet
from ulna.backends.cpu.kernels.attention import attention
from ulna.backends.cpu.kernels.compressed.product import multiply_codes, multiply_levels
from ulna.backends.cpu.kernels.compressed.rounding import MultiplyLevels, Round, round_blocks, with_rounding
from ulna.backends.cpu.kernels.convolution import convolve
from ulna.backends.cpu.kernels.depthwise import depthwise
from ulna.backends.cpu.kernels.multiply import multiply
from ulna.backends.cpu.kernels.pipeline import Pipeline, join_pipelines, pipeline
from ulna.backends.cpu.kernels.rows import rows, suits
from ulna.backends.cpu.kernels.winograd import best_tiling, winograd
from ulna.backends.parts import Recipe
from ulna.core import Refusal
from ulna.graph import Graph, Node
from ulna.kernels import SHARED
from ulna.options import Options
from ulna.primitives import Attention, Convolve, ConvolveColors, Depthwise, Multiply, MultiplyCodes, Rows
from ulna.rewrites import to_primitives
from ulna.rewrites.literals import with_literals_loaded
from ulna.rewrites.rows import join_rows

_KERNELS = {
    **SHARED,
    Convolve: convolve,
    ConvolveColors: convolve,
    Depthwise: depthwise,
    Multiply: multiply,
    MultiplyCodes: multiply_codes,
    MultiplyLevels: multiply_levels,
    Round: round_blocks,
    Pipeline: pipeline,
    Attention: attention,
    Rows: rows,
}


def lower(graph: Graph, isa: InstructionSet, options: Options) -> Graph:
    def by_lines(node: Node) -> bool:
        return isinstance(node.layer, Depthwise) or best_tiling(node, isa, options.fast_math) is None

    graph = to_primitives(graph, options.rounding, options.fast_math, whole_rows=True)
    graph = graph.derive(
        [ConvolveColors.where_suited(node) if _is_picture(node) else node for node in graph.nodes]
    )
    graph = join_rows(graph, suits)
    graph = with_rounding(graph, isa)
    graph = join_pipelines(graph, isa.level2_bytes, int(options.threads), by_lines)
    return with_literals_loaded(graph)


def _is_picture(node: Node) -> bool:
    """Whether it convolves lines of colored pixels. They are copied for their padding, which can interleave them."""
    layer = node.layer
    return (
        isinstance(layer, Convolve)
        and layer.window.rank == 2
        and layer.groups == 1
        and node.inputs[0].shape[-1] > 1
    )


def select(node: Node, isa: InstructionSet, fast_math: bool) -> Recipe | Refusal:
    if type(node.layer) is Convolve and (tiling := best_tiling(node, isa, fast_math)):
        share = math.prod(x.span / (x.size * x.taps) for x in tiling)
        return Recipe(f"winograd {tiling[0].size}x{tiling[1].size}", partial(winograd, tiling), share)
    if write := _KERNELS.get(type(node.layer)):
        return Recipe(write.__name__, write)
    return Refusal("layer", f"there is no kernel for {node.layer.kind}")
