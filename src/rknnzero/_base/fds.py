"""Making sure of file descriptors before the runtime needs them."""

from __future__ import annotations

import errno
import os

from .._errors import AllocationError


def check_spare_fds(count: int, purpose: str) -> None:
    """The runtime reports a lack of fds as a bad model or a lack of memory, then leaks, and may crash."""
    taken: list[int] = []
    try:
        while len(taken) < count:
            taken.append(os.dup(taken[0]) if taken else os.open("/", os.O_RDONLY))
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise AllocationError(
                f"{purpose} may need {count} file descriptors, and {len(taken)} are left. "
                "Close sessions, buffers or files, or raise `ulimit -n`",
                call="dup",
                code=error.errno,
            ) from None
    finally:
        for fd in taken:
            os.close(fd)
