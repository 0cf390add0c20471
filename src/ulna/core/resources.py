"""How much of the machine this process may use."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

_GROUPS, _LISTING = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *group_quotas()])


def usable_memory() -> int:
    """In bytes, whether or not they are free. A process may lower its own resource limits at any time."""
    return min([_granted_memory(), *_resource_limits()])


@cache
def _granted_memory() -> int:
    return min([_physical_memory(), *group_memory_limits()])


def group_quotas(root: Path = _GROUPS, listing: Path = _LISTING) -> list[int]:
    """How many cores each of this process's control groups allows."""
    files = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
    settings = _group_settings(files, root, listing)
    return [max(1, round(quota / period)) for quota, period in settings if quota > 0]  # No limit is -1.


def group_memory_limits(root: Path = _GROUPS, listing: Path = _LISTING) -> list[int]:
    """How many bytes each of this process's control groups allows."""
    files = {"": ["memory.max"], "memory": ["memory.limit_in_bytes"]}
    return [most for (most,) in _group_settings(files, root, listing)]


def _group_settings(files: Mapping[str, Sequence[str]], root: Path, listing: Path) -> Iterator[list[int]]:
    """The numbers in those files, for the control groups that this process is in and all the groups above them.

    `files` has their names for each controller of version 1, and under "" for version 2. A container sees its own
    group as the root, while the listing may give the host's path for it.
    """
    own = {}
    with suppress(OSError):
        for line in os.fsdecode(listing.read_bytes()).splitlines():
            controllers, _, path = line.partition(":")[2].partition(":")
            own.update(dict.fromkeys(controllers.split(","), path))
    for controller, names in files.items():
        group = Path(own.get(controller, "").lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # No limit is "max".
                text = " ".join((root / controller / folder / name).read_text() for name in names)
                yield list(map(int, text.split()))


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
