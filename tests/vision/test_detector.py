"""Detector and watch, on a mock model that finds coloured rectangles."""

import gc
import itertools
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import vision
from support import planting
from support.planting import COLOURS, Box, assert_found, painted

cv2 = pytest.importorskip("cv2")

BOXES = [Box((20, 10, 60, 50), 0.9, 0), Box((120, 40, 180, 90), 0.7, 2)]
PICTURE = painted(BOXES)
PATIENCE = 20


def detector_of(before=lambda: None, **options):
    return vision.Detector(planting.colour_finder(before), labels=COLOURS, **{"backend": "mock", **options})


@pytest.fixture
def detector():
    with detector_of(workers=3) as detector:
        yield detector


def numbered(number):
    """A box whose place tells its frame."""
    return Box((2 * number, 10, 2 * number + 40, 50), 0.9)


class Lender:
    """A source that counts what it lent and got back. With `gate` it gives a frame for each release of that."""

    def __init__(self, count=None, gate=None, period=0):
        self.count, self.gate, self.period = count, gate, period
        self.lent, self.returned, self.closed = [], [], False

    def __iter__(self):
        for number in itertools.islice(itertools.count(), self.count):
            if self.gate:
                assert self.gate.acquire(timeout=PATIENCE)
            time.sleep(self.period)
            frame = vision.Frame.from_array(
                PICTURE, timestamp=number, on_close=lambda n=number: self.returned.append(n)
            )
            self.lent.append(frame)  # so that only closing gives it back
            yield frame

    def close(self):
        self.closed = True

    def has_all_back(self):
        return self.closed and sorted(self.returned) == list(range(len(self.lent)))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_detect_takes_an_array_a_frame_or_a_path(detector, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), PICTURE[..., ::-1])
    (path := tmp_path / "größe 猫.png").write_bytes((tmp_path / "a.png").read_bytes())
    frame = vision.Frame.from_array(cv2.cvtColor(PICTURE, cv2.COLOR_RGB2YUV_I420), "i420")
    for picture in (PICTURE, frame, path, str(path)):
        assert_found(found := detector.detect(picture), BOXES, pixels=4.1 if picture is frame else 0.1)
        assert found.class_name.tolist() == ["red", "blue"]
    assert not frame.closed
    assert_found(detector.detect(PICTURE, region=(96, 32, 192, 96)), BOXES[1:])
    (tmp_path / "empty.jpg").touch()
    for bad in (tmp_path / "missing.png", tmp_path / "empty.jpg", tmp_path, None, PICTURE / 255, PICTURE[..., 0]):
        with pytest.raises(rz.InputError):
            detector.detect(bad)
    detector.close()
    for use in (detector.detect, detector.watch):
        with pytest.raises(rz.StateError, match="detector is closed"):
            use([])


def test_no_output_is_converted_whole(detector, monkeypatch):
    monkeypatch.setattr(rz.Tensor, "numpy", None)
    assert_found(detector.detect(PICTURE), BOXES)


def test_options_reach_fit_head_and_pool(tmp_path):
    planting.colour_finder().save(tmp_path / "model.rknn")
    mock = rz.mock.MockRuntime()
    with vision.Detector(tmp_path, order="bgr", mode="stretch", confidence=0.8, workers=1, backend=mock) as detector:
        assert_found(detector.detect(PICTURE), [BOXES[1]._replace(class_id=0, confidence=0.9)], pixels=1.5)
        assert (detector.pool.workers, detector.kind, detector.labels) == (1, "yolov8", None)
    for bad in ({"head": "yolox"}, {"mode": "pad"}, {"wrokers": 2}, {"confidence": 50}):
        with pytest.raises(rz.InputError):
            detector_of(backend=mock, **bad)
    assert not mock.contexts


def test_files_lose_no_frame_and_stay_in_order():
    delays, reused = itertools.cycle([0.01, 0, 0, 0.004]), np.empty_like(PICTURE)

    def refilling():
        for number in range(12):
            reused[...] = painted([numbered(number)])
            yield reused

    with detector_of(lambda: time.sleep(next(delays))) as detector:
        watch, seen = detector.watch([refilling(), [painted([numbered(n)]) for n in range(7)], []]), [[], [], []]
        for result in watch:
            assert_found(result.detections, [numbered(result.index)])
            assert np.array_equal(result.frame.to_array(), painted([numbered(result.index)]))
            assert (result.dropped, result.placement.frame_size) == (0, (192, 96))
            seen[result.source].append(result.index)
    assert seen == [list(range(12)), list(range(7)), []]
    assert [source[1:] for source in watch.sources] == [(12, 0, True, None), (7, 0, True, None), (0, 0, True, None)]


def test_one_source_needs_no_list(detector, tmp_path):
    for name in ("b.PNG", "a.png", "._a.png"):
        (tmp_path / name).write_bytes(cv2.imencode(".png", PICTURE)[1].tobytes() if name[0] != "." else b"junk")
    for source in ([PICTURE] * 2, np.stack([PICTURE] * 2), iter([PICTURE] * 2), tmp_path, tmp_path.glob("[ab].*")):
        assert [(result.source, len(result.detections)) for result in detector.watch(source)] == [(0, 2)] * 2
    assert list(detector.watch([])) == []
    for bad in (PICTURE, None, [1.5], [[], PICTURE], [iter([])] * 2, {"door": "clip.mp4"}):
        with pytest.raises(rz.InputError):
            detector.watch(bad)
    with pytest.raises(rz.InputError, match="one for each source"):
        detector.watch([[], []], live=[True])


