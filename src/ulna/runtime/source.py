"""Where a network gets a graph for each set of input shapes."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from ulna.core import InputError, ModelError, Shape, Shapes, TensorInfo
from ulna.core.errors import needs_memory
from ulna.core.files import HUB_SCHEME, ULNA_MAGIC, ModelFile
from ulna.core.forks import delaying_forks
from ulna.core.selection import Selection
from ulna.options import Options
from ulna.runtime.carry.pairs import matching

if TYPE_CHECKING:
    from ulna.graph import Graph
    from ulna.runtime.description import Description
    from ulna.runtime.saved.model import SavedModel

Model = Union[str, os.PathLike[str], bytes, bytearray, memoryview, "Graph"]


class Source:
    """A model as it was when it was opened, whatever becomes of its files."""

    @needs_memory
    @delaying_forks()
    def __init__(self, model: Model, options: Options) -> None:
        outputs = None if options.outputs is None else tuple(options.outputs)
        self.selection, self._caches = Selection(options.signature, outputs), options.cache
        self._description: Description | None = None
        self.file: ModelFile | None = None
        self.saved: SavedModel | None = None
        """The same, if it is a `.ulna` file."""
        if not isinstance(model, str | os.PathLike | bytes | bytearray | memoryview):
            self._graph = _checked_copy(model, options)
            return
        if isinstance(model, str) and model.startswith(HUB_SCHEME):
            from ulna.store.hub import HubFile

            self.file = HubFile(model)
        else:
            self.file = ModelFile(bytes(model) if isinstance(model, bytearray | memoryview) else model)
        if self.file.data[: len(ULNA_MAGIC)] == ULNA_MAGIC:
            from ulna.runtime.saved import model as saved

            self.file = self.saved = saved.SavedModel(self.file)
            self.selection = self.saved.completed(self.selection)

    def selecting(self, selection: Selection) -> "Source":
        """Other inputs or outputs of the model, from the same bytes."""
        other = copy.copy(self)
        other.selection = selection
        return other

    @property
    def description(self) -> "Description":
        if self._description is None:
            with delaying_forks():
                from ulna.runtime.description import Description
            self._description = Description(self, self._caches)
        return self._description

    @needs_memory
    @delaying_forks()
    def graph(self, shapes: Shapes) -> "Graph":
        if self.file is None:
            return self._cut(shapes) if self.selection.outputs else self._graph.resized(shapes)
        if self.saved:
            return self.saved.graph(shapes, self.selection)
        from ulna import importers

        return importers.read(self.file, shapes, self.selection)

    def _cut(self, shapes: Shapes) -> "Graph":
        """A graph that is resized without its file loses its tensors' names, so that one is cut first."""
        from ulna.graph.cutting import with_outputs

        graph = self._graph.resized(shapes) if self._graph.source else self._graph
        return with_outputs(graph, self.selection.outputs or ()).resized(shapes)

    @needs_memory
    @delaying_forks()
    def inputs(self, shapes: Shapes) -> list[TensorInfo]:
        """With those shapes in place of the model's own. A file is not translated for this."""
        from ulna.graph.ports import inputs_of

        if self.file is None or self.saved:
            declared = self.saved.inputs(self.selection) if self.saved else inputs_of(self._graph)
        else:
            from ulna import importers

            declared = tuple(importers.declared_inputs(self.file, self.selection))
        return [x.with_shape(*shapes[x.name]).named(x.name) if x.name in shapes else x for x in declared]

    @property
    def name(self) -> str:
        return self.file.name if self.file else "a graph"

    def typical_graph(self, options: Options) -> "Graph":
        """For looking at, not running: where the layers cannot take 1 for an open size, it guesses a better one."""
        with delaying_forks():
            from ulna.graph import every_node
        graph = self.graph(options.shapes)
        if graph.awaits_shapes:
            graph = self._with_likely_shapes(graph, options.shapes)
        if not graph.remainder:
            options.require_kept_layers(node.name for node in every_node(graph))
        return graph

    def _with_likely_shapes(self, graph: "Graph", shapes: Shapes) -> "Graph":
        for guess in likely_shapes(x.info for x in graph.inputs.values()):
            with suppress(ModelError, InputError):
                return self.graph({**shapes, **guess})
        raise shapes_needed(graph)

    @property
    def paths(self) -> list[Path]:
        """The model's file, all those that it keeps weights in, and its `preprocessor_config.json`."""
        file = self._whole_file() if self.file else self.original
        return file.paths if file else []

    @property
    def original(self) -> ModelFile | None:
        """Its own file, or the one that a `Graph` was read from."""
        if self.file:
            return self.file
        from ulna.importers import Original

        return self._graph.source.file if isinstance(self._graph.source, Original) else None

    @property
    def digest(self) -> str:
        """Tells a model, with its external weights, from any other. A `Graph` has none."""
        return self._whole_file().digest

    def release(self) -> None:
        """Gives up the memory that reading its weights took, once they have been packed or saved."""
        if self.file:
            self.file.release()

    @delaying_forks()
    def _whole_file(self) -> ModelFile:
        assert self.file
        if not self.file.complete:
            from ulna import importers

            importers.read_companions(self.file)
        return self.file


