"""What a network spends its time on."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, overload
from weakref import WeakKeyDictionary

from ulna.backends.base import Backend, Executable, named
from ulna.backends.parts import Part, Workload
from ulna.core import Array, Shapes, frozen
from ulna.core.placement import Placement
from ulna.core.sizes import hint, value_of
from ulna.graph import Layer, Node, every_node
from ulna.layers import ChannelsFirst, MatrixProduct, TransposeConvolution
from ulna.layers.movement import inner_layer
from ulna.layers.product import Product
from ulna.optimizer import Plan
from ulna.primitives import Primitive
from ulna.runtime.binding import Allocate
from ulna.runtime.entropy import no_entropy
from ulna.runtime.source import Source
from ulna.runtime.stages import Stage
from ulna.runtime.variant import Variant
from ulna.runtime.variants import Variants
from ulna.runtime.warm import Shelves
from ulna.store import events


@frozen
class Event:
    """One phase of a workload's life, or the compiling of a whole part.

    `layer`, `id`, `kind` and `parameters` are those of its main layer, and an id is a row of `placement`.
    """

    phase: events.Phase
    layer: str
    id: int | None
    kind: str
    parameters: dict[str, Any]
    layers: tuple[str, ...]
    """All that it does the work of."""
    ids: tuple[int, ...]
    backend: str
    kernel: str
    workload: int | None
    """Its place among the workloads of its plan's parts, unless it is a whole part."""
    operations: int
    """A multiply and an add count as two."""
    bytes: int
    """Of the tensors that it reads and writes, with its weights."""
    start: float = 0
    """By `time.perf_counter`."""
    seconds: float = 0
    device_time: tuple[int, int] | None = None
    """Its start and end in nanoseconds, by the device's own clock."""

    def at(self, sizes: Sequence[int]) -> "Event":
        """With numbers in place of open sizes."""

        def filled(x: Any) -> Any:
            return tuple(map(filled, x)) if isinstance(x, tuple) else value_of(x, sizes)

        parameters = {name: filled(x) for name, x in self.parameters.items()}
        return replace(
            self, parameters=parameters, operations=filled(self.operations), bytes=filled(self.bytes)
        )

    def during(self, phase: events.Phase, start: int, end: int) -> "Event":
        return replace(self, phase=phase, start=start * 1e-9, seconds=(end - start) * 1e-9)


@frozen
class Profile(Sequence[Event]):
    """The workloads of one run, in the order that they ran. `events` has their set-up too."""

    workloads: tuple[Event, ...]
    setup: tuple[Event, ...]
    seconds: float
    """Of the whole run."""
    placement: tuple[Placement, ...]
    """The layers that the ids stand for."""
    parts: tuple[tuple[Part, Workload | None], ...] = field(default=(), repr=False, compare=False)
    """For each of `workloads`, what the optimizer planned for it."""
    sizes: tuple[Sequence[int], ...] = field(default=(), repr=False, compare=False)
    """For each of `workloads`, the values of the open sizes that its entry in `parts` may hold."""

    @property
    def events(self) -> tuple[Event, ...]:
        return self.setup + self.workloads

    @overload
    def __getitem__(self, index: int) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Event]: ...
    def __getitem__(self, index: int | slice) -> Event | Sequence[Event]:
        return self.workloads[index]

    def __len__(self) -> int:
        return len(self.workloads)

    def __str__(self) -> str:
        rows = (
            f"{x.seconds * 1e6:12.1f}{x.operations:16,}  {x.backend:10}{x.kernel:14}{x.layer!r}" for x in self
        )
        return "\n".join([f"microseconds{'operations':>16}  {'backend':10}{'kernel':14}layer", *rows])


class TimedVariants(Variants):
    """Compiles a network's variants over again, with each part timed."""

    def __init__(self, source: Source, backends: Sequence[Backend], shapes: Shapes) -> None:
        self._setup: WeakKeyDictionary[Executable, list[Event]] = WeakKeyDictionary()
        self._pending: list[Event] = []
        self._runs: list[_Run] = []
        self._fresh = False
        super().__init__(source, backends, shapes)

    def _open_shelves(self) -> Shelves:
        return Shelves.of(self.source, self.shapes, None)

    def profile(
        self, tensors: Mapping[str, Array], state: Mapping[str, Array], allocate: Allocate
    ) -> Profile:
        for _ in range(2):  # A run that compiles, and touches its memory for the first time, does not count.
            self._fresh = False
            self._runs.clear()
            start = time.perf_counter()
            path = self.run(dict(tensors), dict(state), no_entropy, None, allocate)[2]
            seconds = time.perf_counter() - start
            if not self._fresh:
                break
        setup = (event.at(x.sizes) for x in path for event in self._setup[x.variant.executable])
        executed = tuple(event.at(run.sizes) for run in self._runs for event in run.events())
        parts = tuple((run.part, x) for run in self._runs for x in run.workloads())
        sizes = tuple(run.sizes for run in self._runs for _ in run.workloads())
        placement = sum((x.variant.placement for x in path), ())
        return Profile(executed, tuple(setup), seconds, placement, parts, sizes)

    def _compile(
        self, stage: Stage, sizes: Sequence[int], layers_before: int, backends: Sequence[Backend]
    ) -> Variant:
        self._draft = None  # It was planned with no record of the times.
        with events.recording() as self._spans:
            variant = super()._compile(stage, sizes, layers_before, backends)
        self._fresh, self._setup[variant.executable] = True, sorted(self._pending, key=lambda x: x.start)
        return variant

    def _preparing(
        self, backends: Sequence[Backend], layers_before: int, plan: Plan
    ) -> Callable[[Part], Executable]:
        ids = {node: at for at, node in enumerate(every_node(plan.graph), layers_before)}
        self._pending = setup = []
        counted, spans = 0, self._spans

        def prepare(part: Part) -> Executable:
            nonlocal counted
            each = [_describe_workload(x, part, ids, at) for at, x in enumerate(part.workloads, counted)]
            counted += len(each)
            whole = _describe_part(part, ids, each)
            start = time.perf_counter_ns()
            executable = named(backends, part.backend).prepare(part)
            setup.append(whole.during("compile", start, end := time.perf_counter_ns()))
            for workload, event in zip(part.workloads, each, strict=True):
                setup.append(event.during("construct", *spans["construct", workload.node]))
                # A backend that configures its part at one stroke has no time for each workload.
                setup.append(event.during("configure", *spans.get(("configure", workload.node), (end, end))))
            return _Timed(executable, part, each, whole, self._runs)

        return prepare


