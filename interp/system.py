"""What this process may still use. No torch."""

from contextlib import suppress
from pathlib import Path

import psutil


def free_memory() -> int:
    """In bytes: the machine's, or less under a container's or the process's own limit."""
    free, used = psutil.virtual_memory().available, psutil.Process().memory_info()
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    with suppress(AttributeError):  # Only some systems have such a limit.
        if (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free = min(free, limit - used.vms)
    return max(free, 0)
