"""How much of the machine this process may use."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path


def usable_memory() -> int:
    """In bytes, whether or not they are free. A process may lower its own resource limits at any time."""
    return min([_granted_memory(), *_resource_limits()])


@cache
def _granted_memory() -> int:
    return min([_physical_memory(), *group_memory_limits()])


def group_memory_limits(
    root: Path = Path("/sys/fs/cgroup"), listing: Path = Path("/proc/self/cgroup")
) -> list[int]:
    """Those of the control groups that this process is in, by either version, and of all the groups above them.

    A container sees its own group as the root, while the listing may give the host's path for it.
    """
    own = {"": "/", "memory": "/"}
    with suppress(OSError):
        for line in os.fsdecode(listing.read_bytes()).splitlines():
            controllers, _, path = line.partition(":")[2].partition(":")
            own.update(dict.fromkeys(controllers.split(","), path))
    found = []
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        group = Path(own[controller].lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # No limit is "max".
                found.append(int((root / controller / folder / name).read_text()))
    return found


if sys.platform == "win32":
    import ctypes

    def _physical_memory() -> int:
        # MEMORYSTATUSEX is eight words. It starts with its own size, and the second is the total.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])

    def _resource_limits() -> list[int]:
        return []

else:
    import resource

    def _physical_memory() -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def _resource_limits() -> list[int]:
        soft = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        return [most for most in soft if most != resource.RLIM_INFINITY]