@dataclass(eq=False)
class _Timed(Executable):
    inner: Executable
    part: Part
    each: Sequence[Event]
    whole: Event
    log: list["_Run"]
    sizes: Sequence[int] = ()

    def __post_init__(self) -> None:
        self.takes_device_arrays = self.inner.takes_device_arrays

    def resize(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        self.inner.resize(sizes)

    def run(self, *arrays: Array) -> None:
        start = time.perf_counter_ns()
        stamps = self.inner.profile(*arrays)
        end, order = time.perf_counter_ns(), self.inner.profiled_workloads()
        order = range(len(self.each)) if order is None else order
        self.log.append(_Run(self.part, self.each, self.whole, start, end, stamps, order, self.sizes))

    def close(self) -> None:
        self.inner.close()


@dataclass
class _Run:
    """Of one part. It becomes events only afterwards, since making them takes longer than a small model."""

    part: Part
    each: Sequence[Event]
    whole: Event
    start: int
    end: int
    stamps: Sequence[tuple[int, int]] | None
    order: Sequence[int]
    """The number of the workload that each stamp is of."""
    sizes: Sequence[int]

    def workloads(self) -> Sequence[Workload | None]:
        return [None] if self.stamps is None else [self.part.workloads[number] for number in self.order]

    def events(self) -> Iterator[Event]:
        if self.stamps is None:
            yield self.whole.during("execute", self.start, self.end)
            return
        for number, (start, end) in zip(self.order, self.stamps, strict=True):
            event, shift = self.each[number], self.start - self.stamps[0][0]
            yield replace(event.during("execute", start + shift, end + shift), device_time=(start, end))


def _describe_workload(workload: Workload, part: Part, ids: Mapping[Node, int], place: int) -> Event:
    node = workload.node
    origins = [own for own in node.origins or [node] if own in ids]
    main = max(origins, key=lambda own: (own.name == node.name, hint(operations(own))), default=None)
    return Event(
        "execute",
        main.name if main else node.name,
        ids[main] if main else None,
        main.layer.kind if main else "Copy",
        _parameters(main.layer) if main else {},
        tuple(dict.fromkeys(own.name for own in origins)),
        tuple(dict.fromkeys(ids[own] for own in origins)),
        part.backend,
        workload.recipe.kernel,
        place,
        operations(node),
        sum(x.info.nbytes for x in {*node.inputs, *node.outputs}),
    )


def _describe_part(part: Part, ids: Mapping[Node, int], each: Sequence[Event]) -> Event:
    nodes = part.graph.nodes
    return Event(
        "execute",
        nodes[0].name if nodes else "output",
        ids[nodes[0]] if nodes else None,
        "PreCompiled",
        {},
        tuple(dict.fromkeys(node.name for node in nodes)),
        tuple(ids[node] for node in nodes),
        part.backend,
        "+".join(dict.fromkeys(event.kernel for event in each)),
        None,
        sum(event.operations for event in each),
        sum(event.bytes for event in each),
    )


def operations(node: Node) -> int:
    """Exact for products. For other layers it is the number of elements that they read and write."""
    layer = inner_layer(node.layer)
    if isinstance(layer, Primitive):
        return layer.operations(node)
    if not isinstance(layer, Product):
        return sum(x.info.size for x in node.inputs + node.outputs)
    x, weights, output = node.inputs[0].info, node.inputs[1].info, node.output.info
    if isinstance(layer, TransposeConvolution):
        return 2 * x.size * weights.size // (weights.shape[-1] * layer.groups)
    depth = x.shape[-1] if isinstance(layer, MatrixProduct) else weights.size // max(weights.shape[0], 1)
    return 2 * output.size * depth


def _parameters(layer: Layer) -> dict[str, Any]:
    if isinstance(layer, ChannelsFirst):
        return {**_parameters(layer.layer), "channels_first": True}
    return {x.name: getattr(layer, x.name) for x in fields(layer)} if is_dataclass(layer) else {}
