"""Makes an int8 model from a float one and sample inputs.

Weights are symmetric, with a scale for each output channel, or one for a table of embeddings. Batch normalization and
ReLU are merged in first, and the bias takes back the shift that rounding gives each channel's mean. Activations are
asymmetric, with one scale, and stay int8 through sums, products, pooling, resizing and movement. What follows the last
weights stays float. A stateful model gets its samples in order, as one stream.

`quantize_weights` needs no samples: it compresses the weights alone, in blocks, and all else stays float.
"""

from ulna.tools.quantize.calibration import CalibrationWarning
from ulna.tools.quantize.quantizer import Quantized, quantize
from ulna.tools.quantize.weights import CompressedWeights, quantize_weights

__all__ = ["CalibrationWarning", "CompressedWeights", "Quantized", "quantize", "quantize_weights"]
