"""What a file holds beside its graph: the options it was saved with, tuning, the original model, and machine code."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from ulna.core import DeviceError, InputError, ModelError, Shapes, TensorInfo, UnsupportedError
from ulna.core.files import ModelFile
from ulna.core.packages import is_installed
from ulna.core.properties import cached_property
from ulna.core.selection import Selection
from ulna.options import Options
from ulna.runtime.saved.container import Container, Writer
from ulna.store import tuning_files
from ulna.store.files import FileName, refuse_overwriting

if TYPE_CHECKING:
    from ulna.graph import Graph
    from ulna.runtime.description import Description
    from ulna.runtime.saved.circumstances import StoredCode

SAVED_OPTIONS = ("precision", "keep_float32", "fast_math", "rounding")
"""Those that change the answers. They are the defaults when the file is loaded."""


class SavedModel(Container):
    @property
    def options(self) -> dict[str, Any]:
        return {name: x for name, x in self._options.items() if name != "outputs"}

    @cached_property
    def _options(self) -> dict[str, Any]:
        with self.parsing():
            options = {**self.header["options"]}
            try:
                if unknown := options.keys() - {*SAVED_OPTIONS, "outputs", "carry"}:
                    raise InputError(f"there is no option {min(unknown)!r}")
                Options.of(options)
            except InputError as error:
                self.verify()
                raise ModelError(
                    f"{self.name} is damaged, or from a later release of Ulna: {error}"
                ) from None
        return options

    @cached_property
    def selection(self) -> Selection:
        """What its graph and its code were made for, out of the original."""
        with self.parsing():
            signature, outputs = (
                self.header.get("original", {}).get("signature"),
                self._options.get("outputs"),
            )
            if not isinstance(signature, str | None):
                raise TypeError("a signature's name is not text")
            return Selection(signature, outputs and tuple(outputs))

    def completed(self, asked: Selection) -> Selection:
        """With the file's own choices where none is made."""
        if asked.signature not in (None, self.selection.signature):
            if "original" not in self.header:
                raise InputError(f"{self.name} holds one signature; choose it when you compile the file")
            return asked
        return self.selection._replace(outputs=asked.outputs or self.selection.outputs)

    @cached_property
    def description(self) -> dict[str, Any] | None:
        if "description" not in self.header:
            return None
        self.verify()
        with self.parsing():
            return {**self.json(self.header["description"])}

    @cached_property
    def records(self) -> tuning_files.Records:
        if "tuning" not in self.header:
            return {}
        with self.parsing():
            try:
                return tuning_files.decode(
                    bytes(self.block(self.header["tuning"])), f"the tuning in {self.name}"
                )
            except InputError as error:
                self.verify()
                raise ModelError(str(error)) from None

    def graph(self, shapes: Shapes, selection: Selection) -> "Graph":
        from ulna import importers
        from ulna.graph.cutting import with_outputs
        from ulna.runtime.saved.graphs import Decoder

        self.verify()
        with self.parsing():
            if not self.original or ("graph" in self.header and selection == self.selection):
                graph = Decoder(self).graph(self.json(self.header["graph"]))
                graph.source = importers.Original(self.original, selection) if self.original else None
                if selection.outputs and not self.original:
                    graph = with_outputs(graph, selection.outputs)
                return graph.resized(shapes)
            shapes = {**self._shapes(selection), **shapes}
        return importers.read(self.original, shapes, selection)

    def inputs(self, selection: Selection) -> tuple[TensorInfo, ...]:
        from ulna import importers
        from ulna.graph.ports import inputs_of

        if not self.original:
            return inputs_of(self.graph({}, self.selection))
        self.verify()
        with self.parsing():
            declared, shapes = importers.declared_inputs(self.original, selection), self._shapes(selection)
            return tuple(
                x.with_shape(*shapes[x.name]).named(x.name) if x.name in shapes else x for x in declared
            )

    def _shapes(self, selection: Selection) -> Shapes:
        """Those that it was saved with, which say nothing of another signature."""
        shapes = self.header["shapes"] if selection.signature == self.selection.signature else {}
        return {name: tuple(x) for name, x in shapes.items()}

    @cached_property
    def original(self) -> ModelFile | None:
        if "original" not in self.header:
            return None
        self.verify()
        with self.parsing():
            record = self.header["original"]
            companions = {location: self.part(span) for location, span in record["companions"].items()}
            return ModelFile.embedded(self.name, self.part(record["model"]), companions)

    def code(self, selection: Selection, shapes: Shapes, options: Options) -> memoryview | None:
        """The machine code, if it is trusted and was made for just this use."""
        if not options.trust_code or "code" not in self.header:
            return None
        from ulna.runtime.saved.circumstances import mismatch

        self.verify()
        with self.parsing():
            if not (reason := self._other_use(selection, shapes)):
                if not (reason := mismatch(self.header["code"]["made_for"], options)):
                    return self.block(self.header["code"]["program"])
                if is_installed("llvmlite"):
                    warnings.warn(
                        f"the machine code in {self.name} is not used, and the model is compiled again: {reason}",
                        stacklevel=2,
                    )
        self.require_compiler(reason)
        return None

    def _other_use(self, selection: Selection, shapes: Shapes) -> str | None:
        """How this use differs from all that the code was made for."""
        if selection != self.selection and repr(selection) not in self.header["code"].get("selections", ()):
            if selection.optional_inputs:
                return f"it does not serve runs that feed {list(selection.optional_inputs)}"
            return "it was made for another signature or other outputs"
        own = self._shapes(selection)
        differs = any(own.get(name) != tuple(shape) for name, shape in shapes.items())
        return "it was made with other shapes" if differs else None

    def require_compiler(self, reason: str) -> None:
        """Its code cannot be used for that reason, so the graph has to be compiled."""
        if not is_installed("llvmlite"):
            raise DeviceError(
                f"the machine code in {self.name} cannot be used, since {reason}; "
                "compile the file for this machine and this use, or install all of Ulna here"
            )


