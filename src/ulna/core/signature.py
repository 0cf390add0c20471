"""One of the functions that a TFLite model offers."""

from collections.abc import Mapping

from ulna.core.records import frozen
from ulna.core.tensor import TensorInfo


@frozen
class Signature:
    """The keys are the signature's names. Each `TensorInfo` has the tensor's own name, and its declared shape."""

    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
