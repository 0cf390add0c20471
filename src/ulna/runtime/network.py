"""A loaded model."""

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from ulna import backends
from ulna.backends.options import Options
from ulna.backends.pool import MemoryPool
from ulna.core import Array, Error, TensorInfo
from ulna.core.placement import Placement
from ulna.runtime import resident
from ulna.runtime.dispatch import Dispatcher
from ulna.runtime.feed import Buffers, Feed, checked_inputs
from ulna.runtime.planning import require_kept_layers
from ulna.runtime.shortcut import Shortcut, no_shortcut, shortcut_to
from ulna.runtime.source import Source

if TYPE_CHECKING:
    from ulna.runtime.profile import Profile, TimedDispatcher
    from ulna.store.files import FileName


class Network:
    """Runs a model. `ulna.load` makes one."""

    def __init__(self, source: Source, options: Options) -> None:
        self._open(options, Dispatcher(source, backends.create(options)))
        with self._pool.lock:
            first = self._dispatcher.start()
        self.inputs: tuple[TensorInfo, ...] = first.inputs
        self.outputs: tuple[TensorInfo, ...] = first.remainder.outputs if first.remainder else first.outputs
        self.placement: tuple[Placement, ...] = first.placement
        """A row for each layer. Where shapes are open or depend on data, it follows the latest run."""
        self._resizable = [info.name for info in self.inputs if info.open_axes]
        if not first.remainder:
            require_kept_layers(options, (row.layer for row in first.placement))
        if source.file and self._resizable:
            source.file.data  # noqa: B018  # The next shape will need it, whatever becomes of the file.
        elif source.file:
            source.file.forget()

    def _open(self, options: Options, dispatcher: Dispatcher) -> None:
        self._options, self._pool, self._dispatcher = options, options.pool, dispatcher
        self._timed: TimedDispatcher | None = None
        self._state: dict[str, Array] = {}
        self._shortcut: Shortcut = no_shortcut
        self._call: resident.Call | None = None
        self._closed = False

    def run(self, feed: Feed, out: Buffers = None) -> dict[str, Array]:
        """Takes {name: array}, or one array if there is one input, and gives the outputs by name.

        The results are the caller's to keep. `out` gives buffers to write them into.
        """
        with self._pool.lock:
            if out is None and not self._closed and (results := self._shortcut(feed)) is not None:
                return results
            self._require_open()
            if self._call and self._call.repeats(feed, out):
                return self._call.run()
            self._shortcut, self._call = no_shortcut, None
            if resident.is_resident(feed) or resident.is_resident(out):
                self._call = resident.Call(self._dispatcher, self.inputs, self._resizable, feed, out)
                self.placement = self._call.stage.placement
                return self._call.run()
            state = dict(self._state)
            results, path = self._dispatcher.run(
                checked_inputs(feed, self.inputs), self._resizable, state, out
            )
            self.placement, self._state = sum((stage.placement for stage in path), ()), state
            if len(path) == 1:
                self._shortcut = shortcut_to(path[0], state)
            return results

    @property
    def origin(self) -> tuple[Source, Options]:
        """What it was loaded from, and how. The tools use it."""
        self._require_open()
        return self._dispatcher.source, self._options

    @property
    def queue(self) -> Any:
        """Its `pyopencl.CommandQueue`. `run` takes and gives `pyopencl` arrays made with it, with no copy."""
        with self._pool.lock:
            self._require_open()
            return resident.queue_of(self._dispatcher.backends)

    def prepare(self, feed: Feed) -> None:
        """Compiles for the shapes of these inputs now, so that their first run does not have to."""
        with self._pool.lock:
            self._require_open()
            self._shortcut, self._call = no_shortcut, None
            self._dispatcher.first(checked_inputs(feed, self.inputs), self._resizable)

    def profile(self, feed: Feed) -> "Profile":
        """Times one run, with a row for each workload. It leaves the state as it was.

        The first call configures the model again with events turned on, so other runs pay nothing.
        """
        from ulna.runtime.profile import TimedDispatcher

        with self._pool.lock:
            self._require_open()
            self._timed = self._timed or TimedDispatcher(self._dispatcher.source, self._dispatcher.backends)
            return self._timed.profile(checked_inputs(feed, self.inputs), self._resizable, self._state)

    def save(self, path: "FileName", code: bool = False) -> None:
        """Writes a `.ulna` file, with the state cleared. `code` adds machine code, for `trust_code` to use."""
        from ulna.runtime.saved.model import check_output, write
        from ulna.runtime.warm import machine_code
        from ulna.store.files import replacing

        with self._pool.lock:
            self._require_open()
            source, shapes = self._dispatcher.source, self._options.shapes
            graph = source.graph(shapes)
            check_output(path, [*source.paths, self._options.tuning.file])
            with ExitStack() as stack:
                chunks = []
                if code:
                    stage = self._dispatcher.compile_first(shapes)
                    stack.callback(stage.executable.close)
                    chunks = machine_code(stage)
                write(stack.enter_context(replacing(path)), graph, self._options, chunks)

    def reset(self) -> None:
        """Clears the state of a stateful model."""
        with self._pool.lock:
            self._state, self._shortcut = {}, no_shortcut

    def clone(self) -> "Network":
        """Another network with the same code and weights, and its own arena and a cleared state."""
        with self._pool.lock:
            self._require_open()
            twin, options = object.__new__(type(self)), replace(self._options, pool=MemoryPool())
            vars(twin).update(vars(self))
            twin._open(options, self._dispatcher.clone(backends.create(options)))
            return twin

    def close(self) -> None:
        """Frees memory and threads, once any run that is under way has ended. No other run starts."""
        self._closed = True
        # A signal's handler cannot wait for the run that it has interrupted, so that one keeps its memory.
        if self._pool.is_held():
            return
        with self._pool.lock:
            if dispatcher := vars(self).pop("_dispatcher", None):
                for owner in filter(None, [self._timed, dispatcher, *dispatcher.backends]):
                    owner.close()
                self._timed, self._shortcut, self._call = None, no_shortcut, None

    def _require_open(self) -> None:
        if self._closed:
            raise Error("the network is closed; load the model again")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the model for itself, with a cleared state."""
        with self._pool.lock:
            self._require_open()
            return type(self), (self._dispatcher.source, self._options)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(f"{x.name}: {x}" for x in side) for side in (self.inputs, self.outputs))
        return f"<Network ({inputs}) -> ({outputs})>"
