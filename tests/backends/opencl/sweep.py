"""Runs cases on `opencl` and prints what is wrong, in a process of its own so that it can be under Oclgrind.

python -m tests.backends.opencl.sweep layers
python -m tests.backends.opencl.sweep schedules --seeds 3 --emulate mma
python -m tests.backends.opencl.sweep open --seeds 3 --large
"""

import argparse
import math
import os
import random
import re
import zlib
from contextlib import nullcontext
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

from tests.backends.opencl.emulation import CHAINING, EMULATED, MOST_WORK_ITEMS, WIDELY_EMULATED
from tests.backends.opencl.open_cases import (
    EMPTY_SIZES,
    LARGE_SIZES,
    PLAIN_CASES,
    SIZES,
    WINDOW_CASES,
    OpenBatch,
)
from tests.layers.batch import faults
from tests.layers.case import HYBRID, bias, cases, weights, x
from tests.layers.cases import CASES, ROUNDED, compressed
from tests.layers.cases.formulas import FORMULAS
from tests.shards import shard
from ulna import Quantization, TensorInfo
from ulna.backends.opencl import isa
from ulna.backends.opencl.device import Device
from ulna.backends.opencl.tuner import Tuner
from ulna.layers import Binary, Convolution, FullyConnected, MatrixProduct, Pool, Reduce, Softmax
from ulna.loops.opencl import Arithmetic

TYPES = ("float32", "float16", "uint8", "int8")
BATCH = 30
EMULATIONS = {"mma": (EMULATED, 64), "wgmma": (WIDELY_EMULATED, MOST_WORK_ITEMS), "chains": (CHAINING, 64)}
"""Each with the largest work-group to use."""


