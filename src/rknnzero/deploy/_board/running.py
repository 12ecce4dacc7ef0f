"""Running a command in a release's environment, for a limited time."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from .wire import check_listener

_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG")  # about what a service gets


class Result(NamedTuple):
    code: int | None
    """None if the time ran out."""
    output: str

    @property
    def last_words(self) -> str:
        return self.output[-1500:] or "it printed nothing"


def run_in(release: Path, command: list[str], seconds: float) -> Result:
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with tempfile.TemporaryFile(dir=release.parent) as log:
        child = subprocess.Popen(
            ["/bin/sh", str(release / "run"), *command],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        deadline = time.monotonic() + seconds
        try:
            while child.poll() is None and time.monotonic() < deadline:
                check_listener()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(0.5)
            code = child.returncode
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
        log.seek(max(0, log.seek(0, os.SEEK_END) - (64 << 10)))
        return Result(code, log.read().decode(errors="replace").strip())
