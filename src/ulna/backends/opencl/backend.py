"""The backend's front."""

import logging
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ulna.backends.base import Backend, Executable
from ulna.backends.opencl import chain, discovery, recipes, slices
from ulna.backends.opencl.device import Device, choose, devices
from ulna.backends.opencl.driver import FORKED, is_inherited, no_driver
from ulna.backends.opencl.rewrites import rewrite
from ulna.backends.opencl.target import Target
from ulna.backends.parts import Part, Recipe
from ulna.core import DeviceError, Refusal
from ulna.graph import Graph, Node
from ulna.options import Options
from ulna.rewrites import to_primitives
from ulna.rewrites.group_norms import recognize_group_norms

if TYPE_CHECKING:
    import pyopencl as cl

    from ulna.backends.opencl.tuner import Tuner


class Opencl(Backend):
    alignment = 256
    takes_open_sizes = True

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, options)
        self._device = choose(options.device)
        options.pool.hold_up_exit()

    @classmethod
    def devices(cls) -> list[dict[str, Any]]:
        if not devices():
            raise DeviceError(no_driver())
        for failure in filter(None, map(discovery.failure, discovery.libraries())):
            logging.getLogger(__name__).warning("The OpenCL driver %s", failure)
        return [device.traits() for device in devices()]

    @property
    def device(self) -> Device:
        if self._device is None:
            raise DeviceError(no_driver())
        return self._device

    @cached_property
    def queue(self) -> "cl.CommandQueue":
        return self.device.queue()

    @cached_property
    def target(self) -> Target:
        options = self.options
        rounds_inputs = options.precision == "float16" and options.fast_math
        return replace(self.device.target(options.cache), rounds_inputs=rounds_inputs)

    @cached_property
    def tuner(self) -> "Tuner":
        from ulna.backends.opencl.tuner import Tuner

        return Tuner(self.device, self.options.tuning)

    def command_queue(self) -> "cl.CommandQueue":
        return self.queue

    def obstacle(self) -> str | None:
        if self._device is None:
            return no_driver()
        if is_inherited():
            return FORKED
        return self._device.shortcoming and f"{self._device.name} {self._device.shortcoming}"

    def lower(self, graph: Graph) -> Graph:
        if obstacle := self.obstacle():
            raise Refusal("driver", obstacle)
        tensors = [x for node in graph.nodes for x in node.inputs + node.outputs]
        if refusal := recipes.too_large_to_index(tensors):
            raise refusal
        if not self.device.has_float64 and any(x.dtype == np.float64 for x in tensors):
            raise Refusal("type", f"{self.device.name} has no float64, which needs the extension cl_khr_fp64")
        graph = recognize_group_norms(graph)
        lowered = to_primitives(graph, self.options.rounding, self.options.fast_math, whole_rows=False)
        return rewrite(lowered, self.options.fast_math, self.target)

    def select(self, node: Node) -> Recipe | Refusal:
        return recipes.select(node, self.target)

    def repeated(self, part: Part) -> list[range]:
        return [own.workloads for own in self._stretches(part, chain.targets(part, self.target))]

    def _stretches(self, part: Part, targets: list[Target]) -> list[slices.SlicedStretch]:
        """A device that shares the host's memory copies no large array."""
        return [] if self.device.shares_host_memory else slices.stretches(part, targets)

    def prepare(self, part: Part) -> Executable:
        from ulna.backends.opencl.compiler import compile_part
        from ulna.backends.opencl.runner import Runner

        targets = chain.targets(part, self.target)
        stretches = self._stretches(part, targets)
        targets = [
            replace(target, sliced=True) if any(at in own.workloads for own in stretches) else target
            for at, target in enumerate(targets)
        ]
        if self.options.tuning.searches:
            self.tuner.search(part.workloads, targets)
        program = compile_part(part, self.device, targets, stretches, self.tuner.choose, self.options.cache)
        return Runner(program, self)
