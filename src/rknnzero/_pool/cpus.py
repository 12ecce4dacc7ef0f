"""Which CPUs a pool's workers run on."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable
from typing import Any, Union

import numpy as np

from .._base.checks import whole_number
from .._base.log import log_warning
from .._errors import InputError

Cpus = Union[int, str, Iterable[int], None]

CAPACITY_FILE = "/sys/devices/system/cpu/cpu{}/cpu_capacity"
# An RK3588's two pairs of fast CPUs can differ by a few percent, and its slow ones have about half their capacity.
_NEARLY_AS_FAST = 0.8


def choose_cpus(cpus: Any) -> frozenset[int] | None:
    """None leaves the workers where the thread that makes them may run."""
    if isinstance(cpus, str):
        if cpus != "all":
            raise InputError(f"cpus must be 'all', the CPUs' numbers or None for the fastest, not {cpus!r}")
        return None
    listed = () if cpus is None else cpus if np.iterable(cpus) else [cpus]
    wanted = frozenset(whole_number("a CPU's number", cpu) for cpu in listed)
    if cpus is not None and not wanted:
        raise InputError("cpus is empty. Name a CPU, or pass 'all'")
    if sys.platform != "linux":  # elsewhere a thread cannot choose
        return None
    if cpus is None:
        return _fastest(os.sched_getaffinity(0))
    allowed = os.sched_getaffinity(0) | os.sched_getaffinity(os.getpid())
    if not wanted <= allowed:
        raise InputError(f"this process may not use CPU {min(wanted - allowed)}. Choose cpus from {sorted(allowed)}")
    return wanted


def keep_to(thread: threading.Thread, cpus: frozenset[int] | None) -> None:
    if cpus is not None and thread.native_id and sys.platform == "linux":
        try:
            os.sched_setaffinity(thread.native_id, cpus)
        except OSError as error:  # a sandbox may forbid it
            log_warning("a worker could not move to CPUs %s, and runs on any: %s", sorted(cpus), error)


def _fastest(allowed: set[int]) -> frozenset[int] | None:
    capacities = {}
    try:
        for cpu in allowed:
            with open(CAPACITY_FILE.format(cpu), "rb") as file:
                capacities[cpu] = int(file.read())
    except (OSError, ValueError):  # the kernel does not rank them
        return None
    least = max(capacities.values()) * _NEARLY_AS_FAST
    fastest = frozenset(cpu for cpu, capacity in capacities.items() if capacity >= least)
    return None if fastest == allowed else fastest
