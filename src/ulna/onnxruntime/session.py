"""`InferenceSession`, over a `Network` and its clones."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ulna.core import (
    Array,
    DeviceError,
    Error,
    InputError,
    ModelError,
    Shape,
    TensorInfo,
    UnsupportedError,
    frozen,
)
from ulna.onnxruntime import errors
from ulna.onnxruntime.binding import IOBinding
from ulna.onnxruntime.environment import session_entropy
from ulna.onnxruntime.options import RunOptions, SessionOptions
from ulna.onnxruntime.providers import ProviderOptions, Providers, granted, load_options
from ulna.onnxruntime.values import OrtValue, type_text
from ulna.runtime.clones import Clones
from ulna.runtime.feed import Buffers
from ulna.runtime.network import Network
from ulna.runtime.source import opened
from ulna.substitution import overruled

Feed = Mapping[str, Any]


@frozen
class NodeArg:
    """An input or an output. An open size is its axis's name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@frozen
class ModelMetadata:
    custom_metadata_map: dict[str, Any]
    producer_name: str = ""
    domain: str = ""
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""
    version: int = 2**63 - 1


class InferenceSession:
    """A loaded model. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **tuning: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"the model is a {type(path_or_bytes).__name__}; it needs to be a path or bytes")
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        self._entropy = session_entropy()
        self.set_providers(providers, provider_options)
        if self._sess_options.enable_profiling:
            warnings.warn(
                "enable_profiling has no effect; `ulna profile` times a model's layers", stacklevel=2
            )
        if self._sess_options.optimized_model_filepath:
            self._save(self._sess_options.optimized_model_filepath)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Loads the model again."""
        wanted = granted(providers or list(self._sess_options._providers.items()), provider_options or None)
        given = {"threads": max(self._sess_options.intra_op_num_threads, 0) or None, **load_options(wanted)}
        model = self._model_path or self._model_bytes or b""
        try:
            self._source, self._options = opened(model, overruled(given))
            network = Network(self._source, self._options, self._entropy)
        except Error as error:
            raise _of_loading(error, model) from None
        self._providers, self._network = wanted, network
        self._clones: dict[tuple[tuple[str, Shape], ...], Clones] = {(): Clones(network, self._entropy)}
        """By the shapes that scalar inputs were given. ONNX Runtime takes any array for one."""
        self._inputs_meta = list(map(self._argument, network.inputs))
        self._outputs_meta = list(map(self._argument, network.outputs))
        self._required = dict.fromkeys(info.name for info in network.inputs).keys()
        self._scalars = [info.name for info in network.inputs if not info.shape]
        self._output_names = dict.fromkeys(info.name for info in network.outputs).keys()

    def _save(self, path: str) -> None:
        """The program may load that file next time. The model as it is will do, since Ulna caches its own work."""
        from ulna.store.files import replacing

        assert self._source.file
        if self._source.file.companions:
            raise errors.NotImplemented.of("optimized_model_filepath takes no model that has external data")
        try:
            with replacing(path) as stream:
                stream.write(self._source.file.data)
        except Error as error:
            raise errors.Fail.of(error) from None

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[Array]:
        """With no names, it gives all the outputs."""
        if not self._required <= input_feed.keys():
            missing = [name for name in self._required if name not in input_feed]
            raise ValueError(f"the inputs {missing} are missing from the feed, which has {list(input_feed)}")
        results = self._run(output_names, input_feed, run_options)
        return [results[name] for name in output_names] if output_names else list(results.values())

    def _run(
        self, names: Sequence[str] | None, feed: Feed, run_options: RunOptions | None, out: Buffers = None
    ) -> dict[str, Array]:
        if isinstance(names, str):
            raise TypeError(f"output_names needs to be a list, such as [{names!r}]")
        for name in names or ():
            if name not in self._output_names:
                raise errors.InvalidArgument.of(
                    f"there is no output {name!r}; there are {[*self._output_names]}"
                )
        if run_options and run_options.terminate:
            raise errors.Fail.of("the run's options have terminate set")
        arrays = {name: x._array if type(x) is OrtValue else x for name, x in feed.items() if x is not None}
        try:
            return self._clones_for(arrays).run(arrays, out)
        except Error as error:
            raise _of_running(error) from None

    def _clones_for(self, feed: Feed) -> Clones:
        if not self._scalars:
            return self._clones[()]
        shapes = tuple((name, shape) for name in self._scalars if (shape := np.shape(feed.get(name, 0))))
        if shapes not in self._clones:
            options = replace(self._options, shapes=dict(shapes))
            self._clones[shapes] = Clones(Network(self._source, options, self._entropy), self._entropy)
        return self._clones[shapes]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread runs it, and gives `callback` the outputs, `user_data`, and an error's text or ""."""

        def work(feed: Feed) -> None:
            try:
                results, failure = self.run(output_names, feed, run_options), ""
            except Exception as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        threading.Thread(target=work, args=(dict(input_feed),), name="ulna").start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self._takes)

    def _takes(self, name: str) -> bool:
        return name in self._required or name in self._source.description.optional_inputs

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._devices:
            raise RuntimeError("no output is bound; call bind_output first")
        try:
            results = self._run(
                [*iobinding._devices], iobinding._inputs, run_options, iobinding._buffers or None
            )
        except (errors.Fail, errors.InvalidArgument) as error:
            raise RuntimeError(str(error)) from None
        iobinding._receive(results)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(self._argument, self._source.description.optional_inputs.values()))

    def _argument(self, info: TensorInfo) -> NodeArg:
        shape: list[Any] = list(info.shape)
        for axis, name in zip(info.open_axes, info.axis_names, strict=True):
            shape[axis] = name and self._sess_options._axis_sizes.get(name, name)
        return NodeArg(info.name, type_text(info.dtype), [] if info.any_rank else shape)

    def get_modelmeta(self) -> ModelMetadata:
        description = self._source.description
        return ModelMetadata(dict(description.metadata), **description.provenance)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._providers

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def disable_fallback(self) -> None:
        """A session never changes its providers by itself."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the profile's file, of which there is none."""
        return ""


def _of_loading(error: Error, model: str | bytes) -> Exception:
    if isinstance(error, UnsupportedError):
        return errors.NotImplemented.of(error)
    if isinstance(model, str) and not os.path.exists(model):
        return errors.NoSuchFile.of(error)
    return (errors.Fail if _parses(model) else errors.InvalidProtobuf).of(error)


def _parses(model: str | bytes) -> bool:
    from ulna.core.files import ModelFile
    from ulna.importers.onnx import wire

    try:
        return wire.parse(ModelFile(model))[0].HasField("graph")
    except ModelError:
        return False


def _of_running(error: Error) -> Exception:
    """Inputs that fit their declarations but not one another fail within a layer, and are no invalid argument."""
    if isinstance(error, InputError) and not isinstance(error.__context__, ModelError):
        return errors.InvalidArgument.of(error)
    is_unsupported = isinstance(error, UnsupportedError) and not isinstance(error, DeviceError)
    return (errors.NotImplemented if is_unsupported else errors.Fail).of(error)
