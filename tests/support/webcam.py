"""A V4L2 driver in Python, behind a FIFO. It sends a frame only when told to. The kernel's own is in vision/real/."""

import errno
import mmap
import os
import threading
import types
from collections import deque

from rknnzero import memory
from rknnzero.vision import _v4l2
from rknnzero_sys.media import ffi

from .videos import until

NAMES = {_v4l2.request_number(name): name for name in _v4l2.REQUESTS}
PITCH, BYTES = 256, 256 * 96 * 2


class Webcam:
    """`modes` gives each format's one size and its highest rate. `failures` gives a request's errno."""

    def __init__(self, path, monkeypatch, modes=None, *, multi_planar=False):
        self.path, self.modes, self.multi_planar = str(path), modes or {"NV12": (64, 48, 30)}, multi_planar
        self.failures, self.color, self.abilities = {}, {}, 0x4000000 | (0x1000 if multi_planar else 1)
        self.fourcc, self.fps, self.sequence, self.streaming = next(iter(self.modes)), 0, 0, False
        self.buffers, self.queued, self.done, self._lock = [], deque(), deque(), threading.Lock()
        os.mkfifo(path)
        self._fifo = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        monkeypatch.setattr(_v4l2, "fcntl", types.SimpleNamespace(ioctl=self._ioctl))
        monkeypatch.setattr(_v4l2, "mmap", types.SimpleNamespace(mmap=self._mmap, PROT_READ=mmap.PROT_READ))

    def close(self):
        os.close(self._fifo)
        self.buffers = []

    def send(self, data, *, damaged=False, skip=0):
        """Fill the next buffer. The timestamp is the frame's number."""
        until(lambda: self.queued)
        with self._lock:
            slot = self.queued.popleft()
            with self.buffers[slot].cpu_access() as target:
                target[: len(data)] = memoryview(data)
            self.sequence += 1 + skip
            self.done.append((slot, len(data), damaged, self.sequence))
        self.wake()

    def wake(self):
        os.write(self._fifo, b".")

    def _mmap(self, fd, size, prot, offset):
        return _Mapped(self.buffers[offset // BYTES])

    def _ioctl(self, fd, request, raw):
        name = NAMES[request]
        if name in self.failures:
            raise OSError(self.failures[name], os.strerror(self.failures[name]))
        argument = ffi.from_buffer(f"{_v4l2.REQUESTS[name][2]} *", raw)
        if name != "QUERYCAP":
            assert (argument[0] if "STREAM" in name else argument.type) == (9 if self.multi_planar else 1)
        with self._lock:
            getattr(self, f"_{name.lower()}")(argument)

    def _querycap(self, answer):
        answer.device_caps = self.abilities

    def _enum_fmt(self, entry):
        if entry.index >= len(self.modes):
            raise OSError(errno.EINVAL, "")
        entry.pixelformat = int.from_bytes(list(self.modes)[entry.index].encode(), "little")

    def _g_fmt(self, format):
        picture = format.fmt.pix_mp if self.multi_planar else format.fmt.pix
        picture.width, picture.height, _ = self.modes[self.fourcc]
        if self.multi_planar:
            picture.num_planes, picture.plane_fmt[0].bytesperline = 1, PITCH
        else:
            picture.bytesperline = PITCH
        for name, value in self.color.items():
            setattr(picture, name, value)

    def _s_fmt(self, format):
        if self.streaming:
            raise OSError(errno.EBUSY, "")
        self.fourcc = format.fmt.pix.pixelformat.to_bytes(4, "little").decode()
        self.fps = self.modes[self.fourcc][2]
        self._g_fmt(format)

    def _g_parm(self, settings):
        settings.parm.capture.timeperframe = {"numerator": 1, "denominator": self.fps}

    def _s_parm(self, settings):
        interval = settings.parm.capture.timeperframe
        self.fps = min(interval.denominator // interval.numerator, self.modes[self.fourcc][2])
        self._g_parm(settings)

    def _reqbufs(self, request):
        self.buffers = [memory.default_source().allocate(BYTES) for _ in range(request.count)]
        self.queued.clear()

    def _querybuf(self, buffer):
        if self.multi_planar:
            buffer.m.planes[0].length, buffer.m.planes[0].m.mem_offset = BYTES, buffer.index * BYTES
        else:
            buffer.length, buffer.m.offset = BYTES, buffer.index * BYTES

    def _expbuf(self, request):
        request.fd = os.dup(self.buffers[request.index].fd)

    def _qbuf(self, buffer):
        assert buffer.index not in self.queued, "a buffer was given back twice"
        self.queued.append(buffer.index)

    def _dqbuf(self, buffer):
        os.read(self._fifo, 1)
        buffer.index, size, damaged, buffer.sequence = self.done.popleft()
        (buffer.m.planes[0] if self.multi_planar else buffer).bytesused = size
        buffer.flags, buffer.timestamp.tv_sec = 0x40 * damaged, buffer.sequence

    def _streamon(self, _):
        self.streaming = True

    def _streamoff(self, _):
        self.streaming = False


class _Mapped:
    def __init__(self, buffer):
        self._buffer = buffer

    def __getitem__(self, span):
        with self._buffer.cpu_access(write=False) as data:
            return data[span].tobytes()

    def close(self):
        self._buffer = None
