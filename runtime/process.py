"""What the process may use of its machine, and what a forked copy of it must not inherit."""

import math
import os
import threading
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def visible_cores() -> int:
    """The cores that this process may be scheduled on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_cores() -> int:
    """The visible cores, or fewer where `OMP_NUM_THREADS` or a container's CPU quota says so."""
    limits = [visible_cores(), *_quotas()]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # a list sets each level of nesting
    if asked.isdecimal() and int(asked):
        limits.append(int(asked))
    return min(limits)


def _quotas() -> list[int]:
    """In whole cores, the quota of this process's control group and of each above it, in Linux's versions 2 and 1."""
    quotas = []
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError):  # a container sees only its own group, at the top
                    quota, period = " ".join((_CGROUPS / controllers / folder / f).read_text() for f in files).split()
                    if quota not in ("max", "-1"):
                        quotas.append(math.floor(max(int(quota) / int(period), 1)))
    return quotas


class ForkSafeLock:
    """A lock that a forked process finds free, even if another thread of its parent held it."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *failure: object) -> None:
        self._by_process[os.getpid()].release()
