"""`Optimize`, which turns Arm NN's options into those of `ulna.load`, and compiles the network."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ulna
from ulna import backends
from ulna.armnn.builder import Bound
from ulna.armnn.conventions import (
    Borrowed,
    borrow,
    copy_of,
    flag,
    instance,
    list_of,
    runtime_errors,
    text,
    unsigned,
)
from ulna.armnn.dot import dot_lines
from ulna.armnn.enumerations import ShapeInferenceMethod_InferAndValidate
from ulna.armnn.names import ARM_BACKENDS
from ulna.armnn.network import INetwork
from ulna.armnn.options import BackendId, BackendOptions, OptimizerOptions
from ulna.armnn.settings import CachedNetwork, tuning_of
from ulna.graph import Graph, Value
from ulna.layers import Debug
from ulna.store.files import FileName, replacing
from ulna.substitution import overruled
from ulna.tools.files.inputs import prepare_typical

_SETTINGS = {
    "FastMathEnabled": flag,
    "NumberOfThreads": unsigned,
    "TuningLevel": unsigned,
    "TuningFile": text,
    "SaveCachedNetwork": flag,
    "CachedNetworkFilePath": text,
    "KernelProfilingEnabled": flag,  # A profile always has the kernels' times.
}


class IDeviceSpec(Borrowed):
    """The backends that this machine has. GpuAcc is any OpenCL device."""

    _groups: Sequence[BackendOptions]
    """The runtime's."""

    def GetSupportedBackends(self) -> tuple[BackendId, ...]:
        return tuple(BackendId(name) for name in backends.ALIASES if not _obstacle(name))

    def __str__(self) -> str:
        return f"IDeviceSpec {{ supportedBackends: [{', '.join(map(str, self.GetSupportedBackends()))}]}}"


def _obstacle(name: str) -> str | None:
    """Why a backend cannot be used here."""
    own = backends.ALIASES.get(name, name)
    return None if own in ("cpu", "reference") else backends.survey([own])[own].obstacle


class IOptimizedNetwork(Borrowed):
    """A compiled network, for `IRuntime.LoadNetwork` to take over."""

    _bound: Bound
    _network: ulna.Network

    def SerializeToDot(self, fileName: FileName) -> None:
        """Writes the layers, their shapes and their backends for Graphviz."""
        lines = dot_lines(self._bound, self._network.placement)
        with runtime_errors(), replacing(text(fileName, "the file name")) as stream:
            stream.writelines(f"{line}\n".encode() for line in lines)


def Optimize(
    network: INetwork,
    backendPreferences: Sequence[BackendId],
    deviceSpec: IDeviceSpec,
    options: OptimizerOptions | None = None,
) -> tuple[IOptimizedNetwork, tuple[str, ...]]:
    """Gives each layer to the first backend that takes it. The messages are warnings, such as of a fallback."""
    instance(network, "the network", INetwork)
    wanted = list(map(str, list_of(copy_of(BackendId))(backendPreferences, "the backends")))
    options = OptimizerOptions() if options is None else instance(options, "the options", OptimizerOptions)
    options._require_one_precision()
    groups = [*instance(deviceSpec, "the device spec", IDeviceSpec)._groups, *options.m_ModelOptions]
    usable, messages = _usable(wanted), list[str]()
    settings = _settings(groups, usable, messages)
    if options.m_ReduceFp32ToBf16:
        messages.append("WARNING: m_ReduceFp32ToBf16 has no effect; the network stays float32")
    with runtime_errors():
        bound = network._bound(infer=options.m_shapeInferenceMethod == ShapeInferenceMethod_InferAndValidate)
        given = {
            "backends": usable,
            "precision": "float16" if options.m_ReduceFp32ToFp16 else None,
            "fast_math": settings.get("FastMathEnabled", False),
            "threads": settings.get("NumberOfThreads") or None,
            "tuning": tuning_of(settings, messages),
        }
        with CachedNetwork(settings, messages).compiling():
            model = _with_debugging(bound.graph) if options.m_Debug else bound.model
            loaded = ulna.load(model, **overruled(given))
            if any(info.open_axes for info in loaded.inputs):
                prepare_typical(loaded)
    messages += [
        f"WARNING: layer {row.layer!r} ({row.kind}) is not supported on {ARM_BACKENDS.get(name, name)} ({reason}), "
        f"falling back to {ARM_BACKENDS.get(row.backend, row.backend)}"
        for row in loaded.placement
        for name, reason in row.refusals.items()
    ]
    return borrow(IOptimizedNetwork, _bound=bound, _network=loaded, thisown=True), tuple(messages)


def _usable(wanted: Sequence[str]) -> list[str]:
    """As in Arm NN, a backend that the machine lacks is passed over."""
    obstacles = {name: _obstacle(name) for name in wanted}
    if usable := [name for name in wanted if not obstacles[name]]:
        return usable
    reasons = "".join(f"\n  {name}: {obstacle}" for name, obstacle in obstacles.items())
    raise RuntimeError(
        f"none of the backends {list(wanted)} can be used; CpuAcc and CpuRef always can{reasons}"
    )


def _settings(groups: Sequence[BackendOptions], usable: Sequence[str], messages: list[str]) -> dict[str, Any]:
    """The options of the backends in use. The last one of a name holds."""
    settings = {}
    for group in groups:
        for option in group if str(group.GetBackendId()) in usable else ():
            name, what = option.GetName(), f"{group.GetBackendId()}'s option {option.GetName()}"
            if name not in _SETTINGS:
                messages.append(f"WARNING: {what} has no effect; these do: {', '.join(_SETTINGS)}")
                continue
            try:
                settings[name] = _SETTINGS[name](option._value, what)
            except (TypeError, OverflowError) as error:
                raise RuntimeError(str(error)) from None
    return settings


def _with_debugging(graph: Graph) -> Graph:
    """The graph with a `Debug` layer after each layer's results."""
    shown, debugged = dict[Value, Value](), graph.derive((), {})
    for node in graph.nodes:
        debugged.nodes.append(replace(node, inputs=tuple(shown.get(x, x) for x in node.inputs)))
        shown |= {x: debugged.add(Debug(node.name), x, name=f"{node.name}:Debug") for x in node.outputs}
    debugged.outputs = {name: shown.get(x, x) for name, x in graph.outputs.items()}
    return debugged