def _checked_copy(model: object, options: Options) -> "Graph":
    from ulna import graph

    if not isinstance(model, graph.Graph):
        raise ModelError(
            f"the model is a {type(model).__name__}; it needs to be a path, bytes or a ulna.Graph"
        )
    if options.signature is not None:
        raise InputError("a Graph has no signatures; give signature to ulna.read instead")
    if not model.outputs and not model.remainder:
        raise ModelError("the graph has no outputs; name them with graph.output(value, name)")
    model.require_self_contained()
    return model.derive(model.nodes)


def opened(model: Model, given: Mapping[str, Any]) -> tuple[Source, Options]:
    """The options that are not given are those that a `.ulna` file was saved with, or else the defaults."""
    given = {name: value for name, value in given.items() if value is not None}
    early = "signature", "outputs", "cache", "threads"
    source = Source(model, Options.of({name: given.get(name) for name in early}))
    saved = dict(source.saved.options) if source.saved else {}
    if str(given.get("precision")) == "float32":
        saved.pop("keep_float32", None)
    options = Options.of(saved | given)
    if options.carry and (chosen := source.selection.outputs):
        names = [x.name for x in source.selecting(source.selection._replace(outputs=None)).inputs({})]
        outputs = dict.fromkeys([*chosen, *matching(options.carry, names).values()])
        source.selection = source.selection._replace(outputs=tuple(outputs))
    if source.saved:
        options = replace(options, tuning=options.tuning.carrying(source.saved.records))
    return source, options


def opened_for_study(model: Model, given: Mapping[str, Any]) -> tuple[Source, Options]:
    """For the tools that look into one run, or repeat it. A `.ulna` file's carried inputs become ordinary ones."""
    if given.get("carry"):
        raise InputError(
            "this tool studies a single run, so nothing can be carried to the next; "
            "leave out carry, and give those inputs like any others"
        )
    return opened(model, {**given, "carry": {}})


def files_read(source: Source, options: Options) -> list[Path]:
    """The model's files and the tuning file, which nothing may write over."""
    return [*source.paths, options.tuning.path]


def shapes_needed(graph: "Graph") -> InputError:
    """For a graph that `awaits_shapes`."""
    names = [name for name, x in graph.inputs.items() if x.info.open_axes]
    return InputError(f"the layers depend on the open sizes of {names}; give them with shapes= or --shape")


def likely_shapes(inputs: Iterable[TensorInfo]) -> Iterator[dict[str, Shape]]:
    """Guesses at the inputs that have open axes, with one item in the batch. The best comes first."""

    def guess(info: TensorInfo, axis: int, side: int, last: int, inner: int) -> int:
        if axis not in info.open_axes or info.shape[axis] > 1 or (axis == 0 and info.rank > 1):
            return info.shape[axis]
        if info.rank < 4:
            return last if axis == info.rank - 1 else inner
        # With all three of an image's axes open, the first holds its colors.
        return 3 if axis == 1 and {2, 3} <= {*info.open_axes} else side

    resizable = [info for info in inputs if info.open_axes]
    for sizes in (224, 128, 128), (256, 256, 1), (512, 16_000, 1), (1, 1, 1):
        yield {x.name: tuple(guess(x, axis, *sizes) for axis in range(x.rank)) for x in resizable}
