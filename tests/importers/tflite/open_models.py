"""Models with open axes, and the arithmetic on shapes that TensorFlow's converter writes for them."""

from dataclasses import dataclass, replace

from tests.importers.tflite.builder import Model, constant, fixed, out, x
from tests.importers.tflite.case import INDEX
from tests.importers.tflite.cases import RECURRENT

OPEN_MODELS = []


@dataclass(frozen=True)
class OpenModel:
    """`build` takes the main subgraph and a type. A run gives each open axis of every input its size in turn."""

    build: object
    type: str
    runs: list
    variants: int
    """The most that those runs need, with each stage counted."""

    def built(self):
        self.build((model := Model()).main, self.type)
        return model

    def feeds(self, model):
        main = model.main
        for sizes in self.runs:
            tensors = {main.table.tensors[i].name: main.tensors[i] for i in main.table.inputs}
            yield {name: _at(tensor, sizes).sample(model.rng) for name, tensor in tensors.items()}


def _at(tensor, sizes):
    sizes, signature = iter(sizes), tensor.stored.get("shapeSignature", tensor.shape)
    return replace(tensor, shape=tuple(next(sizes) if size < 0 else size for size in signature))


def open_model(runs, variants=1, types="float32"):
    def register(build):
        OPEN_MODELS.extend(OpenModel(build, type, runs, variants) for type in types.split())

    return register


def opened(*signature, **traits):
    return x(
        *(1 if size < 0 else size for size in signature), stored={"shapeSignature": list(signature)}, **traits
    )


def shape_of(g, tensor):
    return g.add("SHAPE", [tensor], [INDEX], "Shape", outType=2)


def size_of(g, tensor, axis):
    bounds = fixed([axis]), fixed([axis + 1]), fixed([1])
    return g.add("STRIDED_SLICE", [shape_of(g, tensor), *bounds], [INDEX], "StridedSlice", shrinkAxisMask=1)


def number(g, kind, *operands):
    return g.add(kind, [fixed(each[0]) if isinstance(each, list) else each for each in operands], [INDEX])


def pack(g, *sizes):
    """A number in a list is a constant, and any other is a tensor's index."""
    parts = [fixed(each[0]) if isinstance(each, list) else each for each in sizes]
    return g.add("PACK", parts, [INDEX], "Pack", valuesCount=len(parts))


SEQUENCES, IMAGES = [(2, 3), (3, 17), (5, 2), (2, 300)], [(3, 5), (8, 2), (17, 33), (7, 7)]


@open_model([(1, 1), (1, 9), *SEQUENCES], 2)
def tensordot(g, type):
    tokens = g.tensor(opened(-1, -1, 6))
    leading = g.add("GATHER", [shape_of(g, tokens), fixed([0, 1])], [INDEX], "Gather")
    rows = g.add("REDUCE_PROD", [leading, fixed([0])], [INDEX], "Reducer")
    flat = g.add("RESHAPE", [tokens, pack(g, rows, [6])])
    product = g.add("FULLY_CONNECTED", [flat, constant(5, 6), None], None, "FullyConnected")
    g.gives(
        g.add("RESHAPE", [product, g.add("CONCATENATION", [leading, fixed([5])], [INDEX], "Concatenation")])
    )


@open_model(SEQUENCES)
def positions(g, type):
    tokens = g.tensor(opened(-1, -1))
    batch, length = size_of(g, tokens, 0), size_of(g, tokens, 1)
    places = number(g, "RANGE", [0], length, [1])
    rows = g.add("TILE", [g.add("RESHAPE", [places, fixed([1, -1])], [INDEX]), pack(g, batch, [1])], [INDEX])
    filled = g.add("FILL", [shape_of(g, tokens), constant()])
    spread = g.add("BROADCAST_TO", [constant(1), pack(g, length, batch)], version=2)
    mirrored = g.add(
        "REVERSE_SEQUENCE",
        [tokens, number(g, "FILL", pack(g, batch), [2])],
        None,
        "ReverseSequence",
        seqDim=1,
    )
    hot = g.add("ONE_HOT", [places, length, constant(), constant()], None, "OneHot", axis=-1)
    g.gives(
        rows,
        number(g, "RANGE", length, [1], [-3]),
        filled,
        spread,
        g.add("ZEROS_LIKE", [tokens]),
        mirrored,
        hot,
    )


@open_model([(4,), (19,), (300,)], 2)
def real_range(g, type):
    length = g.add("CAST", [size_of(g, g.tensor(opened(-1)), 0)])
    g.gives(g.add("RANGE", [fixed(0.5, "float32"), length, fixed(0.75, "float32")]))


