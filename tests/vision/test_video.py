"""Video, on files and on servers at the loopback address. real/ tries RTSP and Rockchip's decoder."""

import base64
import contextlib
import signal
import threading
import time
import traceback
import types
import urllib.parse
import wave

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import vision
from rknnzero.vision import _decoder, _timing, _video
from rknnzero.vision._urls import tidied, without_secrets
from support import models, process

av = pytest.importorskip("av")
pytest.importorskip("cv2")

from support import videos  # noqa: E402
from support.videos import Server, number_of, until  # noqa: E402

QUICK = {"probesize": 32, "analyzeduration": 1, "fpsprobesize": 0}  # or FFmpeg would wait for seconds of video


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return videos.write(tmp_path_factory.mktemp("clip") / "clip.mp4")


@pytest.fixture(scope="module")
def stream():
    return videos.transport_stream(20)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(_video, "_FIRST_PAUSE", 0.001)
    monkeypatch.setattr(_video, "_LONGEST_PAUSE", 0.01)
    monkeypatch.setattr("rknnzero.vision._source._CLOSE_SECONDS", 0.05)


def then_silent(data):
    return Server(lambda client, server: (client.sendall(data), server.ending.wait()))


def test_a_file_gives_every_frame_in_order(clip):
    with vision.Video(clip) as video:
        time.sleep(0.02)  # a live source would drop frames meanwhile
        frames = list(video)
        assert video.read() is None
    assert (video.live, video.fps, video.decoder, video.dropped) == (False, 25, "h264", 0)
    assert list(map(number_of, frames)) == list(range(10))
    assert [frame.timestamp for frame in frames] == pytest.approx([number / 25 for number in range(10)])


def test_a_frame_reaches_an_input(backend, clip):
    with vision.Video(clip) as video, rz.Session(models.path("cpu_only_image_i8"), backend=backend) as session:
        vision.fit(video.read(), session.inputs[0], mode="stretch")
        assert abs(session.inputs[0].array[0, [0, -1], 0].astype(int) - [(200, 0, 0), (0, 0, 200)]).max() <= 6


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("12:30 café %d.mkv", {"pixels": "yuv420p10le"}),
        ("user@host=1.mp4", {"pixels": "yuv444p", "size": (65, 49)}),
        ("no_timestamps.h264", {}),
        ("odd.mkv", {"codec": "ffv1", "size": (65, 49)}),
        ("webcam.avi", {"codec": "mjpeg", "pixels": "yuvj422p"}),
        ("screen.mov", {"codec": "png", "pixels": "rgb24"}),
    ],
)
def test_files_as_people_have_them(tmp_path, monkeypatch, caplog, name, settings):
    monkeypatch.chdir(tmp_path)
    videos.write(name, 3, **settings)
    assert [(number_of(frame), round(frame.timestamp * 25)) for frame in vision.Video(name)] == [(0, 0), (1, 1), (2, 2)]
    assert not caplog.text


def test_a_files_name_is_shown_whole_and_may_be_a_uri(tmp_path, clip):
    path = tmp_path / "10:00 me@café 100%25.mp4"
    path.write_bytes(clip.read_bytes())
    for address in path, path.as_uri(), f"FILE://localhost{path}":
        with vision.Video(address) as video:
            assert (video.name, number_of(video.read())) == (str(path), 0)


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write the matrix")
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_phones_video_is_turned_and_mirrored(tmp_path, monkeypatch, degrees, mirrored):
    stored = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    monkeypatch.setattr(videos, "picture", lambda *_: stored)
    plain = videos.write(tmp_path / "plain.mov", 2, size=(8, 6), codec="png", pixels="rgb24")
    shown = np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1]
    frames = vision.Video(videos.copy_of(plain, tmp_path / "phone.mov", matrix=(degrees, mirrored)))
    assert [frame.to_array().tolist() for frame in frames] == [shown.tolist()] * 2


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.flv", "clip.avi"])
def test_a_file_that_is_cut_short_gives_what_it_has_and_says_so(tmp_path, caplog, name):
    path = tmp_path / name
    if name == "clip.mp4":  # with its index first, or nothing could be read
        videos.copy_of(videos.write(tmp_path / "plain.mp4", 100), path, movflags="faststart")
    else:
        videos.write(path, 100)
    assert (len(list(vision.Video(path))), caplog.text) == (100, "")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert [number_of(frame) for frame in list(vision.Video(path))[:10]] == list(range(10))
    assert "cut short" in caplog.text


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.ts"])
def test_sound_that_outlasts_the_pictures_is_no_damage(tmp_path, clip, caplog, name):
    path = videos.copy_of(clip, tmp_path / name, sound_seconds=3)
    assert (list(map(number_of, vision.Video(path))), caplog.text) == (list(range(10)), "")


