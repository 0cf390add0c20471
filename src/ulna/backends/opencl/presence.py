"""Whether there is a GPU. Loading OpenCL's drivers takes long, so that is done only if there may be one."""

import os
import sys
from functools import cache

# Under /dev on Linux, from the kernel's drivers for NVIDIA, Mali, Adreno, AMD, Vivante, Tegra and WSL.
_NODES = ("nvidia", "mali", "kgsl", "kfd", "galcore", "nvgpu", "nvhost", "dxg")


@cache
def has_gpu() -> bool:
    if sys.platform == "linux" and not _has_device_node():
        return False
    from ulna.backends.opencl.device import devices

    return any(device.kind == "GPU" and not device.shortcoming for device in devices())


def _has_device_node() -> bool:
    return any(name.startswith(_NODES) for name in _listing("/dev")) or any(
        name.startswith("render") for name in _listing("/dev/dri")
    )


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