def filtered(name, layer, image, outputs, *size):
    filters = weights(outputs, *size, image[-1] // layer.groups, axis=0)
    return cases(name, layer, x(*image), filters, bias(outputs), types=TYPES)


@dataclass(frozen=True)
class Bottleneck:
    """A depthwise convolution and a pointwise one, with a residual if the stride allows. It acts as a case."""

    stride: int
    type: str

    def __str__(self):
        return f"bottleneck-{self.stride}-{self.type}"

    def add_to(self, graph):
        noise, quantized = np.random.default_rng(self.stride), "int" in self.type

        def stored(scale, zero_point):
            shift = 128 * (self.type == "uint8")
            return {
                "dtype": self.type,
                "quantization": Quantization(scale, zero_point + shift) if quantized else None,
            }

        def drawn(scale, *shape):
            info = TensorInfo(shape, **stored(scale, 3))
            return info.quantize(noise.uniform(-100 * scale, 100 * scale, shape)), info.quantization

        def convolve(layer, y, *shape):
            offsets = noise.uniform(-1, 1, shape[0]).astype(np.float32)
            return graph.add(layer, y, graph.constant(*drawn(0.003, *shape)), offsets, **stored(0.04, -20))

        image, quantization = drawn(0.02, 2, 5, 6, 48)
        first = graph.input(f"{self}:x", image.shape, image.dtype, quantization)
        y = convolve(Convolution(self.stride, "same", groups=48, bounds=(0, 6)), first, 48, 3, 3, 1)
        y = convolve(Convolution(), y, 48 // self.stride, 1, 1, 48)
        graph.output(graph.add(Binary("add"), y, first) if self.stride == 1 else y, f"{self}:y")
        return {f"{self}:x": image}, [f"{self}:y"]


SCHEDULED = [
    *(Bottleneck(stride, type) for stride in (1, 2) for type in TYPES),
    *filtered("whole-chunks", Convolution(1, "same"), (2, 3, 4, 32), 24, 3, 3),
    *filtered("pointwise", Convolution(bounds=(0, math.inf)), (1, 5, 7, 80), 48, 1, 1),
    *filtered("first-layer", Convolution(2, "same"), (1, 7, 9, 3), 16, 3, 3),
    *filtered("half-chunks", Convolution((2, 1), "same", (1, 2), 2), (1, 5, 5, 24), 14, 2, 3),
    *filtered("depthwise", Convolution(1, "same", groups=16), (2, 5, 7, 16), 16, 3, 3),
    *filtered("depthwise-strided", Convolution(2, groups=6), (1, 11, 9, 6), 6, 3, 2),
    *filtered("depthwise-large", Convolution(1, "same", groups=4), (1, 4, 5, 4), 4, 7, 5),
    *filtered("winograd", Convolution(1, "same"), (25, 7, 6, 32), 34, 3, 3)[:1],
    *cases("deep", FullyConnected(), x(3, 528), weights(19, 528, axis=0), bias(19), types=TYPES),
    *cases("matrices", MatrixProduct(), x(2, 11, 40), x(2, 40, 20), types=TYPES[:2]),
    *cases("pool", Pool("max", 3, 2, "same"), x(1, 5, 6, 20), types=TYPES),
    *cases("softmax", Softmax(), x(2, 521), types=TYPES),
    *cases("mean", Reduce("mean", (1, 2)), x(1, 40, 13, 3), types=TYPES),
    *compressed.product("few-rows", (2,), 96, 44, "uint8"),
    *compressed.product("many-rows", (9,), 48, 38, block=16),
    *compressed.HALVES,
    *FORMULAS,
    *filtered("wide-tiles", Convolution(1, "same"), (1, 11, 13, 24), 136, 3, 3)[1:2],
    *cases("bytes", Convolution(1, "same"), x(2, 3, 4, 9), weights(21, 3, 3, 9, axis=0), types=HYBRID),
    *cases(
        "bytes-halves", Convolution(), x(1, 5, 7, 40, type="float16"), weights(24, 1, 1, 40), types=HYBRID
    ),
    *cases("bytes-depthwise", Convolution(groups=12), x(1, 5, 7, 12), weights(12, 3, 3, 1), types=HYBRID),
    *cases("winograd", Convolution(1, "same"), x(25, 7, 6, 32), weights(34, 3, 3, 32), types=HYBRID),
]
"""Shapes that reach each path through the kernels, and fill no tile."""


def layer_cases(part):
    """By rounding. A case's name decides its shard, so each gets a mix of layers and types."""
    return {
        rounding: [case for case in own if zlib.crc32(str(case).encode()) % part.step == part.start]
        for rounding, own in (("float", CASES), ("fixed_point", ROUNDED))
    }


def report(chosen, rounding="float", **options):
    wrong = 0
    for start in range(0, len(chosen), BATCH):
        for case, fault in faults(
            chosen[start : start + BATCH], "opencl", rounding, cache=False, **options
        ).items():
            wrong += bool(fault)
            if fault:
                print(f"{case}: {fault}", flush=True)
    return wrong


def report_open(chosen, sizes):
    found = OpenBatch(chosen).faults(sizes) if chosen else {}
    for case, fault in found.items():
        print(f"{case}: {fault}", flush=True)
    return len(found)


def at_random(seed):
    """Chooses among schedules, with each number of stages as likely as the others, and wide tiles if there are any."""

    def choose(tuner, workload, target):
        schedules = workload.recipe.make.schedules(workload, target)
        schedules = [
            own for own in schedules if getattr(own, "is_wide", getattr(own, "wide", 0))
        ] or schedules
        stages = noise.choice(sorted({getattr(own, "stages", 0) for own in schedules}))
        return noise.choice([own for own in schedules if getattr(own, "stages", 0) == stages])

    noise = random.Random(seed)
    return patch.object(Tuner, "choose", choose)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["layers", "schedules", "open"])
    parser.add_argument("--match", default="", help="only the cases whose names have this pattern")
    parser.add_argument("--device", help="for the layer cases: a part of its name, or of its driver's")
    parser.add_argument("--shard", type=shard, default="1/1", help="which of how many equal parts to run")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--large", action="store_true", help="open sizes too large to simulate, too")
    parser.add_argument("--emulate", choices=list(EMULATIONS), help="what only NVIDIA's devices have")
    parser.add_argument("--least-arithmetic", action="store_true", help="no fma, and no exact division")
    arguments = parser.parse_args()

    def matching(every):
        return [case for case in every if re.search(arguments.match, str(case))]

    if arguments.least_arithmetic:
        Device.arithmetic = Arithmetic(fuses=False, rounds_exactly=False)
    if arguments.emulate:
        emulated, work_group = EMULATIONS[arguments.emulate]
        isa.probe, os.environ["ULNA_OPENCL_LIMITS"] = lambda *_: emulated, f"work_group={work_group}"
    if arguments.what == "layers":
        chosen = {rounding: matching(own) for rounding, own in layer_cases(arguments.shard).items()}
        count, wrong = (
            sum(map(len, chosen.values())),
            sum(report(own, rounding, device=arguments.device) for rounding, own in chosen.items()),
        )
    elif arguments.what == "open":
        count = wrong = 0
        plain, windows = matching(PLAIN_CASES), matching(WINDOW_CASES)
        sizes = SIZES + LARGE_SIZES * arguments.large
        for seed in range(arguments.seeds)[arguments.shard]:
            with at_random(seed) if seed else nullcontext():
                count += len(plain + windows)
                wrong += report_open(plain, sizes + EMPTY_SIZES) + report_open(windows, sizes)
    else:
        count = wrong = 0
        for seed in range(arguments.seeds)[arguments.shard]:
            with at_random(seed):
                count, wrong = count + len(matching(SCHEDULED)), wrong + report(matching(SCHEDULED))
    print(f"{count - wrong} of {count} cases are right")
    raise SystemExit(wrong > 0)


if __name__ == "__main__":
    main()
