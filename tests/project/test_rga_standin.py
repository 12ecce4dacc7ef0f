"""The stand-in for RGA draws what a task asks for, and refuses what the driver would."""

import ctypes
import errno
import fcntl
import mmap
import os
import struct
from typing import NamedTuple

import numpy as np
import pytest

from support import driver

pytestmark = [pytest.mark.npu, pytest.mark.emulated]

DRIVER_VERSION, CORE_VERSIONS, IMPORT, RELEASE, RUN = 0x801C7201, 0x80907202, 0xC0107203, 0x40107204, 0x5017
HEAP_ALLOC = 0xC0184800
RGBA, RGB, BGRA, BGR, NV16, NV12, I420, NV21, GREY, YUYV, UYVY = 0, 2, 3, 7, 8, 10, 11, 14, 21, 28, 30
BT601, BT601_FULL, BT709, TO_GREY, TO_FULL_GREY = 1, 2, 3, 8, 4
LOW, SIZE = "system-dma32", 1 << 18
# Red, green, blue and white bars, as the standards give them.
BARS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]])
YUV_BARS = {
    BT601: [[81, 90, 240], [145, 54, 34], [41, 240, 110], [235, 128, 128]],
    BT601_FULL: [[76, 85, 255], [150, 44, 21], [29, 255, 107], [255, 128, 128]],
    BT709: [[63, 102, 240], [173, 42, 26], [32, 240, 118], [235, 128, 128]],
}


class Image(NamedTuple):
    format: int = RGB
    width: int = 96
    height: int = 16
    x: int = 0
    y: int = 0
    stride: int = 128
    rows: int = 32
    heap: str = "system"


class Rga:
    def __init__(self):
        self.fd = os.open("/dev/rga", os.O_RDWR)

    def ask(self, request, fd=0, handle=0, size=SIZE):
        entry = ctypes.create_string_buffer(struct.pack("QII12xI", fd, 0, handle, size), 288)
        return fcntl.ioctl(self.fd, request, bytearray(struct.pack("QI4x", ctypes.addressof(entry), 1)))

    def run(self, source, target, pixels=b"", conversion=0, *, cores=0, turn=1, fill=None):
        """The event of the task, and the bytes of its target."""
        task, maps = bytearray(504), []
        for place, image in ((8, source), (64, target)):
            fd = allocate(image.heap)
            maps.append(mmap.mmap(fd, SIZE))
            struct.pack_into("<Q16xI6H6xH", task, place, self.ask(IMPORT, fd), *image[:-1], 1)
            os.close(fd)
        maps[0].write(bytes(pixels))
        struct.pack_into("<i12xI", task, 204, 65536, fill or 0)
        task[0], task[274], task[276], task[352], task[360] = 2 * bool(fill), conversion, turn, cores, 1
        with driver.trace() as events:
            try:
                code = fcntl.ioctl(self.fd, RUN, task)
            except OSError as error:
                code = error.errno
        (event,) = events
        assert (event.errno, bytes.fromhex(event.task[1:])) == (code, task)
        return event, np.frombuffer(maps[1][:], np.uint8)


def allocate(heap="system"):
    with open(f"/dev/dma_heap/{heap}", "rb") as node:
        return struct.unpack("QIIQ", fcntl.ioctl(node, HEAP_ALLOC, struct.pack("QIIQ", SIZE, 0, os.O_RDWR, 0)))[1]


@pytest.fixture
def rga(no_leaks):
    device = Rga()
    yield device
    os.close(device.fd)


