"""Parts of the runtime that its vendor declares and does not support. **Experimental**: they may fail on a board.

`Pool` overlaps work without any of this.
"""

from __future__ import annotations

import contextlib
import select
from typing import Any

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from ._base.checks import whole_number
from ._base.guard import exclusive
from ._base.interrupts import uninterrupted
from ._errors import DeviceError, Error, InputError, UnsupportedError
from ._formats.model_file import PathOrBytes
from ._runtime.context import share_context
from ._session.engine import Engine
from ._session.loading import Loaded, load
from ._session.options import Options
from ._session.planning import check_options
from ._session.profile import read_profile
from ._session.session import Session
from ._session.syncs import after_run
from .memory import Buffer

__all__ = ["FencedSession", "buffer_from_mb_blk"]

_FENCE_TIMEOUT_MS = 60_000


class _FencedEngine(Engine):
    """Whatever touches the session while a job is out waits for the job first."""

    takes_shortcuts = False
    job: Any = None  # its rknn_run_extend

    def check_open(self) -> Loaded:
        loaded = super().check_open()
        if self.job is not None:
            with self._guard.lock:
                self._settle(loaded)
        return loaded

    def run(self) -> None:
        self.start(None)
        self.check_open()

    def start(self, after: int | None) -> None:
        context = self.open_context()
        if not self._ready:
            self._prepare()
        self.has_results = False
        if after is not None:  # before the runtime converts or syncs what the other device is still writing
            _wait_for(after)
        for step in self._before:
            step()
        self.job = job = ffi.new("rknn_run_extend *", {"non_block": 1, "fence_fd": -1})
        try:
            context.call("rknn_run", job, doing="with a fence, which needs a kernel with CONFIG_ROCKCHIP_RKNPU_FENCE")
        except Error:
            self.job = None
            raise

    @uninterrupted
    def _settle(self, loaded: Loaded) -> None:
        if self.job is None:
            return
        job, self.job = self.job, None  # a second rknn_wait would use the closed fence
        loaded.context.call("rknn_wait", job)
        # The runtime invalidated the outputs before the NPU wrote them.
        for step in after_run(self._caches, self.outputs, runtime_invalidates=False):
            step()
        self.has_results = True

    def _tear_down(self) -> None:
        if self._loaded is not None:
            with contextlib.suppress(Error):
                self._settle(self._loaded)
        super()._tear_down()


class FencedSession(Session):
    """A session whose runs can be started without waiting for them. It takes the options of `Session`.

    The runtime does its own CPU work without waiting for the NPU, so a model is refused unless every layer runs on
    the NPU and every output is native. Finding that out costs one profiled run at load.
    """

    _engine: _FencedEngine

    @uninterrupted
    def __init__(self, model: PathOrBytes, **options: Any) -> None:
        settings = Options.of(options).checked()
        settings = settings._replace(copying=bool(settings.copying))  # the library must not choose to copy
        if settings.external != "io" or settings.profile:
            raise InputError("a FencedSession takes neither external nor profile")
        if settings.state or settings.operators:
            raise InputError("a FencedSession takes neither state nor operators. Use a Session")
        _check_all_on_npu(model, settings)
        self._start(_FencedEngine(load(model, settings, extra_flags=c.RKNN_FLAG_FENCE_OUT_OUTSIDE)))

    @exclusive
    def start(self, *, after: int | None = None) -> None:
        """Start a run on what the inputs hold. `after` is a fence fd to wait for first, such as RGA's; it stays yours.

        Until the run has ended, every use of this session or its tensors waits. Do not use views taken before.
        """
        self._engine.start(None if after is None else whole_number("after", after, 0, 2**31 - 1))

    @exclusive
    def wait(self) -> None:
        self._engine.check_open()


def _check_all_on_npu(model: PathOrBytes, options: Options) -> None:
    trial = Engine(load(model, options._replace(allocator=None, profile=True), check=check_options))
    with contextlib.closing(trial), trial.guard.lock:
        on_cpu = [f"output {slot.plan.name!r}" for slot in trial.outputs if slot.plan.cpu_may_touch]
        for shape_index in range(0 if on_cpu else len(trial.input_plans[0])):
            trial.use_shapes(shape_index)
            trial.run()
            layers = read_profile(trial.open_context()).layers
            if not layers:
                raise UnsupportedError("this runtime's profile does not tell whether every layer runs on the NPU")
            on_cpu += [f"layer {layer.name!r}" for layer in layers if layer.on_cpu or layer.target == "GPU"]
    if on_cpu:
        raise UnsupportedError(f"the runtime would work on {on_cpu[0]} before the NPU is done. Use a Session or a Pool")


def _wait_for(fence: int) -> None:
    poller = select.poll()
    poller.register(fence, select.POLLIN)
    events = poller.poll(_FENCE_TIMEOUT_MS)
    if not events:
        raise DeviceError(f"fence {fence} gave no signal in {_FENCE_TIMEOUT_MS // 1000} s. Look for errors in dmesg")
    if not events[0][1] & select.POLLIN:
        raise InputError(f"fd {fence} is not a fence that can still signal")


def buffer_from_mb_blk(session: Session, block: Any, offset: int = 0) -> Buffer:
    """Always raises `UnsupportedError`: no known runtime exports the call that wraps a block of Rockchip's media
    allocator. Pass the block's fd to `Buffer.from_fd` instead.
    """
    share_context(session).release()  # a closed session is refused as such
    function = "rknn_create_mem_from_mb_blk"
    raise UnsupportedError(f"no known runtime exports {function}. Pass the block's fd to Buffer.from_fd", call=function)
