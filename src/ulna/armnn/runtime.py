"""`IRuntime`, which holds loaded networks and runs them."""

import copy
import math
import time
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, TypeVar

import numpy as np

from ulna.armnn.builder import Binding
from ulna.armnn.conventions import Proxy, borrow, instance, signed, wrong_type
from ulna.armnn.optimizer import IDeviceSpec, IOptimizedNetwork
from ulna.armnn.options import CreationOptions, INetworkProperties
from ulna.armnn.profiler import IProfiler
from ulna.armnn.tensors import ConstTensor, Tensor, TensorInfo
from ulna.core import Array, Error
from ulna.runtime.network import origin_of

T = TypeVar("T", ConstTensor, Tensor)


class IRuntime(Proxy):
    """Loads and runs networks. It is thread-safe, and each network does one run at a time."""

    def __init__(self, options: CreationOptions) -> None:
        profiling = instance(options, "the options", CreationOptions).m_ProfilingOptions
        if profiling.m_TimelineEnabled and not profiling.m_EnableProfiling:
            raise RuntimeError("m_TimelineEnabled is set without m_EnableProfiling; set both or neither")
        self._devices = borrow(IDeviceSpec, _groups=copy.deepcopy(options.m_BackendOptions))
        self._networks: dict[int, _Loaded] = {}
        self._ids = count()

    def GetDeviceSpec(self) -> IDeviceSpec:
        return self._devices

    def LoadNetwork(
        self, network: IOptimizedNetwork, networkProperties: INetworkProperties | None = None
    ) -> tuple[int, str]:
        """Gives the network's id, and warnings, of which `Optimize` leaves none."""
        properties = instance(networkProperties or INetworkProperties(), "the properties", INetworkProperties)
        if not instance(network, "the network", IOptimizedNetwork).thisown:
            raise RuntimeError("this optimized network has been loaded already; optimize the INetwork again")
        network.thisown, number = False, next(self._ids)
        self._networks[number] = _Loaded(network, properties.m_ProfilingEnabled)
        return number, ""

    def UnloadNetwork(self, networkId: int) -> None:
        self._loaded(networkId).close()
        self._networks.pop(networkId, None)

    def EnqueueWorkload(
        self,
        networkId: int,
        inputTensors: Sequence[tuple[int, ConstTensor]],
        outputTensors: Sequence[tuple[int, Tensor]],
    ) -> None:
        """Runs the network, and returns once the output tensors are filled."""
        try:
            self._loaded(networkId).run(inputTensors, outputTensors)
        except Error as error:  # Not `runtime_errors`, which takes as long as a small model.
            raise RuntimeError(str(error)) from error

    def GetInputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        return copy.copy(_find(self._loaded(networkId).inputs, layerId, "input").info)

    def GetOutputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        return copy.copy(_find(self._loaded(networkId).outputs, layerId, "output").info)

    def GetProfiler(self, networkId: int) -> IProfiler:
        return self._loaded(networkId).profiler

    def _loaded(self, number: int) -> "_Loaded":
        if (loaded := self._networks.get(signed(number, "the network id"))) is None:
            raise RuntimeError(f"no network has the id {number}; those loaded are {list(self._networks)}")
        return loaded


class _Loaded:
    def __init__(self, optimized: IOptimizedNetwork, profiling: bool) -> None:
        bound, self._network = optimized._bound, optimized._network
        self.inputs, self.outputs = ({x.id: x for x in side} for side in (bound.inputs, bound.outputs))
        self.profiler = borrow(IProfiler, _enabled=profiling, _runs=[])
        self._infos = {info.name: info for info in self._network.inputs}
        self._stateful, self._pool = bool(bound.graph.states), origin_of(self._network)[1].pool

    def run(self, inputs: Any, outputs: Any) -> None:
        """Runs the network on bound tensors. No output is written unless all of them fit."""
        feed = {
            x.port: self._fed(x, tensor) for x, tensor in _matched(inputs, self.inputs, ConstTensor, "input")
        }
        buffers = _matched(outputs, self.outputs, Tensor, "output")
        with self._pool.lock:  # Unlike a lock of its own, this one is renewed in the child of a fork.
            if self._stateful:  # Arm NN keeps nothing from one run to the next.
                self._network.reset()
            if self.profiler._enabled:
                self.profiler._record(self._network.profile(feed), time.perf_counter())
            results = self._network.run(feed)
        views = [
            _view(x, tensor, results[x.port].shape, results[x.port].dtype, "output") for x, tensor in buffers
        ]
        for view, (binding, _) in zip(views, buffers, strict=True):
            view[...] = results[binding.port]

    def _fed(self, binding: Binding, tensor: ConstTensor) -> Array:
        """A tensor's own shape counts only on open axes."""
        info = self._infos[binding.port]
        shape = info.shape
        if info.any_rank:
            shape = tuple(tensor.GetShape())
        elif info.open_axes and tensor.GetNumDimensions() == info.rank:
            shape = tuple(
                size if axis in info.open_axes else shape[axis] for axis, size in enumerate(tensor.GetShape())
            )
        return _view(binding, tensor, shape, info.dtype, "input")

    def close(self) -> None:
        self._network.close()


def _find(bindings: Mapping[int, Binding], number: int, side: str) -> Binding:
    if (binding := bindings.get(signed(number, "a binding id"))) is None:
        known = ", ".join(f"{x.id} ({x.name!r})" for x in bindings.values())
        raise RuntimeError(f"no {side} has the binding id {number}; the network's {side}s are {known}")
    return binding


def _matched(
    pairs: Any, bindings: Mapping[int, Binding], kind: type[T], side: str
) -> list[tuple[Binding, T]]:
    """The caller's tensors, which must be one for each binding."""
    if not isinstance(pairs, (list, tuple)):
        raise wrong_type(pairs, f"the {side} tensors' list", "a list")
    matched: dict[int, tuple[Binding, T]] = {}
    for item in pairs:
        if not (isinstance(item, (list, tuple)) and len(item) == 2 and isinstance(item[1], kind)):
            raise TypeError(
                f"each {side} needs to be (binding id, {kind.__name__}), as make_{side}_tensors gives"
            )
        binding = _find(bindings, item[0], side)
        if binding.id in matched:
            raise RuntimeError(f"{side} binding {binding.id} ({binding.name!r}) is given two tensors")
        matched[binding.id] = binding, item[1]
    if len(matched) < len(bindings):
        missing = next(x for x in bindings.values() if x.id not in matched)
        raise RuntimeError(f"{side} binding {missing.id} ({missing.name!r}) is given no tensor")
    return list(matched.values())


def _view(
    binding: Binding, tensor: ConstTensor | Tensor, shape: tuple[int, ...], dtype: np.dtype[Any], side: str
) -> Array:
    """A tensor's memory as the network sees it. PyArmNN has no Boolean tensors, so uint8 ones stand for them."""
    memory = tensor._memory
    if memory is not None and memory.size == math.prod(shape):
        if memory.dtype == dtype:
            return memory.reshape(shape)
        if memory.dtype == np.uint8 and dtype.kind == "b":
            return memory.reshape(shape) if side == "output" else memory.reshape(shape) != 0
    found = "empty" if memory is None else f"{memory.dtype} {list(tensor.GetShape())}"
    raise RuntimeError(
        f"the tensor for {side} binding {binding.id} ({binding.name!r}) is {found}; "
        f"it needs to be {dtype} {list(shape)}"
    )
