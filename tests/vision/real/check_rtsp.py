"""Video against a real RTSP server, with digest authentication. `scripts/check-sources --only rtsp` runs it."""

import logging
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import av
import pytest

import rknnzero as rz
from rknnzero import vision
from support import videos

PASSWORD = "hunter2@home#1/é +?"


class Server:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, 0, None

    def start(self, size=(64, 48)):
        clip = self.folder / f"{size[0]}.mp4"
        command = [sys.executable, Path(__file__).with_name("rtsp_server.py"), str(self.port), clip, PASSWORD]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.port = int(self.process.stdout.readline())

    def stop(self):
        self.process.kill()
        self.process.communicate()

    def url(self, password=PASSWORD, path="stream"):
        return f"rtsp://admin:{password}@127.0.0.1:{self.port}/{path}"


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for size in (64, 48), (96, 64):
        videos.write(folder / f"{size[0]}.mp4", 1000, size=size)
    return folder


@pytest.fixture
def server(clips, caplog, capfd):
    """Everything is logged meanwhile, FFmpeg's lines too, and none may hold the password."""
    caplog.set_level(1)
    av.logging.set_level(av.logging.TRACE)
    server = Server(clips)
    server.start()
    yield server
    server.stop()
    av.logging.set_level(None)
    said = "".join([*map(logging.LogRecord.getMessage, caplog.get_records("call")), *capfd.readouterr()])
    assert "hunter2" not in said
    assert "Authorization" not in said


def test_a_slow_reader_gets_the_newest_frame(server):
    with vision.Video(server.url()) as video:
        assert (video.live, video.fps, video.name) == (True, 25, f"rtsp://***@127.0.0.1:{server.port}/stream")
        first = video.read(30)
        videos.number_of(first)
        time.sleep(3)
        assert video.read(30).timestamp - first.timestamp > 2
        assert video.dropped > 40


def test_the_server_is_stopped_and_started_again_at_another_size(server, caplog):
    with vision.Video(server.url()) as video:
        for times, size in enumerate([(96, 64), (64, 48)]):
            videos.number_of(video.read(30))
            server.stop()
            videos.until(lambda: "Connection refused" in caplog.text)
            caplog.handler.stream.truncate(0)
            server.start(size)
            frame = next(frame for frame in video if frame.width == size[0])
            assert (frame.height, video.reconnections) == (size[1], times + 1)
            videos.number_of(frame)


def test_a_server_that_freezes_is_given_up_and_found_again(server, caplog):
    with vision.Video(server.url(), timeout=3) as video:
        video.read(30)
        server.process.send_signal(signal.SIGSTOP)
        videos.until(lambda: "is silent" in caplog.text, 15)
        server.process.send_signal(signal.SIGCONT)
        videos.until(lambda: video.reconnections == 1)
        videos.number_of(video.read(30))


def test_without_reconnecting_silence_is_an_error(server):
    with vision.Video(server.url(), timeout=3, reconnect=False) as video:
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(rz.DeviceError, match="is silent"):
            list(video)


def test_close_ends_a_read_from_a_frozen_server(server):
    video = vision.Video(server.url(), timeout=60)
    video.read(30)
    server.process.send_signal(signal.SIGSTOP)
    threading.Timer(2, video.close).start()
    started = time.monotonic()
    list(video)
    assert time.monotonic() - started < 5


def test_a_server_that_starts_later(server):
    server.stop()
    with vision.Video(server.url(), wait=False) as video:
        server.start()
        videos.number_of(video.read(30))
        assert video.reconnections == 0


@pytest.mark.parametrize(
    ("change", "message"), [({"password": "hunter22"}, "refused the user"), ({"path": "x"}, "404")]
)
def test_refusals(server, change, message):
    with pytest.raises(rz.DeviceError, match=message) as caught:
        vision.Video(server.url(**change))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None
