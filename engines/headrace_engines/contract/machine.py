"""The memory and cores that this process may use, under cgroups of either version."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_ROOT = Path("/")


def available_memory_bytes() -> int:
    return min([psutil.virtual_memory().available, *cgroup_memory_room(_ROOT)])


def usable_cores(replicas: int = 1) -> int:
    """Hyper-threads of one core count once, and replicas divide a quota between them."""
    if not hasattr(os, "sched_getaffinity"):
        return psutil.cpu_count(logical=False) or 1
    cores = set(map(core_of, os.sched_getaffinity(0)))
    # Rounded down: a thread that the quota freezes in mid-task holds up all the others.
    quotas = [quota / replicas for quota in cgroup_cpu_quotas(_ROOT)]
    return max(1, math.floor(min([len(cores), *quotas])))


def core_of(cpu: int, topology: Path = _ROOT / "sys/devices/system/cpu") -> str:
    """Equal for the hyper-threads of one core."""
    return _read(topology / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu)


def cgroup_memory_room(root: Path) -> Iterator[int]:
    """The bytes left under each limit. Cached files count as room, since the kernel drops them."""
    files = (
        ("memory.max", "memory.current", ""),
        ("memory.high", "memory.current", ""),
        ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    )
    for group in _groups(root, "memory"):
        stat = dict(line.split() for line in _read(group / "memory.stat").splitlines())
        for limit_file, usage_file, prefix in files:
            if (limit := _read(group / limit_file)).isdigit():
                cached = sum(
                    int(stat.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive")
                )
                yield max(0, int(limit) - int(_read(group / usage_file) or 0) + cached)


def cgroup_cpu_quotas(root: Path) -> Iterator[float]:
    """Each quota, in cores."""
    for group in _groups(root, "cpu"):
        quota, _, period = _read(group / "cpu.max").partition(" ")
        if not quota:
            quota, period = _read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")
        if quota.isdigit() and period.isdigit():
            yield int(quota) / int(period)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The process's group and all above it, for a limit may be set on any."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / (controller if controllers else "")
        group = Path(path.lstrip("/"))
        yield from (mount / level for level in (group, *group.parents))


def _read(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""
