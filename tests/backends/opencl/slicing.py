"""Makes any device stage its arrays, and work in slices wherever it can, however small the tensors are."""

from contextlib import ExitStack
from unittest.mock import patch

from ulna.backends.opencl import chain, overlap, slices, transfer
from ulna.backends.opencl.device import choose


def always_slicing():
    patches = ExitStack()
    patches.enter_context(patch.dict(vars(choose(None)), shares_host_memory=False))
    for module, settings in (
        (slices, {"_LEAST_BYTES": 1, "_LEAST_GAIN": 0, "_BUS_BYTES_A_CYCLE": 1e-9}),
        (chain, {"LAUNCH_CYCLES": 0}),
        (overlap, {"LEAST_OVERLAPPED": 1}),
        (transfer, {"LEAST_OVERLAPPED": 1}),
    ):
        patches.enter_context(patch.multiple(module, **settings))
    return patches
