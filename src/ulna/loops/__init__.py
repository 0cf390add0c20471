"""A small staging language for kernels. It knows nothing of networks, and leaves scheduling to the author.

Python runs as a model loads, and leaves code behind: `range` unrolls, and `Kernel.loop` emits a loop. Vectors and
memory spaces are explicit. The same kernel can be rendered as LLVM IR or as OpenCL C.
"""

from ulna.loops.kernel import Kernel
from ulna.loops.operand import Number, Operand
from ulna.loops.types import BOOL, F16, F32, F64, I8, I16, I32, I64, INDEX, U8, U16, U32, U64, Type
from ulna.loops.values import Index, Pointer, Register, Variable, join, zipped

__all__ = [
    "BOOL",
    "F16",
    "F32",
    "F64",
    "I8",
    "I16",
    "I32",
    "I64",
    "INDEX",
    "U8",
    "U16",
    "U32",
    "U64",
    "Index",
    "Kernel",
    "Number",
    "Operand",
    "Pointer",
    "Register",
    "Type",
    "Variable",
    "join",
    "zipped",
]
