"""The determinant, which ONNX has as an operator and Arm NN's adjoint is made from."""

import numpy as np

from ulna.core import Array, TensorInfo, frozen, require
from ulna.core.sizes import agree
from ulna.graph import Layer
from ulna.layers.checks import require_real


@frozen
class Determinant(Layer):
    """The determinant of each square matrix in the last two axes. Only `reference` runs it."""

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_real(x)
        require(x.rank >= 2 and agree(*x.shape[-2:]), f"the input is {x}; it needs square matrices")
        return x.with_shape(*x.shape[:-2])

    def evaluate(self, x: Array) -> Array:
        return np.asarray(np.linalg.det(x))
