"""The runtime's version when there is no context to ask, as after a refused model."""

from __future__ import annotations

import contextlib
import re

from rknnzero_sys import version_floor

from .._backend import Runtime

# The line that the runtime logs when it starts. `strings librknnrt.so` shows it too.
_BANNER = re.compile(rb"librknnrt version: (\d+\.\d+[!-~]*)")


def library_version(runtime: Runtime) -> str:
    """Such as "1.5.2", or "2.1.0 or later" if only its functions tell."""
    with contextlib.suppress(OSError), open(runtime.path, "rb") as file:
        if found := _BANNER.search(file.read()):
            return found[1].decode()
    return ".".join(map(str, version_floor(runtime))) + " or later"
