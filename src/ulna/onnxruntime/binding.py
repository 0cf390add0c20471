"""Inputs and outputs that are bound to a session ahead of its runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ulna.core import Array
from ulna.onnxruntime.values import OrtValue, array_at, require_device


class IOBinding:
    """`InferenceSession.io_binding` makes one."""

    def __init__(self, takes: Callable[[str], bool]) -> None:
        self._takes = takes
        """Whether the session has an input of that name."""
        self._inputs: dict[str, Any] = {}
        self._devices: dict[str, str] = {}
        """For each output, in the order that they were bound."""
        self._buffers: dict[str, Array] = {}
        self._outputs: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        if not self._takes(name):
            raise RuntimeError(f"there is no input {name!r}; the session's get_inputs lists them")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._array)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_cpu_input(name, array_at(buffer_ptr, shape, element_type, device_type))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no address, each run allocates the output."""
        if buffer_ptr is None:
            require_device(device_type)
            self._devices[name] = device_type
            self._buffers.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output that is bound to an address needs its element_type and its shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, shape, element_type, device_type)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._devices[name], self._buffers[name] = ortvalue.device_name(), ortvalue._array
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        if missing := [name for name in self._devices if name not in self._outputs]:
            raise RuntimeError(f"the output {missing[0]!r} has no value yet; call run_with_iobinding first")
        return [self._outputs[name] for name in self._devices]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [x._array.copy() for x in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._devices, self._buffers, self._outputs = {}, {}, {}

    def synchronize_inputs(self) -> None:
        """A run is over when it returns, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _receive(self, results: Mapping[str, Array]) -> None:
        self._outputs = {name: OrtValue(results[name], device) for name, device in self._devices.items()}
