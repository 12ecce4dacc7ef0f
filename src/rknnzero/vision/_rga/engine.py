"""One part of a frame into one part of an input, by RGA."""

from __future__ import annotations

import errno
import functools

from ...memory import Buffer
from .._layout import FORMATS, Color, Layout
from .._placement import Rect
from . import limits
from .device import Device, open_device
from .limits import Kind, Refusal
from .task import Image, Job

_HIGH_FRAME = "the frame is not there"
_LOW_INPUT = "give the session allocator=memory.DmaHeap(below_4gib=True)"


class Drawing:
    """Make it, `aim` it, then `draw`. Any step may raise `Refusal`, and only the last writes."""

    def __init__(self, frame: Buffer, layout: Layout, color: Color, source: Rect, canvas: Layout, target: Rect) -> None:
        self._frame, self._device = frame, open_device()
        self._import = self._device.import_of(frame)
        self._device.check_health()
        self._fd = _fd_of("frame", frame)
        self._job, self._kinds = _job(self._device.kinds, frame.size, layout, color, source, canvas, target)

    def aim(self, canvas: Buffer) -> None:
        """Check the input's memory, and import both."""
        device, fd = self._device, _fd_of("input", canvas)
        if fd == self._fd:
            raise Refusal("the frame and the input are in one dma-buf")
        frame_is_low = device.all_memory_is_low or self._frame.below_4gib
        input_is_low = device.all_memory_is_low or canvas.below_4gib
        best, *others = self._kinds
        if best.needs_low_memory and not input_is_low:
            raise _out_of_reach(device, self._job, f"the input is not known to be there: {_LOW_INPUT}")
        # An fd does not tell where its memory lies, but the driver knows, and refuses the job if it is out of reach.
        self._may_be_out_of_reach = best.needs_low_memory and not frame_is_low
        if self._may_be_out_of_reach and not self._import.may_be_low:
            raise _out_of_reach(device, self._job, _HIGH_FRAME)
        if others and frame_is_low and input_is_low:  # two kinds could take it, and their pixels differ
            self._job = self._job._replace(cores=best.cores)
        self._handles = self._import.handle("frame", self._fd), device.import_of(canvas).handle("input", fd)

    def draw(self) -> None:
        try:
            self._device.run(self._job, *self._handles)
        except OSError as error:
            if self._may_be_out_of_reach and error.errno == errno.EINVAL:
                self._import.may_be_low = False
                raise _out_of_reach(self._device, self._job, _HIGH_FRAME) from None
            raise self._device.failed(error) from None


@functools.lru_cache(maxsize=256)
def _job(
    kinds: tuple[Kind, ...], size: int, layout: Layout, color: Color, source: Rect, canvas: Layout, target: Rect
) -> tuple[Job, tuple[Kind, ...]]:
    """And the kinds of core that can do it. `size` is that of the frame's buffer."""
    if layout.padded_size > size:
        raise Refusal(f"RGA would read {layout.padded_size} bytes with the padding, and there are {size}")
    conversion = limits.conversion(layout.format, color, canvas.format)
    job = Job(_image("frame", layout, source), _image("input", canvas, target), conversion)
    return job, limits.able(kinds, job)


def _out_of_reach(device: Device, job: Job, detail: str) -> Refusal:
    others = "".join(f"{kind.name} {why}; " for kind in device.kinds if (why := limits.obstacle(kind, job)))
    return Refusal(f"{others}RGA2 reaches only memory below 4 GiB, and {detail}")


def _fd_of(name: str, buffer: Buffer) -> int:
    fd = buffer.fd
    if fd is None or buffer.offset:
        raise Refusal(f"RGA needs the {name} at the start of a dma-buf")
    return fd


def _image(name: str, layout: Layout, rect: Rect) -> Image:
    stride, rest = divmod(layout.pitch, FORMATS[layout.format].pixel_bytes)
    if rest:
        raise Refusal(f"RGA needs rows of whole pixels, and the {name}'s have {layout.pitch} bytes")
    left, top, right, bottom = rect
    return Image(layout.format, stride, layout.rows, left, top, right - left, bottom - top)