def test_a_track_that_starts_in_the_middle(tmp_path, clip):
    later = videos.copy_of(clip, tmp_path / "later.ts", sound_seconds=1).read_bytes()
    (tmp_path / "both.ts").write_bytes(videos.transport_stream(100) + later)
    assert len(list(vision.Video(tmp_path / "both.ts", options={"probesize": 2048}))) == 110


def test_a_change_of_size(tmp_path, stream):
    (tmp_path / "two.ts").write_bytes(stream + videos.transport_stream(5, size=(96, 64)))
    seen = [(frame.width, number_of(frame)) for frame in vision.Video(f"file://{tmp_path}/two.ts")]
    assert seen == [(64, number) for number in range(20)] + [(96, number) for number in range(5)]


def test_a_damaged_frame_is_counted_and_the_rest_are_given(tmp_path, caplog):
    path = videos.write(tmp_path / "clip.mov", 4, codec="png", pixels="rgb24")
    before, mark, after = path.read_bytes().partition(b"IDAT")
    path.write_bytes(before + mark + bytes(8) + after[8:])
    with vision.Video(path) as video:
        assert (list(map(number_of, video)), video.dropped) == ([1, 2, 3], 1)
    assert "is damaged" in caplog.text


def test_what_is_no_video(tmp_path, clip):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:900])
    (tmp_path / "labels.txt").write_text("person\nbicycle\n" * 200)
    with wave.open(str(tmp_path / "sound.wav"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    causes = {"absent.mp4": "does not exist", "empty.mp4": "unfinished", "cut.mp4": "unfinished", ".": "directory"}
    for name, cause in {**causes, "labels.txt": "has no video", "sound.wav": "has no video"}.items():
        with pytest.raises(rz.InputError, match=cause):
            vision.Video(tmp_path / name)


@pytest.mark.parametrize(
    "options",
    [
        *({"path_or_url": path} for path in (0, "", "a\0b", "file://a%00")),
        {"live": "yes"},
        {"timeout": -1},
        {"timeout": 10**400},
        {"wait": None},
        {"options": "a"},
    ],
    ids=repr,
)
def test_bad_arguments(options, clip):
    with pytest.raises(rz.InputError):
        vision.Video(**{"path_or_url": clip, **options})


def test_a_live_file_plays_at_its_own_speed_and_drops_frames(tmp_path):
    path, started = videos.write(tmp_path / "clip.mp4", fps=100), time.monotonic()
    with vision.Video(path, live=True) as video:
        until(lambda: video.dropped == 9)
        assert time.monotonic() - started >= 0.09
        assert list(map(number_of, video)) == [9]


def test_a_stream_gives_its_newest_frame(stream):
    with Server(lambda client, _: client.sendall(stream)) as server:
        video = vision.Video(f"tcp://{server.address}", reconnect=False)
        until(lambda: video.dropped == 19)
        assert (video.live, list(map(number_of, video))) == (True, [19])


def test_a_stream_comes_back_at_another_size(stream, caplog):
    parts = iter([stream, b"", b"not video", videos.transport_stream(5, size=(96, 64))])
    server = Server(lambda client, _: client.sendall(next(parts, b"")))
    with server, vision.Video(f"tcp://{server.address}") as video:
        frame = next(frame for frame in video if frame.width == 96)
        assert (number_of(frame) < 5, video.reconnections) == (True, 1)
    assert f"tcp://{server.address} ended. Trying again" in caplog.text


def test_a_server_that_is_not_there_yet(stream, caplog):
    server = Server(lambda client, _: client.sendall(stream))
    with pytest.raises(rz.DeviceError, match="Connection refused"):
        vision.Video(f"tcp://{server.address}")
    with vision.Video(f" TCP://{server.address}\r\n", wait=False) as video:
        with pytest.raises(TimeoutError):
            video.read(timeout=0.05)
        until(lambda: "refused" in caplog.text)
        with server:
            number_of(video.read())
    assert caplog.text.count("refused") <= 2, "one line for each outage, and the second is as the server ends"


def test_a_silent_stream_times_out(stream):
    with then_silent(b"") as server, pytest.raises(rz.DeviceError, match=r"is silent: no video came for 0\.1 seconds"):
        vision.Video(f"tcp://{server.address}", timeout=0.1)
    with then_silent(stream) as server, pytest.raises(rz.DeviceError, match="is silent"):
        list(vision.Video(f"tcp://{server.address}", timeout=0.2, reconnect=False, options=QUICK))


def test_a_stream_whose_sound_goes_on_without_pictures_times_out(tmp_path, clip):
    data = videos.copy_of(clip, tmp_path / "clip.ts", sound_seconds=20).read_bytes()

    def serve(client, server):
        client.sendall(data)
        while not server.ending.wait(0.005):
            client.sendall(data[-188 * 10 :])

    with Server(serve) as server:
        video = vision.Video(f"tcp://{server.address}", timeout=0.5, reconnect=False, options=QUICK)
        with pytest.raises(rz.DeviceError, match="no video came"):
            list(iter(lambda: video.read(10), None))


@pytest.mark.slow
def test_a_short_timeout_is_not_spent_on_looking_at_a_sound_stream():
    data = videos.transport_stream(200)

    def at_its_own_speed(client, server):
        step = len(data) // 200
        for start in range(0, len(data), step):
            client.sendall(data[start : start + step])
            server.ending.wait(1 / 25)

    with Server(at_its_own_speed) as server:
        frames = list(vision.Video(f"tcp://{server.address}", timeout=4, live=False))
    assert len(frames) == 200


def test_close_ends_a_read_from_a_silent_stream(stream):
    with then_silent(stream) as server:
        video = vision.Video(f"tcp://{server.address}", timeout=1000, options=QUICK)
        number_of(video.read())
        threading.Timer(0.02, video.close).start()
        while next(video, None):
            pass
        assert video.closed
    until(lambda: all(thread.name != "rknnzero-frames" for thread in threading.enumerate()))


@pytest.mark.slow
def test_ctrl_c_ends_the_wait_for_a_silent_server_and_the_connection_goes(stream):
    interrupted, hung_up = threading.Event(), threading.Event()

    def serve(client, _):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        if interrupted.wait(20):
            client.sendall(stream)
            with contextlib.suppress(ConnectionResetError):
                client.recv(1)
            hung_up.set()

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with Server(serve) as server:
            with pytest.raises(KeyboardInterrupt) as kept:  # its traceback keeps the video alive
                vision.Video(f"tcp://{server.address}", timeout=30, options=QUICK)
            interrupted.set()
            assert hung_up.wait(20), kept
    finally:
        signal.signal(signal.SIGINT, earlier)


def test_a_program_can_end_while_its_videos_wait(stream, clip):
    with then_silent(stream) as server:
        done = process.python(f"""
            from rknnzero import vision
            kept = vision.Video({str(clip)!r}), vision.Video("tcp://{server.address}", timeout=1000, options={QUICK})
            frames = [video.read() for video in kept]
        """)
    assert (done.returncode, done.stderr) == (0, "")


def web_server(data, password="hunter2"):
    def serve(client, _):
        if base64.b64encode(f"admin:{password}".encode()) in client.recv(4096):
            client.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data))
        else:
            client.sendall(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="camera"\r\n\r\n')

    return Server(serve)


@pytest.fixture
def everything_logged(caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    caplog.set_level(1)
    av.logging.set_level(av.logging.TRACE)
    yield caplog
    av.logging.set_level(None)


def test_a_file_on_a_web_server_loses_no_frame(tmp_path, everything_logged):
    with web_server(videos.write(tmp_path / "clip.mkv").read_bytes()) as server:
        video = vision.Video(f"http://admin:hunter2@{server.address}/clip?token=hunter2")
        assert (video.live, list(map(number_of, video))) == (False, list(range(10)))
    assert "hunter2" not in everything_logged.text + repr(video)


PASSWORDS = ["hunter2#1", "P@hunter2#", "hunter2/?", "12#hunter2", "hunter2:a+b c&d=e", "[hunter2]é$!", "hunter2%"]


@pytest.mark.parametrize("password", PASSWORDS)
def test_a_password_may_be_pasted_as_it_is(tmp_path, everything_logged, password):
    with web_server(videos.write(tmp_path / "clip.mkv", 2).read_bytes(), password) as server:
        url = f"http://admin:{password}@{server.address}/clip"
        assert urllib.parse.urlsplit(tidied(url).translate(dict.fromkeys(b"[]"))).hostname == "127.0.0.1"
        video = vision.Video(url)
        assert list(map(number_of, video)) == [0, 1]
    assert "hunter2" not in everything_logged.text + repr(video)


@pytest.mark.parametrize(
    "url", ["rtsp://camera:554/a@b", "rtsp://me:pw@camera/live?user=me@home", "rtsp://[::1]:554/a@b", "udp://@:5000"]
)
def test_a_sound_url_is_left_alone(url):
    assert tidied(url) == url


@pytest.mark.parametrize("start", ["rtps://", "", "rtsp:/", '"rtsp://'])
def test_a_mistyped_url_is_explained(start):
    with pytest.raises(rz.Error, match=r"rtsp://$") as caught:
        vision.Video(f"{start}admin:hunter2@127.0.0.1/stream")
    assert "hunter2" not in str(caught.value)


def test_a_password_that_reads_as_a_host_and_a_path_gets_a_hint(everything_logged):
    with web_server(b"") as server, pytest.raises(rz.DeviceError, match="write them as %2F"):
        vision.Video(f"http://admin:P@{server.address}/word@{server.address}/")


def test_a_wrong_password_appears_nowhere(everything_logged):
    with web_server(b"") as server:
        url = f"http://admin:hunter22@{server.address}/"
        with pytest.raises(rz.DeviceError, match="refused the user name or the password") as caught:
            vision.Video(url)
        with vision.Video(url, wait=False):
            until(lambda: "refused the user" in everything_logged.text)
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)
    assert "hunter2" not in everything_logged.text + "".join(traceback.format_tb(caught.tb)) + repr(caught.value)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:secret@camera:554/main", "rtsp://***@camera:554/main"),
        ("rtsp://admin:se@c/r?e#t@camera/main", "rtsp://***@camera/main"),
        ("rtsp://admin:sec=ret@camera/main", "rtsp://***"),
        ("rtsp://camera/watch?channel=1&subtype=0", "rtsp://camera/watch?channel=1&subtype=0"),
        ("rtsp://camera/watch?channel=1&p=secret&x=1", "rtsp://camera/watch?channel=1&p=***"),
        ("rtsp://camera/user=admin_password=se@cret", "rtsp://***"),
        ("rtsp:/admin:secret@camera", "rtsp:/***@camera"),
        ("rtsp//admin:secret@camera", "rtsp//***@camera"),
        ("admin:secret@camera", "***@camera"),
        ("admin:/secret@camera", "admin:/***@camera"),
        ("clips/me@home=1.mp4", "clips/me@home=1.mp4"),
    ],
)
def test_what_is_shown_of_an_address(address, shown):
    assert without_secrets(address) == shown


