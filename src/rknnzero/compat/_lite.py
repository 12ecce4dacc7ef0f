"""RKNNLite's interface: its names, and failures that are logged and returned instead of raised."""

from __future__ import annotations

import contextlib
import logging
import numbers
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz

from ._model_file import ModelFile
from ._runtime import Runtime
from ._sessions import Sessions

_CORES = {0: None, 1: 0, 2: 1, 4: 2, 3: (0, 1), 7: (0, 1, 2), 0xFFFF: "all"}
_FAILURES = (rz.Error, OSError)
_FAMILIES = (("RK3562",), ("RK3566", "RK3568"), ("RK3576",), ("RK3588",))


class RKNNLite:
    """Runs a .rknn model as `rknnlite.api.RKNNLite` does. Calls from several threads take turns.

    A failure returns -1 or None, and its reason goes to the logger `rknnzero.compat`, and so by default to stderr.
    `verbose_file` gets the same lines. `verbose` changes nothing.
    """

    NPU_CORE_AUTO = 0
    NPU_CORE_0 = 1
    NPU_CORE_1 = 2
    NPU_CORE_2 = 4
    NPU_CORE_0_1 = 3
    NPU_CORE_0_1_2 = 7
    NPU_CORE_ALL = 0xFFFF

    def __init__(self, verbose: bool = False, verbose_file: str | os.PathLike[str] | None = None) -> None:
        self.verbose = verbose
        self.rknn_log = SimpleNamespace(logger=logging.getLogger("rknnzero.compat"))
        self.rknn_runtime: Runtime | None = None
        self._verbose_file = verbose_file
        self._file: ModelFile | None = None
        self._sessions: Sessions | None = None
        self._reused: Sequence[NDArray[np.float32]] = []
        self._lock = threading.RLock()

    def load_rknn(self, path: str | os.PathLike[str], key_path: str | None = None) -> int:
        """Check the file, for `init_runtime` to load. 0 or -1."""
        with self._lock, self._logging_failure("load_rknn"):
            self._file = None
            if key_path is not None:
                raise rz.UnsupportedError("encrypted models are not supported. Use the unencrypted export")
            self._file = ModelFile(path)
            return 0
        return -1

    def init_runtime(
        self, target: str | None = None, device_id: str | None = None, async_mode: bool = False, core_mask: int = 0
    ) -> int:
        """Load the model. 0 or -1. Runs block whatever `async_mode` says, and one-core SoCs ignore `core_mask`."""
        with self._lock, self._logging_failure("init_runtime"):
            if self._file is None:
                raise rz.StateError("there is no model. Call load_rknn first, and check that it returns 0")
            if target is not None or device_id is not None:
                raise rz.UnsupportedError("remote targets are not supported. Run on the board, and leave out target")
            if not isinstance(core_mask, numbers.Integral) or core_mask not in _CORES:
                raise rz.InputError(f"core_mask must be one of {', '.join(map(str, _CORES))}, not {core_mask!r}")
            self._unload()
            self._sessions = Sessions(self._file, _CORES[int(core_mask)])
            self.rknn_runtime = self._sessions.runtime
            return 0
        return -1

    def inference(
        self,
        inputs: Any,
        data_type: Any = None,
        data_format: Any = None,
        inputs_pass_through: Any = None,
        get_frame_id: bool = False,
        reuse_outputs: bool = False,
    ) -> list[Any] | None:
        """Run on a list of arrays. A list of float32 arrays in the model's own layout, or None."""
        with self._lock:
            try:  # `_logging_failure`, written out: this is the hot path
                outputs = self._loaded().infer(inputs, data_type, data_format, inputs_pass_through)
            except _FAILURES as error:
                self._log_failure("inference", error)
                return None
            if reuse_outputs:
                if [kept.shape for kept in self._reused] == [output.shape for output in outputs]:
                    for kept, output in zip(self._reused, outputs):
                        kept[...] = output
                else:
                    self._reused = outputs
                outputs = self._reused
            return [*outputs, 0, 0] if get_frame_id else [*outputs]

    def get_sdk_version(self) -> str | None:
        """The runtime's and the driver's versions, as five lines."""
        with self._lock, self._logging_failure("get_sdk_version"):
            runtime, driver = self._loaded().versions
            rule = "=" * 46
            return f"{rule}\nRKNN VERSION:\n  API: {runtime}\n  DRV: {driver}\n{rule}\n"
        return None

    def list_devices(self) -> tuple[list[str], list[str]]:
        """The remote devices, of which there are never any."""
        return [], []

    def list_support_target_platform(self, rknn_model: str | None = None) -> OrderedDict[str, list[str]] | None:
        """The SoCs that a model was compiled for, and those that run it. Without a model, print the known ones."""
        if rknn_model is None:
            print("Target platforms:", ", ".join(name for family in _FAMILIES for name in family))
            return None
        with self._logging_failure("list_support_target_platform"):
            filled = list(rz.describe(rknn_model).platforms)
            families = {name: family for family in _FAMILIES for name in family}
            runs_on = [soc for name in filled for soc in families.get(name.upper(), [name.upper()])]
            return OrderedDict(filled_target_platform=filled, support_target_platform=list(dict.fromkeys(runs_on)))
        return None

    def release(self) -> None:
        """Unload the model, after any run in progress. It can be repeated, and `init_runtime` loads it again."""
        with self._lock:
            self._unload()
            if self._file is not None:
                self._file.close()

    def _loaded(self) -> Sessions:
        if self._sessions is None or self.rknn_runtime is None:  # programs reset the attribute themselves
            raise rz.StateError("no model is loaded. Call init_runtime first, and check that it returns 0")
        return self._sessions

    def _unload(self) -> None:
        sessions, self._sessions, self.rknn_runtime, self._reused = self._sessions, None, None, []
        if sessions is not None:
            sessions.close()

    @contextlib.contextmanager
    def _logging_failure(self, method: str) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            self._log_failure(method, error)

    def _log_failure(self, method: str, error: Exception) -> None:
        message = f"{type(self).__name__}.{method} failed: {error}"  # a string: a record must not hold the traceback
        self.rknn_log.logger.error("%s", message)
        if self._verbose_file is not None:
            with contextlib.suppress(OSError), open(self._verbose_file, "a", encoding="utf-8") as file:
                print(message, file=file)
