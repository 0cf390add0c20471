"""Finds the first layer at which two configurations part, and the layers that float16 harms.

Showing a tensor keeps layers from fusing, so the model also runs whole, and a layer that is wrong only when fused is
found by cutting the model short. Two models' layers are matched by name, and then by kind, shape and order, allowing
for normalizations and activations that one has merged. An If or a While counts as one layer. Values that decide shapes
are taken from `reference`, and compared as outputs.
"""

from ulna.tools.compare.configurations import compare
from ulna.tools.compare.expected import Check, TensorError, check
from ulna.tools.compare.float16 import SafeFloat16, safe_float16
from ulna.tools.compare.layers import Comparison, LayerError, OutputError

__all__ = [
    "Check",
    "Comparison",
    "LayerError",
    "OutputError",
    "SafeFloat16",
    "TensorError",
    "check",
    "compare",
    "safe_float16",
]
