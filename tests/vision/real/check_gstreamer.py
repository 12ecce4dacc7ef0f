"""Frame.from_gstreamer on a real appsink. CI runs it too, in a process of its own."""

import gc
import os

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory, vision
from support.gstreamer import Gst, GstAllocators, GstVideo, playing, pull

ORANGE = (240, 120, 30)
NV12 = "video/x-raw,format=NV12,width=64,height=48,framerate=25/1,colorimetry=bt601"

pytestmark = pytest.mark.filterwarnings("ignore:this machine cannot have")


def assert_near(pixel, expected, tolerance=4):
    assert np.abs(pixel.astype(int) - expected).max() <= tolerance


def painted(caps):
    return playing(
        f"videotestsrc pattern=solid-color foreground-color=0xfff0781e ! video/x-raw,format=RGB ! videoconvert ! {caps}"
    )


def in_dma_buf(pitch=128, chroma=128 * 64, start=0):
    """Red above and blue below, in padded NV12."""
    with memory.default_source().allocate(16384) as dma_buf:
        with dma_buf.cpu_access() as data:
            luma, pairs = data[start:][: 48 * pitch], data[start + chroma :][: 24 * pitch].reshape(-1, 2)
            luma[: 24 * pitch], luma[24 * pitch :], pairs[: 6 * pitch], pairs[6 * pitch :] = (
                81,
                41,
                (90, 240),
                (240, 110),
            )
        piece = GstAllocators.DmaBufAllocator.alloc(GstAllocators.DmaBufAllocator.new(), os.dup(dma_buf.fd), 16384)
        piece.resize(start, 16384 - start)
        buffer = Gst.Buffer.new()
        buffer.append_memory(piece)
        GstVideo.buffer_add_video_meta_full(
            buffer, 0, GstVideo.VideoFormat.NV12, 64, 48, 2, [0, chroma, 0, 0], [pitch, pitch, 0, 0]
        )
        return buffer


def sample_of(buffer, caps=NV12):
    return Gst.Sample.new(buffer, Gst.Caps.from_string(caps), None, None)


def assert_red_above_blue(frame):
    assert_near(frame.to_array()[[0, -1], -1], [(255, 0, 0), (0, 0, 255)])


@pytest.mark.parametrize(
    "format", ["NV12", "NV21", "NV16", "I420", "YUY2", "UYVY", "RGB", "BGR", "RGBA", "RGBx", "BGRA", "BGRx"]
)
def test_formats_at_a_width_that_gstreamer_pads(format):
    with painted(f"video/x-raw,format={format},width=70,height=50,framerate=10/1") as pipeline:
        frames = [vision.Frame.from_gstreamer(pull(pipeline)) for _ in range(2)]
    assert [(frame.width, frame.height, frame.timestamp) for frame in frames] == [(70, 50, 0), (70, 50, 0.1)]
    assert_near(frames[0].to_array(), ORANGE)


@pytest.mark.parametrize(
    ("colorimetry", "expected"),
    [
        ("bt601", ("bt601", False)),
        ("bt709", ("bt709", False)),
        ("1:4:7:1", ("bt601", True)),
        ("bt2020", ("bt2020", False)),
    ],
)
def test_colours(colorimetry, expected):
    with painted(f"video/x-raw,format=NV12,width=64,height=48,colorimetry={colorimetry}") as pipeline:
        frame = vision.Frame.from_gstreamer(pull(pipeline))
    assert (frame.colorspace, frame.full_range) == expected
    assert_near(frame.to_array(), ORANGE)


def test_each_buffer_of_a_pipeline_is_checked():
    first, apart = in_dma_buf(start=256), in_dma_buf(chroma=128 * 64 + 32)
    plain = Gst.Buffer.new_wrapped(bytes([81] * 1536 + [41] * 1536 + [90, 240] * 384 + [240, 110] * 384))
    with playing(f"appsrc name=source caps={NV12}") as pipeline:
        for buffer, place in (first, "in a dma-buf"), (plain, "in an array"), (apart, "in an array"):
            pipeline.get_by_name("source").emit("push-buffer", buffer)
            with vision.Frame.from_gstreamer(pull(pipeline)) as frame:
                assert place in repr(frame)
                assert_red_above_blue(frame)


def test_a_dma_buf_is_held_until_its_frame_is_closed():
    buffer = in_dma_buf()
    frame = vision.Frame.from_gstreamer(sample_of(buffer))
    gc.collect()
    held = buffer.mini_object.refcount
    frame.close()
    assert buffer.mini_object.refcount == held - 1


def test_the_caps_that_newer_versions_give_a_dma_buf():
    buffer = in_dma_buf()
    caps = "video/x-raw(memory:DMABuf),format=DMA_DRM,width=64,height=48,drm-format="
    assert_red_above_blue(vision.Frame.from_gstreamer(sample_of(buffer, caps + "NV12")))
    for refused, why in (caps + "NV12:0x0800000000000051", "tiled"), (caps + "P010", "8-bit"):
        with pytest.raises(rz.UnsupportedError, match=why):
            vision.Frame.from_gstreamer(sample_of(buffer, refused))


@pytest.mark.parametrize(
    ("caps", "error", "message"),
    [
        (NV12, rz.InputError, "has 100 bytes, too few"),
        (NV12 + ",arm-afbc=1", rz.UnsupportedError, "compressed"),
        (NV12.replace("NV12", "P010_10LE"), rz.UnsupportedError, "videoconvert"),
        ("video/x-h264,width=64,height=48", rz.UnsupportedError, "decoder"),
        ("audio/x-raw", rz.UnsupportedError, "audio/x-raw"),
    ],
)
def test_what_is_no_picture(caps, error, message):
    with pytest.raises(error, match=message):
        vision.Frame.from_gstreamer(sample_of(Gst.Buffer.new_wrapped(bytes(100)), caps))


def test_a_buffer_is_no_sample():
    with pytest.raises(rz.InputError, match=r"Gst\.Sample"):
        vision.Frame.from_gstreamer(Gst.Buffer.new())


def test_copies_are_freed():
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * 4096

    sample = sample_of(Gst.Buffer.new_wrapped(bytes(3 * 2**20)), "video/x-raw,format=RGB,width=1024,height=1024")
    before = resident()
    for _ in range(100):
        vision.Frame.from_gstreamer(sample)
    assert resident() - before < 50 * 2**20
