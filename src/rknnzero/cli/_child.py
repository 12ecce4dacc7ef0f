"""Running one of our functions in a process of its own, because the runtime may abort or hang."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Sequence
from typing import IO, Callable


def run_in_child(function: Callable[..., None], arguments: Sequence[str], log: IO[bytes], timeout: float) -> int | None:
    """Its exit status, negative for a signal, or None if it did not end in time. All that it prints goes to `log`."""
    split = len(arguments) + 1
    code = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
        f"sys.path[:] = sys.argv[{split}:]; "  # it must find the same packages, however this process found them
        f"from {function.__module__} import {function.__name__} as work; work(*sys.argv[1:{split}])"
    )
    command = [sys.executable, "-c", code, *arguments, *sys.path]
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        return child.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process stuck in the driver does not die
            child.wait(5)
