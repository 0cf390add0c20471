"""LiteRT's interpreter, with Arm NN's delegate, so that `import ulna.litert as tflite` is the whole port.

docs/moving.md says what differs.
"""

from ulna.litert.delegate import Delegate, load_delegate
from ulna.litert.interpreter import Interpreter, InterpreterWithCustomOps, OpResolverType, SignatureRunner

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "load_delegate",
]
