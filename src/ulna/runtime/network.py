"""A loaded model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from ulna import backends
from ulna.core import Array, Error, InputError, Shapes, TensorInfo
from ulna.core.forks import delaying_forks
from ulna.core.placement import Placement
from ulna.core.pool import MemoryPool
from ulna.core.selection import Selection
from ulna.options import Options
from ulna.runtime import signatures
from ulna.runtime.arrays import is_resident, queue_of
from ulna.runtime.entropy import Entropy, system_entropy
from ulna.runtime.entry import Entry, State
from ulna.runtime.fallback import warn_of_absent
from ulna.runtime.feed import Buffers, Feed, checked_inputs
from ulna.runtime.source import Source, files_read
from ulna.runtime.variants import Variants

if TYPE_CHECKING:
    from ulna.core.pixels import PixelScaling
    from ulna.core.signature import Signature
    from ulna.runtime.profile import Profile, TimedVariants
    from ulna.store.files import FileName


class Network:
    """Runs a model. `ulna.load` makes one."""

    _failure: Error | None = None
    """Why it could not be loaded where it was unpickled."""

    def __init__(self, source: Source, options: Options, entropy: Entropy = system_entropy) -> None:
        chosen = backends.create(options)
        with options.pool.lock:
            variants = Variants(source, chosen, options.shapes)
        outline = variants.outline
        warn_of_absent(variants.fallback.working, outline.placement)
        self._open(options, chosen, State(entropy, entries={None: Entry(variants)}))
        self.inputs: tuple[TensorInfo, ...] = self._main.inputs
        self.outputs: tuple[TensorInfo, ...] = self._main.outputs
        self.placement: tuple[Placement, ...] = outline.placement
        """A row for each layer. Where shapes are open or depend on data, it follows the latest run."""
        if outline.is_whole:
            options.require_kept_layers(row.layer for row in outline.placement)

    def _open(self, options: Options, chosen: Sequence[backends.Backend], state: State) -> None:
        self._options, self._pool, self._backends = options, options.pool, chosen
        self._state, self._main = state, state.entries[None]
        self._timed: dict[Selection, TimedVariants] = {}
        self._closed = False

    def run(self, feed: Feed, out: Buffers = None, *, signature: str | None = None) -> dict[str, Array]:
        """Takes {name: array}, or one array if there is one input, and gives the outputs by name.

        The results are the caller's to keep. `out` gives buffers to write them into. With `signature`, it
        runs that one of `signatures`, and the names are the signature's.
        """
        with self._pool.lock:
            if signature is not None:
                return self._run_signature(feed, out, signature)
            if out is None and not self._closed and (results := self._main.shortcut(feed)) is not None:
                return results
            entry = self._entry_taking(feed)
            if entry is self._main or out is not None or (results := entry.shortcut(feed)) is None:
                results, self.placement = entry.run(feed, out, self._state)
            return results

    async def run_async(
        self, feed: Feed, out: Buffers = None, *, signature: str | None = None
    ) -> dict[str, Array]:
        """`run`, in another thread, so that the event loop goes on. Leave the arrays alone until it ends."""
        import asyncio

        return await asyncio.to_thread(self.run, feed, out, signature=signature)

    def _run_signature(self, feed: Feed, out: Buffers, name: str) -> dict[str, Array]:
        self._require_open()
        if self._options.carry:
            raise InputError(
                "a network that carries outputs runs one signature; give that one to load instead"
            )
        entry, signature = self._entry_of_signature(name), self.signatures[name]
        tensors = signatures.to_tensors(feed, signature.inputs, "input")
        if out is not None or (results := entry.shortcut(tensors)) is None:
            if not is_resident(feed):  # So that an error has the names that the caller knows.
                checked_inputs(feed, signatures.renamed(entry.inputs, signature))
            buffers = None if out is None else signatures.to_tensors(out, signature.outputs, "output")
            results, _ = entry.run(tensors, buffers, self._state)
        return signatures.from_tensors(results, signature)

    def _entry_of_signature(self, signature: str) -> Entry:
        loaded, known = self._source.selection, list(self.signatures)
        if signature not in known:
            others = f"it has {known}" if known else "only a network loaded from a TFLite file can have any"
            raise InputError(f"the model has no signature {signature!r}; {others}")
        if signature != (known[0] if loaded.signature is None else loaded.signature):
            return self._entry(Selection(signature), {})
        return self._entry(loaded._replace(outputs=None), self._options.shapes)

    def _entry_taking(self, feed: object) -> Entry:
        """An optional input is a constant until it is fed, so a run that feeds some has an entry of its own."""
        self._require_open()
        if not isinstance(feed, Mapping) or self._main.names.issuperset(feed):
            return self._main
        fed = tuple(name for name in self._source.description.optional_inputs if name in feed)
        return self._entry(self._source.selection._replace(optional_inputs=fed), self._options.shapes)

    def _entry(self, selection: Selection, shapes: Shapes) -> Entry:
        """Each is compiled when it is first run."""
        entries = self._state.entries
        if selection == self._source.selection:
            return self._main
        if selection not in entries:
            entries[selection] = Entry(Variants(self._source.selecting(selection), self._working, shapes))
        return entries[selection]

    @property
    def signatures(self) -> Mapping[str, "Signature"]:
        """A TFLite model's signatures by name. They share its weights and variables."""
        with self._pool.lock:
            return self._source.description.signatures

    @property
    def metadata(self) -> Mapping[str, str | bytes]:
        """The file's own keys and values. A TFLite model's value is `bytes` unless it is text."""
        with self._pool.lock:
            return self._source.description.metadata

    @property
    def optional_inputs(self) -> tuple[TensorInfo, ...]:
        """An ONNX model's inputs that have defaults. `run` takes them too."""
        with self._pool.lock:
            return tuple(self._source.description.optional_inputs.values())

    @property
    def _working(self) -> Sequence[backends.Backend]:
        return self._main.variants.fallback.working

    @property
    def _source(self) -> Source:
        self._require_open()
        return self._main.variants.source

    @property
    def queue(self) -> Any:
        """Its `pyopencl.CommandQueue`. `run` takes and gives `pyopencl` arrays made with it, with no copy."""
        with self._pool.lock:
            self._require_open()
            return queue_of(self._working)

    def prepare(self, feed: Feed | None = None, *, shapes: Shapes | None = None) -> None:
        """Compiles now whatever inputs of these shapes need, so that their first run does not have to.

        Give the inputs themselves, or else `shapes`, as {input name: shape}.
        """
        if (feed is None) == (shapes is None):
            raise InputError("prepare takes either inputs or shapes={input name: shape}")
        with self._pool.lock:
            if feed is None:
                shapes = Options.of({"shapes": shapes}).shapes
                entry = self._entry_taking(dict.fromkeys(x.name for x in self.inputs) | dict(shapes))
            else:
                entry = self._entry_taking(feed)
                shapes = {name: x.shape for name, x in checked_inputs(feed, entry.inputs).items()}
            entry.prepare(shapes, self._state.carried)

    def profile(self, feed: Feed) -> "Profile":
        """Times one run, with a row for each workload. It leaves the state as it was.

        The first call configures the model again with events turned on, so other runs pay nothing.
        """
        with self._pool.lock:
            entry = self._entry_taking(feed)
            if (source := entry.variants.source).selection not in self._timed:
                with delaying_forks():
                    from ulna.runtime.profile import TimedVariants
                self._timed[source.selection] = TimedVariants(source, self._working, self._options.shapes)
            timed = self._timed[source.selection]
            tensors = checked_inputs(feed, entry.inputs)
            tensors |= entry.carrier.inputs(tensors, self._state.copy_of_carried())
            try:
                return timed.profile(tensors, self._state.on_host(), entry.allocator(tensors))
            finally:
                entry.carrier.journal.close()  # It would keep the copies alive.

    def save(
        self,
        path: "FileName",
        code: bool = False,
        *,
        cpu: str | None = None,
        pixels: "Mapping[str, PixelScaling] | None" = None,
    ) -> None:
        """Writes a `.ulna` file, with the state cleared. `code` adds machine code, for `trust_code` to use.

        The code is for this machine, unless `cpu` names another's processor, such as "cortex-a76".
        `pixels` says how images are scaled for these inputs, in place of what the model says.
        """
        if cpu is not None and not code:
            raise InputError(
                "cpu is the processor that machine code is for; ask for the code too, or leave it out"
            )
        with self._pool.lock, delaying_forks():
            from ulna.runtime.pixels import pixel_records
            from ulna.runtime.saved.model import check_output, write
            from ulna.store.files import replacing

            source, shapes = self._source, self._options.shapes
            graph = source.graph(shapes)
            check_output(path, files_read(source, self._options))
            records = pixel_records(source, self.inputs, pixels)
            stored = None
            if code:
                from ulna.runtime.saved.code import stored_code

                stored = stored_code(source, self._working, self._options, cpu)
            with replacing(path) as stream:
                write(stream, graph, self._options, stored, records, source.description)
            source.release()

    def reset(self) -> None:
        """Clears the state of a stateful model, and what `carry` has kept."""
        with self._pool.lock:
            self._state.clear()

    def clone(self) -> "Network":
        """Another network with the same code and weights, and its own arena and a cleared state."""
        with self._pool.lock, delaying_forks():
            self._require_open()
            twin, options = object.__new__(type(self)), replace(self._options, pool=MemoryPool())
            chosen = backends.create(options)
            entries = {name: entry.clone(chosen) for name, entry in self._state.entries.items()}
            vars(twin).update(vars(self))
            twin._open(options, chosen, State(self._state.entropy, entries=entries))
            return twin

    def __copy__(self) -> "Network":
        """A clone that goes on from the same state."""
        with self._pool.lock:
            twin = self.clone()
            twin._state.arrays = {name: x.copy() for name, x in self._state.on_host().items()}
            twin._state.carried = self._state.copy_of_carried()
            return twin

    def __deepcopy__(self, memo: object) -> "Network":
        """The code and weights never change, so it too may share them."""
        return self.__copy__()

    def close(self) -> None:
        """Frees memory and threads, once any run that is under way has ended. No other run starts."""
        self._closed = True
        # A signal's handler cannot wait for the run that it has interrupted, so that one keeps its memory.
        if self._pool.is_held():
            return
        with self._pool.lock:
            if vars(self).pop("_main", None):
                owners: list[Any] = [*self._timed.values(), *self._state.entries.values(), *self._backends]
                for owner in owners:
                    owner.close()
                self._timed, self._backends, self._state = {}, (), State(self._state.entropy)

    def _require_open(self) -> None:
        if self._closed:
            raise self._failure or Error("the network is closed; load the model again")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the model for itself, with a cleared state."""
        with self._pool.lock:
            return self._unpickled, (*origin_of(self), self.inputs, self.outputs)

    @classmethod
    def _unpickled(
        cls, source: Source, options: Options, inputs: tuple[TensorInfo, ...], outputs: tuple[TensorInfo, ...]
    ) -> Self:
        """An error waits for the first use. Raised here, it would end a pool's worker and hang the pool."""
        try:
            return cls(source, options)
        except Error as error:
            closed = object.__new__(cls)
            closed._pool, closed._closed, closed._failure = options.pool, True, error
            closed._state = State(system_entropy)
            closed.inputs, closed.outputs, closed.placement = inputs, outputs, ()
            return closed

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(f"{x.name}: {x}" for x in side) for side in (self.inputs, self.outputs))
        return f"<Network ({inputs}) -> ({outputs})>"


def origin_of(network: Network) -> tuple[Source, Options]:
    """What a network was loaded from, and how. It is for Ulna's own tools, so it is not a member."""
    return network._source, network._options


def carried_rows(network: Network) -> int | None:
    """The length of the carried tensors, if they all grow and are equally long. For Ulna's own tools."""
    lengths = {
        len(x) if own.growing_axis is not None else None
        for own in network._main.variants.carried
        if (x := network._state.carried.get(own.input)) is not None
    }
    return lengths.pop() if len(lengths) == 1 else None


def keep_rows(network: Network, count: int) -> None:
    """Drops all but the first of the `carried_rows`. For Ulna's own tools."""
    with network._pool.lock:
        network._state.roll_back()
        network._state.carried.update({name: x[:count] for name, x in network._state.carried.items()})


def seconds_compiling(network: Network) -> float:
    """How long it has spent on compiling variants, or on reading them from the cache. For Ulna's own tools."""
    return network._main.variants.seconds_compiling
