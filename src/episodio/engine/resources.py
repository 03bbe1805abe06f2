"""How many workers this machine, or this container, can carry."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

WORKER_BYTES = 512 << 20


def default_workers(root: Path = Path("/")) -> int:
    """One a core, within CPU affinity and the cgroup's quota, and at most one for each 512 MB of free memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, *_cpu_quotas(root), min(_free_memory(root)) // WORKER_BYTES))


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Our group and those above it, any of which may set the limit. Covers both cgroup versions."""
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / folder for folder in (relative, *relative.parents))


def _cpu_quotas(root: Path) -> Iterator[int]:
    for group in _cgroups(root, "cpu"):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdecimal():
            yield math.ceil(int(words[0]) / int(words[1]))


def _free_memory(root: Path) -> Iterator[int]:
    words = _words(root / "proc/meminfo")
    if "MemAvailable:" in words:
        yield int(words[words.index("MemAvailable:") + 1]) * 1024
    else:
        import psutil

        yield psutil.virtual_memory().available
    for group in _cgroups(root, "memory"):
        most = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if most and most[0].isdecimal():
            # The group's page cache counts as used, but gives way.
            usage = _words(group / "memory.stat")
            held = next((int(usage[usage.index(name) + 1]) for name in ("anon", "total_rss") if name in usage), 0)
            yield int(most[0]) - held
