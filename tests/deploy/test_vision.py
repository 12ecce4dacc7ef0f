"""Applications that use `rknnzero.vision`: the extras that they get, and the devices that they need."""

import pytest
from typer.main import get_command

from deploy import rig
from rknnzero import InputError
from rknnzero.cli._app import app
from rknnzero.deploy import _preflight, _system_files, _vision
from rknnzero.deploy._application import Application

pytestmark = pytest.mark.host

DETECT = ["rknnzero", "detect", "model.rknn"]


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ([*DETECT, "/dev/video0", "--confidence", "0.5", "--labels=labels.txt", "--head", "yolov8"], "vision"),
        ([*DETECT, "/dev/v4l/by-id/usb-Camera_1.0-video-index0", "/srv/A.JPG"], "vision"),
        ([*DETECT, "/dev/video0", "rtsp://camera.invalid/stream.jpg"], "video"),
        ([*DETECT, "clip"], "video"),
        ([*DETECT, "0", "-q", "--fit", "crop", "--anchors=1.5,2", "pictures"], "vision"),
        ([*DETECT, "0", "--save", "app.py"], "video"),
        (["python", "-u", "-m", *DETECT, "/srv/clip.mkv"], "video"),
        (["python", "app.py", "/dev/video0"], None),
        (["rknnzero", "bench", "model.rknn"], None),
    ],
)
def test_detect_brings_the_extra_that_it_needs(project, command, extra):
    (project.folder / "pictures").mkdir()
    for name in ("labels.txt", "clip", "pictures/a.png"):
        (project.folder / name).touch()
    manifest = project.write(command=command, files=["labels.txt", "clip", "pictures"], requirements=["requests"])
    assert Application(manifest).requirements == ["requests", *([f"rknnzero[{extra}]"] if extra else [])]


def test_pyav_stays_away_from_its_fork(project):
    application = Application(project.write(command=[*DETECT, "/srv/a.mp4"], requirements=["PyAV_rkmpp"]))
    assert application.requirements == ["PyAV_rkmpp", "rknnzero[vision]"]
    assert application.vision.imports == ["cv2", "av"]


def test_what_detect_is_given_must_be_shipped(project):
    (project.folder / "labels.txt").touch()
    with pytest.raises(InputError, match=r"command: labels\.txt would not be on the board\. Add it to `files`"):
        Application(project.write(command=[*DETECT, "/dev/video0", "--labels=labels.txt"]))
    with pytest.raises(InputError, match=r"command: build\.rknn is not one of the models: model\.rknn"):
        Application(project.write(command=["rknnzero", "detect", "build.rknn", "/dev/video0"]))
    (project.folder / "app").mkdir()
    with pytest.raises(InputError, match="command: app/ would not be on the board"):
        Application(project.write(command=[*DETECT, "app/"]))
    with pytest.raises(InputError, match=r"no shell reads it, so write ~/a\.mp4 as a full path"):
        Application(project.write(command=[*DETECT, "~/a.mp4"]))


def test_a_number_is_a_camera_unless_an_option_takes_it(project):
    manifest = project.write(command=[*DETECT, "--frames", "5", "--live", "2", "--iou=1", "03"])
    assert Application(manifest).vision.cameras == ["/dev/video2", "/dev/video3"]


def test_every_option_of_detect_that_takes_a_value_is_known():
    options = get_command(app).commands["detect"].params
    with_values = {each.opts[0] for each in options if each.param_type_name == "option" and not each.is_flag}
    assert with_values == {*_vision._SETTINGS, "--labels"}


def test_only_a_vision_application_is_asked_for_devices(project):
    assert _preflight.nodes_of(Application(project.write(environment={"CAMERA": "/dev/video2"}))) == []
    assert _preflight.nodes_of(Application(project.write(requirements=["rknnzero[video]"]))) == [
        *("/dev/rga", "/dev/mpp_service", "/dev/video2")
    ]


def test_a_missing_camera_is_refused_and_missing_engines_are_noted(board, deploy):
    assert "it has no camera /dev/video0" in deploy(command=[*DETECT, "/dev/video0", "/srv/a.mp4"]).error
    assert not board.root.exists()
    board.put("dev/video0", "")
    board.put("dev/rga", "")
    notes = [line for line in deploy(dry_run=True).log if "CPU" in line]
    assert notes == ["there is no /dev/mpp_service, so the CPU will decode video"]


@pytest.mark.slow
def test_closed_devices_need_a_device_group(board, deploy):
    board.facts.update(nodes={"/dev/rga": "denied", "/dev/video0": "denied"}, groups=["npu"])
    assert "pi may not open /dev/video0" in deploy(command=[*DETECT, "/dev/video0"]).error
    board.facts["nodes"]["/dev/video0"] = "open"
    assert any("pi may not open /dev/rga, so the CPU will" in line for line in deploy(dry_run=True).log)
    board.put(_system_files.RULE, _system_files.rule("npu"))
    assert "would open the devices to group npu (as root)" in deploy(dry_run=True, device_group="npu").log
    board.facts["nodes"]["/dev/video0"] = "denied"
    assert "pi may not open /dev/video0" in deploy().error  # the rule did not help
    assert ("open_devices", True) in board.actions
    board.facts["nodes"]["/dev/video0"] = "open"
    assert any("pi may not open /dev/rga" in line for line in deploy().log)


@pytest.mark.slow
def test_opencv_must_import_on_the_board(board, deploy, wheels, tmp_path):
    files = {"cv2.py": "raise ImportError('libGL.so.1: cannot open shared object file')"}
    wheels.append(rig.make_wheel(tmp_path / "wheels", "opencv", files))
    assert "needs cv2, which cannot be imported on this board: libGL" in deploy(command=[*DETECT, "/srv/a.png"]).error