def quarters(colours, width, height):
    return np.array(colours, np.uint8).reshape(2, 2, 3).repeat(height // 2, 0).repeat(width // 2, 1)


def packed(format_, pixels):
    first, second, third = np.moveaxis(pixels, -1, 0)
    u, v = second[:, ::2], third[:, ::2]
    planes = {
        RGB: [pixels],
        BGR: [pixels[..., ::-1]],
        RGBA: [np.dstack([pixels, first])],
        BGRA: [np.dstack([pixels[..., ::-1], first])],
        NV12: [first, np.dstack([u, v])[::2]],
        NV21: [first, np.dstack([v, u])[::2]],
        NV16: [first, np.dstack([u, v])],
        I420: [first, u[::2], v[::2]],
        YUYV: [np.dstack([first[:, ::2], u, first[:, 1::2], v])],
        UYVY: [np.dstack([u, first[:, ::2], v, first[:, 1::2]])],
    }
    return b"".join(plane.tobytes() for plane in planes[format_])


@pytest.mark.parametrize(
    ("format_", "conversion"),
    [
        *((format_, 0) for format_ in (RGB, BGR, RGBA, BGRA)),
        *((format_, BT601) for format_ in (NV12, NV21, NV16, I420, YUYV, UYVY)),
        (NV12, BT601_FULL),
        (NV12, BT709),
    ],
)
@pytest.mark.parametrize("order", [RGB, BGR])
def test_a_padded_picture_lands_upright_in_its_rectangle(rga, format_, conversion, order):
    padded = np.full((32, 256, 3), 77, np.uint8)
    padded[4:28, 16:208] = quarters(YUV_BARS.get(conversion, BARS), 192, 24)
    source, target = Image(format_, 192, 24, 16, 4, 256, heap=LOW), Image(order, 96, 8, 5, 3, heap=LOW)
    _, drawn = rga.run(source, target, packed(format_, padded), conversion)
    expected = np.zeros((32, 128, 3), int)
    expected[3:11, 5:101] = quarters(BARS if order == RGB else BARS[:, ::-1], 96, 8)
    np.testing.assert_allclose(drawn[: expected.size].reshape(expected.shape), expected, atol=2)
    assert not drawn[expected.size :].any()


@pytest.mark.parametrize(
    ("row", "expected"), [([0, 90, 240, 30, 60, 90], [30, 190, 40, 80]), ([0, 200], [0, 50, 150, 200])]
)
def test_it_shrinks_by_area_and_enlarges_in_a_line(rga, row, expected):
    source, target = (Image(GREY, len(values), 2, stride=8, heap=LOW) for values in (row, expected))
    _, drawn = rga.run(source, target, bytes(row).ljust(8) * 2)
    assert drawn[:4].tolist() == drawn[8:12].tolist() == expected


@pytest.mark.parametrize(("conversion", "space"), [(TO_GREY, BT601), (TO_FULL_GREY, BT601_FULL)])
def test_grey_from_colour(rga, conversion, space):
    source, target = (Image(format_, 4, 2, stride=4, heap=LOW) for format_ in (RGB, GREY))
    _, drawn = rga.run(source, target, BARS.astype(np.uint8).tobytes(), conversion)
    assert drawn[:4].tolist() == [luma for luma, _, _ in YUV_BARS[space]]


def test_a_fill_needs_the_core_that_needs_low_memory(rga):
    assert rga.run(Image(), Image(), fill=0x727272)[0].why == "high_memory"
    event, drawn = rga.run(Image(), Image(heap=LOW), fill=0x727272)
    assert (event.core, np.count_nonzero(drawn == 114)) == (4, 96 * 16 * 3)


@pytest.mark.parametrize(
    ("source", "why", "low_memory_helps"),
    [
        (Image(width=66), "small", True),
        (Image(stride=100), "alignment", True),
        (Image(height=144, rows=144), "scale", True),
        (Image(I420), "format", True),
        (Image(stride=99), "alignment", False),
        (Image(height=272, rows=272), "scale", False),
        (Image(x=33), "rectangle", False),
        (Image(rows=683), "buffer_size", False),
        (Image(NV12, x=1), "odd", False),
        (Image(width=8200, height=2, stride=8208, rows=2), "large", False),
    ],
)
def test_limits(rga, source, why, low_memory_helps):
    conversion = 0 if source.format == RGB else BT601
    event, drawn = rga.run(source, Image(), b"\xff" * SIZE, conversion, cores=3)
    assert (event.errno, event.why, drawn.any()) == (errno.EINVAL, why, False)
    for heaps in [("system", LOW), (LOW, "system"), (LOW, "cma")]:
        event, _ = rga.run(source._replace(heap=heaps[0]), Image(heap=heaps[1]), b"", conversion)
        assert (event.errno == 0) == (low_memory_helps and "system" not in heaps)


def test_a_task_that_would_draw_nonsense_is_refused(rga):
    assert rga.run(Image(NV12), Image())[0].why == "conversion"
    assert rga.run(Image(), Image(width=80), turn=0)[0].why == "unscaled"
    assert rga.run(Image(), Image(), turn=2)[0].errno == errno.EOPNOTSUPP


@pytest.mark.parametrize(
    ("soc", "versions", "core"),
    [
        ("rk3588", ["3.0.76831", "3.0.76831", "3.2.63318"], 1),
        ("rk3576", ["3.e.19357", "3.e.19357"], 4),
        ("rk3568", ["3.2.63318"], 0),
        ("rk3562", ["3.6.92812"], 4),
    ],
)
def test_chips(rga, monkeypatch, soc, versions, core):
    monkeypatch.setenv("NPU_RGA_SOC", soc)
    answer = bytearray(144)
    assert fcntl.ioctl(rga.fd, CORE_VERSIONS, answer) == 1
    assert [answer[28 * i + 12 :][:9].decode() for i in range(answer[140])] == versions
    assert rga.run(Image(), Image())[0].core == core
    monkeypatch.setenv("NPU_LOW_MEMORY", "1")
    assert rga.run(Image(), Image())[0].errno == 0


def test_imports_are_counted_and_end_with_the_device(no_leaks):
    rga, fd, plain, before = Rga(), allocate(), os.memfd_create("plain"), driver.rga_handles()
    os.ftruncate(plain, SIZE)
    for bad in ({"fd": plain}, {"fd": fd, "size": SIZE + 1}):
        with pytest.raises(OSError, match="Invalid argument"):
            rga.ask(IMPORT, **bad)
    with driver.trace() as events:
        handle = rga.ask(IMPORT, fd)
        assert rga.ask(IMPORT, fd) == handle
        rga.ask(RELEASE, handle=handle)
        assert driver.rga_handles() == before + 1
        for each in (rga.fd, fd, plain):
            os.close(each)
    assert driver.rga_handles() == before
    assert [event.kind for event in events] == ["rga_import"] * 2 + ["rga_release"] * 2
    assert [event.at_close for event in events[2:]] == [0, 1]


def test_switches(rga, monkeypatch):
    monkeypatch.setenv("NPU_RGA_NO_DRAWING", "1")
    event, drawn = rga.run(Image(), Image(), b"\xff" * SIZE)
    assert (event.errno, drawn.any()) == (0, False)
    monkeypatch.setenv("NPU_RGA_ERRNO", str(errno.EBUSY))
    assert rga.run(Image(), Image())[0].errno == errno.EBUSY
    monkeypatch.setenv("NPU_RGA_DRIVER", "1.2.20")
    assert struct.unpack_from("3I", fcntl.ioctl(rga.fd, DRIVER_VERSION, bytes(28))) == (1, 2, 20)
    monkeypatch.setenv("NPU_RGA", "old")
    with pytest.raises(OSError, match="Invalid argument"):
        fcntl.ioctl(rga.fd, DRIVER_VERSION, bytes(28))


@pytest.mark.parametrize(("state", "error"), [("hidden", FileNotFoundError), ("denied", PermissionError)])
def test_the_device_can_be_absent_or_forbidden(monkeypatch, state, error):
    assert os.access("/dev/rga", os.W_OK)
    monkeypatch.setenv("NPU_RGA", state)
    assert (os.path.exists("/dev/rga"), os.access("/dev/rga", os.W_OK)) == (state == "denied", False)
    with pytest.raises(error):
        Rga()
