"""Debian's GStreamer, for a Python of the same version as Debian's."""

import contextlib
import sys

DEBIAN = "/usr/lib/python3/dist-packages"

sys.path.append(DEBIAN)
try:
    import gi
finally:
    sys.path.remove(DEBIAN)
gi.require_versions(dict.fromkeys(["Gst", "GstVideo", "GstAllocators"], "1.0"))

from gi.repository import Gst, GstAllocators, GstVideo  # noqa: E402

__all__ = ["Gst", "GstAllocators", "GstVideo", "gi", "playing", "pull"]

Gst.init([])


@contextlib.contextmanager
def playing(description):
    pipeline = Gst.parse_launch(f"{description} ! appsink name=sink sync=false max-buffers=2")
    pipeline.set_state(Gst.State.PLAYING)
    try:
        yield pipeline
    finally:
        pipeline.set_state(Gst.State.NULL)


def pull(pipeline):
    return pipeline.get_by_name("sink").emit("try-pull-sample", 60 * Gst.SECOND)
