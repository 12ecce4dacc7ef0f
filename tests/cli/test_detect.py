"""`rknnzero detect`, on a model that takes each 16x16 cell of one pure colour for a box."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.command import on_both, refusal, rknnzero
from support.planting import Box, painted

cv2 = pytest.importorskip("cv2")

MODEL = Path(__file__).resolve().parents[1] / "vision" / "models" / "colours_i8.rknn"
SIZE = (256, 128)  # twice the input's width, so a cell is 32 pixels, and each bar one cell


def boxes_of(frame):
    left = 32 * (frame % 8)
    return [Box((left, 32, left + 32, 64), 0.98, 0), Box((64, 96, 96, 128), 0.95, 1)]


def write_picture(path, frame=0):
    Path(path).write_bytes(cv2.imencode(".png", painted(boxes_of(frame), SIZE)[..., ::-1])[1].tobytes())


def write_clip(path, frames=6):
    av = pytest.importorskip("av")
    with av.open(str(path), "w") as file:
        stream = file.add_stream("ffv1", rate=10, width=SIZE[0], height=SIZE[1], pix_fmt="yuv420p")
        for frame in range(frames):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(painted(boxes_of(frame), SIZE))))
        file.mux(stream.encode())


def lines(*arguments, code=0, on="mock"):
    result = rknnzero("detect", MODEL, *arguments, "--json", "--backend", on)
    assert result.code == code, result
    *frames, last = map(json.loads, result.out.splitlines())
    return frames, last["summary"]


def is_drawn(picture, frame):
    """Red boxes are drawn in green, just inside their edge."""
    left = boxes_of(frame)[0].xyxy[0]
    return picture[63, left + 8 : left + 24, 1].mean() > 90 and picture[48, left + 16, 1] < 40


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RKNNZERO_BACKEND", "mock")
    write_picture("a.png")


def test_prints_boxes_and_ends_with_how_it_went():
    cv2.imwrite("black.png", painted([], SIZE))
    result = rknnzero("detect", MODEL, "a.png", "black.png")
    assert (result.code, result.out.splitlines()) == (
        0,
        ["a.png: red 0.98 at (0, 32, 32, 64)", "a.png: grün 0.95 at (64, 96, 96, 128)", "black.png: nothing found"],
    )
    for part in ("on the mock", "2 frames in", "a second, 0 dropped, 2 boxes", "fit ", "NPU ", "head ", "by the CPU"):
        assert part in result.err
    assert rknnzero("detect", MODEL, "a.png", "--quiet").out == ""


@on_both
def test_a_line_of_json_for_each_frame(on):
    write_clip("clip.mkv")
    frames, summary = lines("a.png", "clip.mkv", on=on)
    assert [frame["frame"] for frame in frames if frame["source"] == 1] == list(range(6))
    for frame in frames:
        assert (frame["version"], frame["name"]) == (1, ["a.png", "clip.mkv"][frame["source"]])
        assert (frame["width"], frame["height"], frame["dropped"]) == (*SIZE, 0)
        assert [box["class_name"] for box in frame["detections"]] == ["red", "grün"]
        expected = [box.xyxy for box in boxes_of(frame["frame"] or 0)]
        np.testing.assert_allclose([box["xyxy"] for box in frame["detections"]], expected, atol=0.5)
    assert (summary["frames"], summary["boxes"], summary["dropped"], summary["backend"]) == (7, 14, 0, on)
    assert list(summary["stage_ms"]) == ["fit", "npu", "head"]
    assert sum(summary["engines"].values()) == 7


def test_options_reach_the_detector():
    Path("names.txt").write_bytes("ä\x1b[2J\r\nb\r\nc\r\n".encode("utf-16"))
    out = rknnzero("detect", MODEL, "a.png", "--labels", "names.txt", "--confidence", "0.97").out
    assert out == "a.png: ä\\x1b[2J 0.98 at (0, 32, 32, 64)\n"
    assert [box["class_name"] for box in lines("a.png", "--bgr")[0][0]["detections"]] == ["grün", "blue"]
    write_clip("clip.mkv")
    assert len(lines("clip.mkv", "--frames", 2)[0]) == 2


def test_a_video_can_go_round():
    write_clip("clip.mkv", frames=2)
    frames, _ = lines("clip.mkv", "--loop", "--frames", 3)
    assert [frame["name"] for frame in frames] == ["clip.mkv"] * 3
    assert frames[-1]["frame"] >= 2


def test_saves_pictures_and_replaces_nothing_unasked():
    Path("more").mkdir()
    write_picture("more/a.png", frame=3)
    assert lines("a.png", "more", "--save", "out")[1]["saved"] == ["out/0-a.png", "out/1-a.png"]
    assert is_drawn(cv2.imread("out/0-a.png"), 0)
    assert is_drawn(cv2.imread("out/1-a.png"), 3)
    assert "--force" in refusal("detect", MODEL, "a.png", "--save", "out/1-a.png")
    lines("a.png", "--save", "out/1-a.png", "--force")
    assert is_drawn(cv2.imread("out/1-a.png"), 0)
    assert "this command reads" in refusal("detect", MODEL, "more", "--save", "more", "--force")
    assert "takes a folder" in refusal("detect", MODEL, "a.png", "more", "--save", "one.png")
    assert "ends in .jpg" in refusal("detect", MODEL, "a.png", "--save", "one.mp4")


def test_a_saved_video_keeps_its_frames_and_its_speed():
    write_clip("clip.mkv")
    lines("clip.mkv", "--save", "out.mp4")
    with pytest.importorskip("av").open("out.mp4") as file:
        frames = list(file.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(6) / 10)
    assert all(is_drawn(frame.to_ndarray(format="rgb24"), number) for number, frame in enumerate(frames))


def test_a_video_named_by_its_url_is_not_replaced():
    write_clip(clip := Path("my clip.mkv").absolute())
    assert "this command reads" in refusal("detect", MODEL, clip.as_uri(), "--save", clip, "--force")


def test_a_source_that_fails_is_named_and_stops_no_other():
    Path("empty.jpg").touch()
    frames, summary = lines("empty.jpg", "missing.mp4", "a.png", code=1)
    assert [(frame["source"], frame["name"]) for frame in frames] == [(2, "a.png")]
    assert {source["name"] for source in summary["sources"] if source["error"]} == {"empty.jpg", "missing.mp4"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.png"], "does not exist"),
        (["missing.mp4", "--save", "out.mp4"], "missing.mp4"),
        (["a.png", "--head", "yolov5"], "They fit 'yolov8'"),
        (["a.png", "--confidence", "25"], "from 0 to 1"),
        (["a.png", "--loop"], "no source is one"),
        (["a.png", "--anchors", "ten"], "takes numbers"),
        (["a.png", "--save", "nowhere/a.png"], "folder is missing"),
    ],
    ids=str,
)
def test_refusals(arguments, message):
    assert message in refusal("detect", MODEL, *arguments)
    assert os.listdir() == ["a.png"]


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 0)])
def test_a_signal_ends_it_with_the_summary_and_a_whole_video(stop, code):
    write_clip("clip.mkv", frames=300)
    command = [sys.executable, "-m", "rknnzero", "detect", MODEL, "clip.mkv", "--live", "--json", "--save", "out.mp4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        seen = [child.stdout.readline() for _ in range(3)]
        child.send_signal(stop)
        *seen, last = seen + child.stdout.readlines()
    assert child.returncode == code
    assert json.loads(last)["summary"]["frames"] == len(seen) < 300
    with pytest.importorskip("av").open("out.mp4") as file:
        assert len(list(file.decode(video=0))) == len(seen)