def check_output(path: FileName, inputs: Iterable[FileName | None]) -> None:
    refuse_overwriting(path, inputs)
    if (suffix := Path(path).suffix.lower()) in (".tflite", ".onnx", ".armnn"):
        warnings.warn(
            f"{os.fspath(path)} will be a .ulna file, which no reader of {suffix} opens", stacklevel=3
        )


def write(
    stream: BinaryIO,
    graph: "Graph",
    options: Options,
    code: "StoredCode | None" = None,
    pixels: Mapping[str, Any] | None = None,
    description: "Description | None" = None,
) -> int:
    """Gives the file's size.

    A graph has fixed shapes and one set of inputs, so where a model's can change, its own file is kept too.
    """
    from ulna import __version__, importers
    from ulna.graph.ports import inputs_of
    from ulna.runtime.saved.graphs import Encoder

    writer, given = Writer(), inputs_of(graph)
    encoder = Encoder(writer)
    header: dict[str, Any] = {
        "release": __version__,
        "options": {name: getattr(options, name) for name in SAVED_OPTIONS},
        "shapes": {info.name: info.shape for info in given if not info.open_axes},
    }
    if options.carry:
        header["options"]["carry"] = options.carry
    described = description.records() if description else {}
    has_choices = "optional_inputs" in described or len(described.get("signatures", ())) > 1
    changes = has_choices or graph.remainder or any(info.open_axes for info in given)
    if changes and isinstance(graph.source, importers.Original):
        file, selection = graph.source.file, graph.source.selection
        spans = {x: encoder.share(x.data) for x in dict.fromkeys([file.snapshot, *file.companions.values()])}
        header["original"] = {
            "model": spans[file.snapshot],
            "companions": {location: spans[x] for location, x in file.companions.items()},
            "signature": selection.signature,
        }
        # Among the options, since a release that does not know it then refuses the file.
        if selection.outputs:
            header["options"]["outputs"] = selection.outputs
    elif graph.remainder:
        raise UnsupportedError("the graph's shapes depend on data, so only its file can be saved; load that")
    elif has_choices or options.outputs:  # The graph alone offers none of these.
        described = {
            part: x for part, x in described.items() if part not in ("signatures", "optional_inputs")
        }
    if not graph.remainder:
        before = writer.size
        header["graph"] = writer.add_json(encoder.graph(graph))
        # Beside the original, the graph only saves one import, which is not worth a second copy of the weights.
        if "original" in header and writer.size - before > max(before // 5, 16 << 10):
            writer.cut_back(before)
            del header["graph"]
    if records := tuning_files.worth_carrying(options.tuning):
        header["tuning"] = writer.add(tuning_files.encode(records))
    if described:
        header["description"] = writer.add_json(described)
    if pixels:
        header["pixels"] = pixels
    if code:
        header["code"] = {"made_for": code.made_for(options), "program": writer.add(*code.chunks)}
        if code.selections:
            header["code"]["selections"] = list(map(repr, code.selections))
    return writer.finish(header, stream)
