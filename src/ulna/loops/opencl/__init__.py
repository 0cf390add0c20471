"""Renders kernels as OpenCL C 1.2.

A vector is a list of scalar expressions, one for each lane, which is how GPUs compute and makes every shuffle
free. Only memory accesses and plain float arithmetic use the language's vectors. An index has 32 bits, and a
float16 is held as its bits, so only float64 needs an extension. Beside the common operations there are these:

    work_item   the "global", "local" or "group" id along the first dimension
    barrier     waits for the work-group, and orders its "local" or "global" memory
    displace    a pointer some bytes further on, which the caller knows to have a given alignment
    size        a 64-bit parameter as an index, which the caller knows to be a multiple of a given number
    invoke      calls another function of the program
    assembly    an inline PTX instruction: %0 and on are the result's lanes, and then the arguments'
    update      the same, for an instruction that changes its first argument's registers into the result
"""

from ulna.loops.opencl.programs import Arithmetic, Source, program
from ulna.loops.opencl.renderer import render

__all__ = ["Arithmetic", "Source", "program", "render"]