@pytest.mark.parametrize("live", [False, True])
def test_a_video_file(detector, tmp_path, live):
    av = pytest.importorskip("av")
    with av.open(str(tmp_path / "clip.mkv"), "w") as file:
        stream = file.add_stream("ffv1", rate=100, width=192, height=96, pix_fmt="yuv420p")
        for number in range(9):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(painted([numbered(number)]))))
        file.mux(stream.encode())
    results = list(watch := detector.watch([tmp_path / "clip.mkv"], live=live))
    for result in results:
        assert_found(result.detections, [numbered(result.index)], pixels=4.1)
    assert (results[-1].index, len(results) + watch.sources[0].dropped) == (8, 9)
    assert live or len(results) == 9


def test_a_second_watch_of_one_source_is_refused_and_the_first_goes_on(detector):
    pytest.importorskip("av")
    with vision.Video(Path(__file__).resolve().parents[2] / "examples" / "shapes" / "clip.mp4") as video:
        first = detector.watch(video)
        with pytest.raises(rz.StateError, match="being watched already"):
            next(detector.watch(video))
        assert [result.index for result in itertools.islice(first, 9)] == list(range(9))


def test_a_slow_loop_gets_the_newest_frame_and_is_told_what_it_missed(detector):
    camera = Lender(count=11, gate=threading.Semaphore(1))
    with detector.watch([camera], live=True) as watch:
        first = next(watch)
        for _ in range(10):
            camera.gate.release()
        wait_until(lambda: camera.closed)
        assert sorted(camera.returned) == list(range(1, 10))
        assert not first.frame.closed
        second = next(watch)
        assert (second.frame.timestamp, second.index, second.dropped) == (10, 10, 9)
        with pytest.raises(rz.StateError):
            first.frame.to_array()
    assert camera.has_all_back()
    assert watch.sources[0][1:3] == (2, 9)


def test_a_slow_loop_grows_no_queue(detector):
    file = Lender()
    with detector.watch([file]) as watch:
        for _ in range(5):
            next(watch)
            time.sleep(0.02)
            assert len(file.lent) - len(file.returned) <= 2 * detector.pool.workers + 2


def test_live_sources_at_uneven_rates_take_equal_turns():
    cameras = [Lender(period=period) for period in (0.0005, 0.001, 0.002, 0.004)]

    def until_each_has_a_new_frame():
        before = [len(camera.lent) for camera in cameras]
        wait_until(lambda: all(len(c.lent) > count + 1 or c.closed for c, count in zip(cameras, before)))

    with detector_of(until_each_has_a_new_frame, workers=1) as detector:
        served = [result.source for result in itertools.islice(detector.watch(cameras, live=True), 40)]
    assert np.ptp(np.bincount(served)) <= 3
    wait_until(lambda: all(camera.has_all_back() for camera in cameras))


def test_a_source_that_fails_or_stalls_stops_no_other(detector, tmp_path, caplog):
    def breaking():
        yield PICTURE
        raise OSError("unplugged")

    (closed := vision.Frame.from_array(PICTURE)).close()
    stalled, frames = Lender(gate=threading.Semaphore(0)), [PICTURE] * 5
    sources = [breaking(), stalled, frames, "/dev/video9999", tmp_path / "missing.png", [PICTURE, "x.png"], [closed]]
    with detector.watch(sources) as watch:
        served = sorted(next(watch).source for _ in range(7))
        stalled.count = 0
        threading.Thread(
            target=lambda: (wait_until(lambda: sum(s.ended for s in watch.sources) == 6), watch.close())
        ).start()
        assert next(watch, None) is None
    assert served == [0, 2, 2, 2, 2, 2, 5]
    assert [bool(source.error) for source in watch.sources] == [True, False, False, True, True, True, True]
    assert "source 0 failed: unplugged" in caplog.text
    stalled.gate.release()
    wait_until(stalled.has_all_back)
    with pytest.raises(OSError, match="unplugged"):
        list(detector.watch([breaking(), tmp_path / "missing.png"]))


def test_an_error_of_the_npu_ends_the_loop():
    mock, file = rz.mock.MockRuntime(), Lender()
    with detector_of(backend=mock) as detector, mock.fail("rknn_run", -1, after=3), pytest.raises(rz.DeviceError):
        list(detector.watch([file]))
    wait_until(file.has_all_back)


@pytest.mark.parametrize("way", ["break", "raise", "ctrl-c", "drop", "close the detector"])
def test_every_way_out_releases_every_source(detector, way):
    sources = [Lender(period=0.001), Lender()]
    watch = detector.watch(sources, live=[True, False])
    if way == "break":
        for _ in watch:
            break
    elif way in ("raise", "ctrl-c"):
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            for number, _ in enumerate(watch):
                if way == "raise":
                    raise KeyboardInterrupt
                if number == 3:
                    threading.Timer(0.01, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    elif way == "drop":
        next(watch)
        del watch
    else:
        next(watch)
        detector.close()
        assert list(watch) == []
    wait_until(lambda: all(source.has_all_back() for source in sources))


def test_nothing_is_left_behind(no_leaks):
    detector = detector_of()
    assert len(list(detector.watch([[PICTURE] * 3, iter([PICTURE])]))) == 4
    del detector
    gc.collect()
    wait_until(lambda: not any(thread.name.startswith("rknnzero") for thread in threading.enumerate()))
