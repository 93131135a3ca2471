"""How much more memory this process may take."""

import contextlib
import math
import os
import pathlib
import resource

_CONTAINER_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")


def available() -> float:
    """Returns the bytes left under the machine's size, a container's and ulimit's."""
    try:
        pages = pathlib.Path("/proc/self/statm").read_text().split()
    except OSError:
        return math.inf
    mapped, resident = (int(count) * resource.getpagesize() for count in pages[:2])
    left = [os.sysconf("SC_PHYS_PAGES") * resource.getpagesize() - resident]
    for name in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # Absent, or "max".
            left.append(
                int(pathlib.Path("/sys/fs/cgroup", name).read_text()) - resident
            )
    for kind, used in ((resource.RLIMIT_AS, mapped), (resource.RLIMIT_DATA, resident)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            left.append(limit - used)
    return max(min(left), 0)
