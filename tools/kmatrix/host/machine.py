"""Measure the host's free memory, disk space and CPU cores."""

import contextlib
import os
import shutil
from pathlib import Path

GB = 1000**3
# A pattern for what programs print when the disk is full.
FULL_DISK = r"(?i:no space left on device|dis[ck] quota exceeded|not have enough free space)"


def available_memory() -> int | None:
    """Return the bytes of memory that new processes can use, or None if that is unknown."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/meminfo").read_text().splitlines():
            if line.startswith("MemAvailable:"):
                return int(line.split()[1]) * 1024
    return None


def free_disk(path: Path) -> int:
    """Return the free bytes on the file system of `path`, which need not exist yet."""
    for candidate in (path, *path.parents):
        with contextlib.suppress(OSError):
            return shutil.disk_usage(candidate).free
    return 0


def is_full(path: Path) -> bool:
    """Return whether the disk has under 1 MiB free, to explain a failure that gave no reason."""
    with contextlib.suppress(OSError):
        usage = shutil.disk_usage(path)
        # Some network file systems report a size of zero.
        return usage.total > 0 and usage.free < 1 << 20
    return False


def cores() -> int:
    """Return how many cores this process can keep busy.

    A pod sees every core of its node, but its cgroup limits it to a share of them.
    """
    seen = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(seen, int(quota) // int(period)))
    return seen
