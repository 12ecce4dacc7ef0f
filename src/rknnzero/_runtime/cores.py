"""From the cores that a user names to the runtime's masks."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, Union

import numpy as np

from rknnzero_sys import constants as c

from .._backend import Kernel
from .._base.checks import one_of, whole_number
from .._base.log import log_warning
from .._errors import InputError
from .context import Context

Cores = Union[int, str, Iterable[int], None]


def live_cores(kernel: Kernel, core_count: int) -> int:
    """How many of the SoC's cores may get jobs. One on any other times out, and the driver resets the whole NPU."""
    live = min(kernel.live_cores() or core_count, core_count)
    if live < core_count:
        _warn_of_dead_cores(live, core_count)
    return live


@functools.cache
def _warn_of_dead_cores(live: int, core_count: int) -> None:
    log_warning("the NPU's driver serves only %d of %d cores. `rknnzero doctor` says more", live, core_count)


def core_numbers(cores: Any, core_count: int) -> list[int]:
    # A program written for three cores also runs on one, where the runtime refuses every mask.
    highest = 2 if core_count == 1 else core_count - 1
    listed = cores if np.iterable(cores) else [cores]
    return sorted({whole_number("a core's number", core, 0, highest) for core in listed})


def core_mask(cores: Cores, kernel: Kernel, core_count: int) -> int:
    live = live_cores(kernel, core_count)
    mask = _mask(cores, live)
    # Left to choose, the driver could take a core that it does not serve.
    return c.RKNN_NPU_CORE_0 if live < core_count and mask == c.RKNN_NPU_CORE_AUTO else mask


def _mask(cores: Cores, core_count: int) -> int:
    if cores is None:
        return c.RKNN_NPU_CORE_AUTO
    if isinstance(cores, str):
        one_of("cores", cores, ("auto", "all"))
        cores = range(core_count if cores == "all" else 0)
    chosen = core_numbers(cores, core_count)
    if len(chosen) > 1 and chosen != list(range(len(chosen))):
        raise InputError(f"the NPU cannot join cores {chosen}. Give one core, (0, 1) or (0, 1, 2)")
    return c.RKNN_NPU_CORE_AUTO if core_count == 1 else sum(1 << core for core in chosen)


def assign_cores(context: Context, cores: Cores, batch_cores: int | None, core_count: int) -> None:
    kernel = context.backend.kernel
    if mask := core_mask(cores, kernel, core_count):
        context.call("rknn_set_core_mask", mask)
    if batch_cores is not None:
        count = whole_number("batch_cores", batch_cores, 1, 3 if core_count == 1 else core_count)
        if core_count > 1:
            context.call("rknn_set_batch_core_num", min(count, live_cores(kernel, core_count)))