@open_model(IMAGES, types="float32 int8")
def resizes(g, type):
    image = g.tensor(opened(1, -1, -1, 3, type=type))
    height, width = size_of(g, image, 1), size_of(g, image, 2)
    doubled = pack(g, number(g, "MUL", height, [2]), number(g, "MUL", width, [2]))
    odd = pack(g, number(g, "MUL", height, [3]), number(g, "ADD", width, [4]))
    for sizes in doubled, odd, fixed([6, 1]):
        for flags in {}, {"alignCorners": True}, {"halfPixelCenters": True}:
            g.gives(
                g.add(
                    "RESIZE_NEAREST_NEIGHBOR", [image, sizes], [out(type)], "ResizeNearestNeighbor", **flags
                )
            )
        if type == "float32" or sizes == doubled:  # LiteRT's integer kernel keeps only 10 bits of a scale.
            g.gives(
                g.add("RESIZE_BILINEAR", [image, sizes], [out(type)], "ResizeBilinear", halfPixelCenters=True)
            )


@open_model(IMAGES)
def scaled_in_floats(g, type):
    image = g.tensor(opened(1, -1, -1, 2))
    sides = g.add("CAST", [pack(g, size_of(g, image, 1), size_of(g, image, 2))])
    sizes = g.add("CAST", [g.add("MUL", [sides, fixed(1.5, "float32")])], [INDEX])
    g.gives(g.add("RESIZE_BILINEAR", [image, sizes], None, "ResizeBilinear"))


@open_model(IMAGES)
def down_and_up(g, type):
    image, strides = g.tensor(opened(1, -1, -1, 3)), {"strideH": 2, "strideW": 2}
    small = g.add("CONV_2D", [image, constant(4, 3, 3, 3), constant(4)], None, "Conv2D", **strides)
    height, width = (number(g, "MUL", size_of(g, small, axis), [2]) for axis in (1, 2))
    operands = [pack(g, [1], height, width, [3]), constant(3, 3, 3, 4), small]
    large = g.add("TRANSPOSE_CONV", operands, None, "TransposeConv", **strides)
    g.gives(g.add("ADD", [image, g.add("SLICE", [large, fixed([0] * 4), shape_of(g, image)])]))


@open_model([(5,), (8,), (30,), (257,)], types="float32 int8")
def padding_to_blocks(g, type):
    signal = g.tensor(opened(1, -1, 2, type=type))
    length = size_of(g, signal, 1)
    missing = number(g, "FLOOR_MOD", number(g, "NEG", length), [4])
    widths = g.add("RESHAPE", [pack(g, [0], [0], [0], missing, [0], [0]), fixed([3, 2])], [INDEX])
    blocks = g.add("RESHAPE", [g.add("PAD", [signal, widths], [out(type)]), fixed([-1, 4, 2])], [out(type)])
    half = number(g, "FLOOR_DIV", length, [2])
    parts = g.add("SPLIT_V", [signal, pack(g, half, [-1]), fixed(1)], [out(type)] * 2, "SplitV", numSplits=2)
    pairs = g.add("RESHAPE", [pack(g, [0], missing), fixed([1, 2])], [INDEX])
    g.gives(blocks, *parts, g.add("SPACE_TO_BATCH_ND", [signal, fixed([4]), pairs], [out(type)]))


@open_model([(4,), (5,), (70,)])
def cache_update(g, type):
    cache, start = g.tensor(opened(-1, 3)), g.tensor(x(2, type="int32", low=0, high=2))
    updated = g.add("DYNAMIC_UPDATE_SLICE", [cache, x(2, 3), start])
    sizes = pack(g, number(g, "SUB", size_of(g, cache, 0), [2]), [1])
    g.gives(updated, g.add("SLICE", [updated, start, sizes]))


@open_model([(9,), (30,), (200,)], 3)
def found(g, type):
    numbers = g.tensor(opened(-1, type="int32"))
    chosen = g.add("GATHER_ND", [numbers, g.add("WHERE", [numbers], [out("int64")])], [INDEX])
    values, places = g.add("UNIQUE", [chosen], [INDEX, INDEX], "Unique")
    g.gives(values, number(g, "UNSORTED_SEGMENT_SUM", chosen, places, size_of(g, values, 0)))


@open_model([(3,), (20,), (90,)], 2)
def detections(g, type):
    boxes, scores = g.tensor(opened(-1, 4)), g.tensor(opened(-1))
    operands = [boxes, scores, fixed(8), fixed(0.3, "float32"), fixed(-2, "float32")]
    chosen, count = g.add("NON_MAX_SUPPRESSION_V4", operands, [INDEX, INDEX])
    kept = g.add("SLICE", [chosen, fixed([0]), pack(g, count)], [INDEX])
    g.gives(
        g.add("GATHER", [boxes, kept], None, "Gather"), *g.add("TOPK_V2", [scores, count], [out(), INDEX])
    )


@open_model([(5,), (1,), (2,), (40,)], 2, "float32 int8")
def lstm(g, type):
    case = next(x for x in RECURRENT if (x.kind, x.type) == ("UNIDIRECTIONAL_SEQUENCE_LSTM", type))
    signature = list(case.inputs[0].shape)
    signature[not case.fields.get("timeMajor")] = -1
    first = replace(case.inputs[0], stored={"shapeSignature": signature})
    replace(case, inputs=[first, *case.inputs[1:]]).add_to(g)