def test_a_backlog_is_skipped_up_to_a_key_frame(monkeypatch):
    def skipped(seconds_for_each, waits):
        backlog, found = _timing.Backlog(), []
        for number in range(60):
            now[0] += 0 if found and found[-1] == number - 1 else seconds_for_each
            packet = types.SimpleNamespace(dts=number, time_base=0.125, is_keyframe=number % 20 == 0)
            found += [number] * backlog.skips(packet, now[0] - waits)
        return found

    now = [0.0]
    monkeypatch.setattr(_timing, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    assert skipped(0.125, waits=0) == []
    assert skipped(0.25, waits=0.1) == [], "a camera with a slow clock has no backlog"
    assert skipped(0.25, waits=0)[:8] == [17, 18, 19, 23, 24, 25, 26, 27]


@pytest.mark.parametrize("fault", [None, av.ExternalError(1, "Generic error")], ids=["no picture", "an error"])
def test_hardware_that_fails_at_the_start_costs_no_frame(clip, monkeypatch, caplog, fault):
    def decode(packet):
        if fault:
            raise fault
        return []

    def try_hardware(self):
        self._codec, self._trial = types.SimpleNamespace(name="h264_rkmpp", decode=decode), []

    monkeypatch.setattr(_decoder.Decoder, "_try_hardware", try_hardware)
    with vision.Video(clip) as video:
        assert (list(map(number_of, video)), video.decoder) == (list(range(10)), "h264")
    assert "is decoded in software" in caplog.text
    with pytest.raises(rz.UnsupportedError, match="Rockchip's decoder cannot decode"):
        vision.Video(clip, hardware=True).read()


def test_a_pyav_that_is_too_old_is_named(clip, monkeypatch):
    monkeypatch.setattr(av, "__version__", "10.0.0")
    with pytest.raises(rz.UnsupportedError, match=r"PyAV 10\.0\.0 is too old"):
        vision.Video(clip)


def test_hardware_can_be_demanded(clip):
    if "rkmpp" not in av.codec.hwaccel.hwdevices_available():
        with pytest.raises(rz.UnsupportedError, match="pip install pyav-rkmpp"):
            vision.Video(clip, hardware=True)
    assert vision.Video(clip, hardware=False).decoder == "h264"


def test_a_title_that_is_not_utf_8(tmp_path):
    path = tmp_path / "titled.mkv"
    with av.open(str(path), "w") as container:
        container.metadata["title"] = "cafe title"
        stream = container.add_stream("mpeg4", 25)
        stream.width, stream.height = 64, 48
        container.mux(stream.encode(av.VideoFrame(64, 48, "yuv420p")) + stream.encode())
    assert b"cafe title" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe title", b"caf\xe9 title"))
    with vision.Video(path) as video:
        assert [frame.width for frame in video] == [64]
