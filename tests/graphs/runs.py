"""The sizes that a random graph is run at, and the graph at each of them."""

from dataclasses import fields, is_dataclass, replace

from ulna.core import ModelError
from ulna.core.sizes import Assumptions, Size, value_of
from ulna.graph import Graph, Layer

SIZES = (
    *(0, 0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 5, 6, 7, 7, 8, 9, 11, 12, 13, 14, 15, 16, 17, 23, 24, 25, 31, 32, 33),
    *(47, 48, 49, 63, 64, 65, 95, 97, 127, 128, 129, 255, 257, 700, 1100),
)
"""Each side of the vectors and tiles of every instruction set, and sizes far from any hint."""


class NeedsValue(Exception):
    """Some code asked for the value of an open size."""


class FirstRun(Assumptions):
    """Answers questions about sizes as they are in the first run, and assumes nothing of the others."""

    def is_at_least(self, size, least):
        return self.value(size) >= least

    def is_zero(self, size, expected=False):
        return self.value(size) == 0

    def fix(self, size):
        raise NeedsValue(size)


def at_sizes(parameter, sizes):
    """A layer, a shape or a size, with those values for its symbols. They may be open sizes themselves."""
    if isinstance(parameter, Layer) and is_dataclass(parameter):
        return replace(
            parameter, **{x.name: at_sizes(getattr(parameter, x.name), sizes) for x in fields(parameter)}
        )
    if isinstance(parameter, tuple):
        return tuple(at_sizes(part, sizes) for part in parameter)
    return value_of(parameter, sizes) if isinstance(parameter, Size) else parameter


def takes_its_hints(sketch):
    try:
        model_of([sketch], named=False)
    except ModelError:
        return False
    return True


def stored_types(node):
    return [(y.dtype, y.info.quantization) for y in node.outputs]


def model_of(sketches, named):
    """All the sketches in one graph, which is built again for each set of shapes, as a file is imported again.

    Its own shapes give the hints. If `named`, axes that must be equal share a name.
    """

    def built(shapes):
        graph = Graph()
        for sketch in sketches:
            _add(graph, sketch, shapes, named)
        graph.source = built
        return graph

    return built({})


def _add(graph, sketch, shapes, named):
    new, given = {}, {}
    for name, x in sketch.graph.inputs.items():
        axes = [] if name in shapes else [axis for axis, size in enumerate(x.shape) if isinstance(size, Size)]
        names = [str(x.shape[axis]) if named else None for axis in axes]
        shape = shapes.get(name, at_sizes(x.shape, sketch.hints))
        new[x] = graph.input(name, shape, x.dtype, x.info.quantization, axes, names)
        given = dict(zip(x.shape, new[x].shape, strict=True)) | given
    sizes = [given.get(symbol.size, 0) for symbol in sketch.symbols]
    for node in sketch.graph.nodes:
        inputs = (new.get(x, x) for x in node.inputs)
        outputs = graph.add_many(
            at_sizes(node.layer, sizes), *inputs, name=node.name, stored=stored_types(node)
        )
        new.update(zip(node.outputs, outputs, strict=True))
    for name, y in sketch.graph.outputs.items():
        graph.output(new[y], name)
