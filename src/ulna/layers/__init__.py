"""What each layer means: a frozen dataclass with `infer` and `evaluate`, a file to a family.

A layer's fields are its parameters, and its weights are inputs. `evaluate`, in plain NumPy, is the definition that
`reference` runs. `Graph.add` takes a layer with one output and `Graph.add_many` one with several, and both take the
type and scale of a quantized result.

- Images are [batch, *spatial, channels], with one to three spatial axes. `ChannelsFirst(layer)` applies a layer to
  NCHW data, and the transposes between such layers cancel.
- `bounds` is a fused activation: (0, inf) is ReLU, and (0, 6) is ReLU6.
- float16 is only a way to store values. Arithmetic and sums are float32, or float64 if an input is.
- A product or a recurrent layer whose input is float is a float layer, whatever the type of its weights.
- Negative axes and indices count from the end. An index in the data that is out of range raises `InputError`.
- Of equal values, `ArgMinMax`, `TopK` and the detection layers take the first.
- A layer whose result's length depends on the data gives the largest result, padded, and a count.
"""

from ulna.layers import work  # noqa: F401
from ulna.layers.blocks import (
    BatchToSpace,
    ChannelShuffle,
    DepthToSpace,
    Reverse,
    SpaceToBatch,
    SpaceToDepth,
    Stack,
    Tile,
)
from ulna.layers.compressed import Decompress
from ulna.layers.control import If, While
from ulna.layers.detection import DetectionPostProcess, NonMaxSuppression
from ulna.layers.determinant import Determinant
from ulna.layers.elementwise import Binary, Cast, Clip, Convert, FakeQuantization, Reinterpret, Select, Unary
from ulna.layers.fourier import Fourier
from ulna.layers.indexing import Gather, GatherElements, GatherNd, NonZero, OneHot, ScatterElements, ScatterNd
from ulna.layers.inspection import Debug, Fill, Rank, ShapeOf
from ulna.layers.lstm import Lstm, stack_gates
from ulna.layers.movement import Broadcast, ChannelsFirst, Concat, Pad, Reshape, Slice, Splitter, Transpose
from ulna.layers.normalization import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    LocalResponseNormalization,
)
from ulna.layers.ordering import ArgMinMax, Cumulative, TopK
from ulna.layers.product import Convolution, FullyConnected, MatrixProduct, TransposeConvolution
from ulna.layers.random import Philox
from ulna.layers.recurrent import Gru, Rnn
from ulna.layers.reduction import Pool, Reduce, Softmax
from ulna.layers.resize import Resize

__all__ = [
    "ArgMinMax",
    "BatchNormalization",
    "BatchToSpace",
    "Binary",
    "Broadcast",
    "Cast",
    "ChannelShuffle",
    "ChannelsFirst",
    "Clip",
    "Concat",
    "Convert",
    "Convolution",
    "Cumulative",
    "Debug",
    "Decompress",
    "DepthToSpace",
    "DetectionPostProcess",
    "Determinant",
    "FakeQuantization",
    "Fill",
    "Fourier",
    "FullyConnected",
    "Gather",
    "GatherElements",
    "GatherNd",
    "Gru",
    "If",
    "InstanceNormalization",
    "L2Normalization",
    "LayerNormalization",
    "LocalResponseNormalization",
    "Lstm",
    "MatrixProduct",
    "NonMaxSuppression",
    "NonZero",
    "OneHot",
    "Pad",
    "Philox",
    "Pool",
    "Rank",
    "Reduce",
    "Reinterpret",
    "Reshape",
    "Resize",
    "Reverse",
    "Rnn",
    "ScatterElements",
    "ScatterNd",
    "Select",
    "ShapeOf",
    "Slice",
    "Softmax",
    "SpaceToBatch",
    "SpaceToDepth",
    "Splitter",
    "Stack",
    "Tile",
    "TopK",
    "Transpose",
    "TransposeConvolution",
    "Unary",
    "While",
    "stack_gates",
]
