"""The real pyav-rkmpp and MPP on the emulated board, where the decoder draws no pixel: the tests paint its buffers.

`scripts/check-sources --only decoder` runs it.
"""

import os
import threading
from pathlib import Path

import av
import numpy as np
import pytest

import rknnzero as rz
from rknnzero import vision
from rknnzero.vision import _video
from rknnzero.vision._frame import read
from support import driver, models, process, videos

CLIPS = Path(os.environ["CLIPS"])


def place_of(frame):
    return read(frame, lambda pixels: (os.fstat(pixels.buffer.fd).st_ino, pixels.layout))


def test_1080p_goes_from_a_few_dma_bufs_through_rga_to_the_runtimes_input():
    inodes, times = set(), []
    with rz.Session(models.path("cpu_only_image_i8")) as session, rz.Session(models.path("detector_i8")) as detector:
        with vision.Video(CLIPS / "1080p.mp4", hardware=True) as video:
            for frame in video:
                inode, layout = place_of(frame)
                assert layout == ("nv12", 1920, 1080, 1920, 1088)
                inodes.add(inode)
                times.append(frame.timestamp)
        assert video.decoder == "h264_rkmpp"
        pixels = read(frame, lambda pixels: pixels)  # the last frame outlives its decoder
        with pixels.buffer.cpu_access() as data:
            luma, chroma = pixels.layout.planes(data)
            luma[:540], chroma[:270], luma[540:], chroma[270:] = 81, (90, 240), 41, (240, 110)
        assert vision.fit(frame, detector.inputs[0], mode="stretch").engine == "rga"
        vision.fit(frame, session.inputs[0], mode="stretch")
        for array in detector.inputs[0].array[0], session.inputs[0].array[0]:
            assert np.abs(array[[0, -1], 0].astype(int) - [(255, 0, 0), (0, 0, 255)]).max() <= 4
    assert times == pytest.approx(np.arange(40) / 25)
    assert len(inodes) <= 12


def test_rga_imports_each_of_the_decoders_buffers_once():
    with rz.Session(models.path("classifier_i8")) as session, vision.Video(CLIPS / "small.mp4") as video:
        before, inodes = driver.rga_handles(), set()
        for frame in video:
            inodes.add(place_of(frame)[0])
            assert vision.fit(frame, session.inputs[0]).engine == "rga"
        assert driver.rga_handles() - before <= len(inodes) + 1 < 20


def test_held_frames_keep_their_buffers_and_stall_nothing():
    with vision.Video(CLIPS / "long.mp4", hardware=True) as video:
        frames = list(iter(lambda: video.read(120), None))
    assert len({place_of(frame)[0] for frame in frames[:16]}) == 16
    assert [repr(frame) for frame in frames[16:]] == ["<Frame 320x240 nv12, in an array>"] * 64


def test_hevc():
    with vision.Video(CLIPS / "hevc.mp4") as video:
        assert [place_of(frame)[1].format for frame in video] == ["nv12"] * 10
        assert video.decoder == "hevc_rkmpp"


def test_a_change_of_size():
    with vision.Video(CLIPS / "two_sizes.ts", hardware=True) as video:
        assert [(frame.width, frame.height) for frame in video] == [(320, 240)] * 10 + [(640, 360)] * 10


def test_a_phones_video_is_turned():
    with vision.Video(CLIPS / "phone.mp4", hardware=True) as video:
        assert {(frame.width, frame.height) for frame in video} == {(240, 320)}


@pytest.mark.parametrize("clip", ["ten_bits.mp4", "lossless.mkv"])
def test_what_the_hardware_cannot_give_is_decoded_in_software(clip, caplog):
    with vision.Video(CLIPS / clip) as video:
        assert list(map(videos.number_of, video)) == list(range(10))
    assert "is decoded in software" in caplog.text
    with pytest.raises(rz.UnsupportedError, match="does not take"):
        vision.Video(CLIPS / clip, hardware=True)


@pytest.mark.parametrize(
    ("variable", "state", "verdict"),
    [("MPP", "denied", "warn"), ("MPP", "hidden", "warn"), ("NPU_HEAPS", "denied", "warn"), ("UNUSED", "", "ok")],
)
def test_access_to_the_decoder(variable, state, verdict):
    code = f"""
        from rknnzero import vision
        from rknnzero.cli import main
        video = vision.Video({str(CLIPS / "small.mp4")!r})
        print(sum(1 for _ in video), video.decoder)
        main(["doctor"])
    """
    done = process.python(code, **{variable: state})
    first, *lines = done.stdout.splitlines()
    assert first == ("40 h264_rkmpp" if verdict == "ok" else "40 h264"), done.stderr
    assert [verdict, "decoder"] in [line.split()[:2] for line in lines]


def test_from_av_takes_the_frames_of_the_forks_own_recipe():
    device = av.codec.hwaccel.HWAccel("rkmpp", allow_software_fallback=False, is_hw_owned=True)
    with av.open(str(CLIPS / "small.mp4"), video_decoder="h264_rkmpp", hwaccel=device) as container:
        frame = vision.Frame.from_av(next(container.decode(video=0)))
    assert place_of(frame)[1][:3] == ("nv12", 320, 240)


def test_from_av_refuses_compressed_frames():
    device = av.codec.hwaccel.HWAccel("rkmpp", allow_software_fallback=False, is_hw_owned=True)
    with av.open(str(CLIPS / "small.mp4"), video_decoder="h264_rkmpp", hwaccel=device) as container:
        container.streams.video[0].codec_context.options = {"afbc": "on"}
        with pytest.raises(rz.UnsupportedError, match="tiled or compressed"):
            vision.Frame.from_av(next(container.decode(video=0)))


def test_reconnections_leave_no_dma_buf_behind(monkeypatch):
    monkeypatch.setattr(_video, "_FIRST_PAUSE", 0)
    data = (CLIPS / "two_sizes.ts").read_bytes()
    before, server = process.resources(), videos.Server(lambda client, _: client.sendall(data))
    with server, vision.Video(f"tcp://{server.address}", hardware=True, timeout=60) as video:
        while video.reconnections < 20:
            video.read().close()
    videos.until(lambda: threading.active_count() == 1)
    process.assert_no_more_than(before)
