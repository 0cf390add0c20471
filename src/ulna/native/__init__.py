"""Native code on the host: compiling LLVM IR, linking and loading it, and memory for it to work on.

Both compiled backends use it, `cpu` for its kernels and `opencl` for the loop that enqueues its launches. Only
`toolchain` imports llvmlite, so a warm start can load stored code without it.
"""
