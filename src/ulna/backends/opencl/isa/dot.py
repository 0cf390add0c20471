"""The extensions that give a dot product of four bytes."""

from ulna.backends.opencl.isa.base import InstructionSet

_ARM = "cl_arm_integer_dot_product_accumulate_int8"

ARM = InstructionSet(
    "arm-dot", {"dot_bytes": "return arm_dot_acc(as_char4(x), as_char4(y), sum);"}, _ARM, enables=(_ARM,)
)
KHRONOS = InstructionSet(
    "khr-dot",
    {"dot_bytes": "return as_int(as_uint(sum) + as_uint(dot_4x8packed_ss_int(x, y)));"},
    "cl_khr_integer_dot_product",
    language="CL3.0",
)
