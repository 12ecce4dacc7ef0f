"""`rknnzero convert`, on a stand-in and, where RKNNZERO_TOOLKIT names one, on the real toolkit too."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import vision
from support import exports, toolkit
from support.command import answer, refusal, rknnzero

pytestmark = pytest.mark.host
slow = pytest.mark.slow

OBJECTS = [(0, 1, 1), (2, 4, 2)]
BOXES = [[32, 32, 64, 64], [128, 64, 160, 96]]
CONV = "(float[{}] x) => (float[a,4,b,c] y) {{ y = Conv(x, k) }}"


@pytest.fixture(autouse=True)
def _with_the_standin(tmp_path, tmp_path_factory, monkeypatch):
    for module in ("onnx", "onnxruntime", "cv2"):
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RKNNZERO_BACKEND", "mock")
    monkeypatch.setenv("RKNNZERO_TOOLKIT", toolkit.standin(tmp_path_factory.mktemp("toolkit")))


@pytest.fixture(params=["standin", *["real"] * bool(toolkit.REAL)])
def either(request, monkeypatch, _with_the_standin):
    if request.param == "real":
        monkeypatch.setenv("RKNNZERO_TOOLKIT", toolkit.REAL)


def conv(shape="1,3,8,12", path="m.onnx", **more):
    return exports.from_text(path, CONV.format(shape), k=(4, 3, 1, 1), **more)


def pictures(folder="pictures"):
    import cv2

    Path(folder).mkdir()
    for name, objects in {"a": OBJECTS, "b": [(1, 0, 0), (1, 5, 3)], "empty": []}.items():
        cv2.imwrite(f"{folder}/{name}.png", exports.scene(objects)[..., ::-1])
    return folder


def files(folder="."):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))


def deployable(folder):
    """What `deploy` checks before it connects, then the smoke test and the command, in a release's layout."""
    pytest.importorskip("packaging")
    from rknnzero.deploy import read_manifest
    from rknnzero.deploy._application import Application

    manifest = read_manifest(Path(folder, "rknnzero.toml"))
    application = Application(manifest)
    ((name, builds),), (sample,) = manifest.models.items(), manifest.samples
    model = Path(folder, next(iter(builds.values())))
    with rz.Session(model, input_dtypes=sample.input_dtypes) as session:
        outputs = session.run(*(np.load(Path(folder, file)) for file in sample.inputs))
    for output, file in zip(outputs, sample.outputs):
        assert np.abs(output - np.load(Path(folder, file))).max() <= sample.tolerance
    if not manifest.service:
        shipped = {file: application.files[f"app/{file}"].path for file in manifest.files} | {name: model}
        result = rknnzero(*(shipped.get(word.removeprefix("./"), word) for word in manifest.command[1:]))
        assert result.code == 0, result
    return manifest


@slow
def test_an_int8_detector_keeps_its_scores_and_is_ready_to_deploy(either):
    exports.detector("d.onnx")
    result = answer("convert", "d.onnx", "--soc", "RK3588S", "--soc", "rk3566", "--calibration", pictures())
    assert (result["dtype"], result["head"], result["head_cut"]) == ("int8", "yolov8", True)
    for build, soc in zip(result["builds"], ("rk3588", "rk3566")):
        assert rz.describe(build["model"]).platforms == (soc,)
        assert (build["check"]["boxes"]["expected"], build["check"]["boxes"]["lost"]) == (4, 0)
        assert os.getcwd().encode() not in Path(build["model"]).read_bytes()
        assert "RKNN" in Path(build["log"]).read_text()
    with vision.Detector("d-rknn/d-rk3588.rknn") as detector:
        found = detector.detect("pictures/a.png")
    assert sorted(found.data["class_name"]) == ["blå", "red"]
    assert np.sort(found.xyxy, 0) == pytest.approx(np.array(BOXES), abs=1.5)
    assert deployable("d-rknn").command == ("rknnzero", "detect", "d.rknn", "samples/picture.png")
    assert not [name for name in files() if ".rknnzero-" in name]
    assert answer("verify", "d-rknn/d-rk3566.rknn", "pictures/empty.png")["boxes"]["expected"] == 0


@slow
@pytest.mark.parametrize("int8", [True, False], ids=["int8", "float16"])
@pytest.mark.parametrize(
    ("form", "options", "heads"),
    [
        ("detect", {"classes": 1, "bins": 1}, ("yolov8", "ultralytics")),
        ("detect", {"classes": 64, "names": None}, ("yolov8", "ultralytics")),
        ("segment", {"classes": 4, "names": None}, ("yolov8", "ultralytics")),
        ("pose", {}, ("yolov8", "yolov8")),
        ("pose_xy", {"bins": 1}, ("yolov8", "yolov8")),
        ("end_to_end", {}, ("yolov10", "yolov10")),
        ("anchors", {}, ("yolov5", "yolov5")),
    ],
)
def test_relatives(either, form, options, heads, int8):
    exports.detector("d.onnx", form, **options)
    result = answer("convert", "d.onnx", "--calibration" if int8 else "--samples", pictures())
    assert result["head"] == heads[not int8]
    with vision.Detector(result["builds"][0]["model"]) as detector:
        found = detector.detect("pictures/a.png")
    found = found[found.xyxy[:, 0].argsort()]
    assert found.xyxy == pytest.approx(np.array(BOXES[: options.get("classes")]), abs=1.5)
    if form == "segment":
        assert found.mask[0].sum() == pytest.approx(32 * 32, rel=0.15)
    if form.startswith("pose"):
        assert found.keypoints[0, :, :2] == pytest.approx(np.full((2, 2), 48), abs=4)
        assert found.keypoints[0, :, 2] == pytest.approx([0.62 if form == "pose" else 1] * 2, abs=0.03)


@slow
def test_lost_scores_fail_the_check_and_verify(either):
    exports.detector("d.onnx")
    result = answer("convert", "d.onnx", "--calibration", pictures(), "--keep-outputs", code=1)
    assert "scores in rows 4 to 6 of axis 1 are lost" in result["builds"][0]["check"]["problems"][0]
    for picture in ("a", "empty"):
        assert "lost" in answer("verify", "d-rknn/d-rk3588.rknn", f"pictures/{picture}.png", code=1)["problems"][0]


@slow
def test_a_graph_that_only_looks_like_yolo_is_not_cut():
    result = answer("convert", exports.detector("d.onnx", centre=0), "--std", 255, "--calibration", pictures(), code=1)
    assert (result["head"], result["head_cut"]) == (None, False)


@slow
def test_a_split_head_is_recorded_and_many_labels_go_beside_it(either):
    answer("convert", exports.detector("d.onnx", classes=70, names=None), "--calibration", pictures(), "--out", "first")
    Path("long.txt").write_text("".join(f"a long name for class {k}\r\n" for k in range(70)), "utf-8-sig")
    result = answer("convert", "first/d-rk3588.onnx", "--std", 255, "--labels", "long.txt", "--out", "second")
    assert (result["head"], result["head_cut"]) == ("yolov8", False)
    assert vision.read_labels("second/labels.txt")[0] == "a long name for class 0"
    assert deployable("second").command[-2:] == ("--labels", "labels.txt")


@slow
def test_sources_make_a_service():
    Path("clip.mp4").write_bytes(b"frames")
    sources = ["--source", "/dev/video0", "--source", "clip.mp4", "--source", 'rtsp://camera/"a"\\']
    answer("convert", exports.detector("d.onnx"), *sources, "--bgr", "--fit", "crop")
    manifest = deployable("d-rknn")
    assert (manifest.service, manifest.health_prints, manifest.files) == (True, "detecting", ("samples/clip.mp4",))
    assert manifest.health_timeout == 300
    options = ("--fit", "crop", "--bgr", "--loop", "--wait")
    assert manifest.command[3:] == ("/dev/video0", "samples/clip.mp4", 'rtsp://camera/"a"\\', *options)


@slow
@pytest.mark.parametrize(("fit", "order"), [("letterbox", "rgb"), ("crop", "bgr"), ("stretch", "rgb")])
def test_pictures_are_fitted_as_at_run_time(fit, order):
    bgr = ["--bgr"] * (order == "bgr")
    answer("convert", conv("1,3,20,16"), "--std", 255, "--calibration", pictures(), "--fit", fit, *bgr)
    with rz.Session("m-rknn/m-rk3588.rknn") as session:
        vision.fit(exports.scene(OBJECTS), session.inputs[0], mode=fit, order=order)
        assert np.array_equal(np.load("m-rknn/samples/input0.npy"), session.inputs[0].numpy())


@slow
def test_shapes_batches_and_normalisation(either):
    model, folder = conv("n,3,h,w"), pictures()
    answer("convert", model, "--shape", "1x3x16x8", "--shape", "x=1,3,32,24", "--std", 255, "--calibration", folder)
    assert set(rz.describe("m-rknn/m-rk3588.rknn").inputs[0].shapes) == {(1, 3, 16, 8), (1, 3, 32, 24)}
    deployable("m-rknn")
    answer("convert", model, "--shape", "h=8,w=16", "--batch", 2, "--mean", 1, 2, 3, "--std", "4,5,6", "--out", "b")
    described = rz.describe("b/m-rk3588.rknn")
    assert (described.batch_size, described.inputs[0].mean, described.inputs[0].std) == (2, (1, 2, 3), (4, 5, 6))
    deployable("b")


@slow
@pytest.mark.parametrize("options", [["--std", 255], []], ids=["std", "scaled in the graph"])
def test_channels_last(either, options):
    text = "(float[1,8,12,3] x) => (float[1,4,8,12] y) { t = Transpose<perm=[0,3,1,2]>(x) y = Conv(t, k) }"
    answer("convert", exports.from_text("m.onnx", text, k=(4, 3, 1, 1)), *options, "--calibration", pictures())
    with rz.Session("m-rknn/m-rk3588.rknn") as session:
        assert session.inputs[0].shape == (1, 8, 12, 3)
        assert session.inputs[0].dtype == np.uint8 or not options


@slow
@pytest.mark.parametrize("std", ["255", "x=255"])
def test_a_state_beside_a_picture_is_neither_normalised_nor_turned(either, std):
    text = """(float[1,3,8,8] x, float[1,16,8,1] state) => (float[1,4,8,8] y, float[1,16,8,1] z)
        { y = Conv(x, k) z = Sigmoid(state) }"""
    answer("convert", exports.from_text("m.onnx", text, k=(4, 3, 1, 1)), "--std", std)
    picture, state = rz.describe("m-rknn/m-rk3588.rknn").inputs
    assert (set(picture.std), set(state.std), state.shape) == ({255}, {1}, (1, 16, 8, 1))


@slow
def test_a_grey_std_for_0_to_1_is_pointed_out():
    model = exports.from_text("m.onnx", CONV.format("1,1,8,8"), k=(4, 1, 1, 1))
    assert "multiply both by 255" in answer("convert", model, "--mean", 0.1307, "--std", 0.3081)["notes"][0]


def test_a_classifiers_labels_are_counted_and_integers_never_wrap():
    text = "(uint8[1,4] x) => (float[1,3] y) { f = Cast<to=1>(x) y = MatMul(f, k) }"
    model = exports.from_text("m.onnx", text, k=(4, 3))
    Path("four.txt").write_text("background\na\nb\nc\n")
    assert "4 labels, and output 'y' has 3" in refusal("convert", model, "--labels", "four.txt")
    np.save("wide.npy", [[1, 2, 3, 300]])
    assert "beyond uint8" in refusal("convert", model, "--calibration", "wide.npy")


@slow
@pytest.mark.filterwarnings("ignore:.*another scale than the mock")
def test_several_inputs_odd_names_and_external_weights(either):
    import onnx

    text = """(float[1,3,8,8] x, int64[1,s] ids, float[1,2] unused) => (float[1,4,8,8] y, float[1,s,4] z)
        { y = Conv(x, k) z = Gather(table, ids) }"""
    model = onnx.load(exports.from_text("plain.onnx", text, k=(4, 3, 1, 1), table=(10, 4)))
    model.graph.output[0].name = model.graph.node[0].output[0] = "it's [bold]出/0"
    onnx.save(model, name := './-a "modèle".onnx', save_as_external_data=True, size_threshold=0, location="w.data")
    Path("arrays").mkdir()
    random = np.random.default_rng(0)
    np.savez("arrays/all.npz", x=random.integers(0, 256, (12, 3, 8, 8), np.uint8), ids=random.integers(0, 10, (12, 5)))
    result = answer("convert", name, "--shape", "s=5", "--std", 255, "--calibration", "arrays", "--out", "o ü/t")
    assert result["calibration_samples"] == 12
    os.remove("w.data")
    deployable("o ü/t")
    assert "w.data, which is missing" in refusal("convert", name)


@slow
def test_layers_on_the_cpu_are_named(either):
    model = exports.from_text("m.onnx", "(float[1,4,8,8] x) => (float[1,4,8,8] y) { y = Sigmoid(x) }")
    assert "On the CPU: Sigmoid (to_y)" in rknnzero("convert", model, "--set", 'op_target={"Sigmoid":"cpu"}').out


@slow
@pytest.mark.parametrize(
    ("node", "opset", "words"),
    [
        ("Atan", 17, "the operator Atan, which the toolkit does not support"),
        ("my.Warp", 17, "the operator my:Warp, which"),
        ("Relu", 21, "opset 21, and the toolkit reads up to 19"),
        ("Relu", 99, "opset 99"),
    ],
)
def test_common_failures_give_the_cause(either, node, opset, words):
    exports.from_text("m.onnx", f"(float[1,4,3,3] x) => (float[1,4,3,3] y) {{ y = {node}(x) }}", opset)
    assert words in refusal("convert", "m.onnx")
    assert set(files()) <= {"m.onnx", "m-rknn", "m-rknn/m-rk3588.failed.log"}


@slow
@pytest.mark.parametrize(
    ("then", "says", "code", "words"),
    [
        ("11", "last \x1b[31mwords", 3, "crashed (Segmentation fault) while compiling"),
        ("9", "", 3, "memory ran out"),
        ("raise", "", 2, "ValueError: it went wrong"),
        ("raise", "E build: The input 0 of NonZero('y') need to be constant!", 2, "NonZero gives at 'y' depends"),
        ("raise", "Current target_platform(rv1106) not support do_quantization = False!", 2, "only int8"),
        ("raise", "ImportError: this needs the real PyTorch: torch.cat", 3, "-m pip install torch"),
    ],
)
def test_a_toolkit_that_fails_leaves_its_log_and_harms_nothing(monkeypatch, then, says, code, words):
    Path("m-rknn").mkdir()
    Path("m-rknn/m-rk3588.rknn").write_text("the old model")
    with monkeypatch.context() as broken:
        broken.setenv("STANDIN_THEN", then)
        broken.setenv("STANDIN_SAYS", says)
        assert words in refusal("convert", conv(), "--force", code=code)
    assert files("m-rknn") == ["m-rk3588.failed.log", "m-rk3588.rknn"]
    assert Path("m-rknn/m-rk3588.rknn").read_text() == "the old model"
    if then == "11":
        assert "last words" in Path("m-rknn/m-rk3588.failed.log").read_text()
        answer("convert", "m.onnx", "--force")
        assert "m-rk3588.failed.log" not in files("m-rknn")


@slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_ends_the_toolkit_and_leaves_nothing(number):
    environment = {**os.environ, "STANDIN_THEN": "hang", "STANDIN_PID": os.path.abspath("pid")}
    code = "import signal; signal.signal(2, signal.default_int_handler); from rknnzero.cli import main; exit(main())"
    with subprocess.Popen([sys.executable, "-c", code, "convert", conv()], env=environment) as command:
        while not (os.path.exists("pid") and (pid := Path("pid").read_text())):
            assert command.poll() is None
            time.sleep(0.05)
        command.send_signal(number)
        assert command.wait(60) == 130
    assert files() == ["m.onnx", "pid"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_nothing_is_replaced_without_force_and_never_the_source():
    Path("out").mkdir()
    Path("out/rknnzero.toml").write_text("mine")
    assert "--force" in refusal("convert", conv(), "--out", "out")
    os.link("m.onnx", "out/m-rk3588.onnx")
    assert "that this command reads" in refusal("convert", "m.onnx", "--out", "out", "--force")
    assert "no folder" in refusal("convert", "m.onnx", "--out", "m.onnx")
    assert Path("out/rknnzero.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        ("n,3,h,w", [], "Add --shape x=1x3x640x640"),
        ("n,3,h,w", ["--shape", "1x3x0x8"], "--shape takes"),
        ("n,3,h,w", ["--shape", "height=8"], "no input and no dimension"),
        ("n,3,h,w", ["--shape", "1x3x99999x99999"], "too large"),
        ("n,3,h,w", ["--shape", "h=1,h=2,h=3,w=1,w=2"], "once or 3 times"),
        ("1,3,8,8", ["--shape", "1x3x16x16"], "cannot be 1x3x16x16"),
        ("2,3,8,8", ["--batch", "4"], "first dimension is 1"),
        ("1,3,8,8", ["--soc", "rk3399"], "no SoC"),
        ("1,3,8,8", ["--mean", "1,2"], "each of 3 channels"),
        ("1,3,8,8", ["--std", "0"], "above 0"),
        ("1,3,8,8", ["--std", "nan"], "above 0"),
        ("1,3,8,8", ["--mean", "z=1"], "not for 'z'"),
        ("1,3,8,8", ["--set", "mean_values=1"], "Use --mean"),
        ("1,3,8,8", ["--head", "yolov8"], "a yolov8 head has"),
        ("1,3,8,8", ["--source", "/dev/video0"], "for detectors"),
        ("1,3,8,8", ["--calibration", "absent"], "does not exist"),
    ],
)
def test_wrong_options_are_refused(shape, options, words):
    assert words in refusal("convert", conv(shape), *options)
    assert files() == ["m.onnx"]


def test_a_source_that_no_manifest_can_hold_is_refused():
    assert "not UTF-8" in refusal("convert", exports.detector("d.onnx"), "--source", "clip\udcff.mp4")


def test_labels_must_match_the_classes():
    Path("two.txt").write_text("a\nb\n")
    assert "2 labels, and the model has 3" in refusal("convert", exports.detector("d.onnx"), "--labels", "two.txt")


def test_what_is_no_whole_onnx_file_is_named():
    whole = Path(conv()).read_bytes()
    kinds = {
        b"": "no ONNX",
        whole[:150]: "only a part",
        b"PK\x03\x04": "Export it",
        b"RKNN\0": "compiled",
        b"<html>": "no",
    }
    for data, words in kinds.items():
        Path("m.onnx").write_bytes(data)
        assert words in refusal("convert", "m.onnx")
    os.truncate("m.onnx", 3 << 30)
    assert "up to 2 GB" in refusal("convert", "m.onnx")
    os.remove("m.onnx")
    assert "does not exist" in refusal("convert", "m.onnx")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (".DS_Store", b"x", "holds no JPEG"),
        ("a.heic", b"x", "only .heic"),
        ("a.jpg", b"\xff\xd8\xff", "a.jpg is damaged"),
        ("a.npy", b"", "is empty"),
        ("a.npy", np.zeros((5, 5, 3)), "holds 5x5x3, and input 'x' takes 1x8x12x3"),
        ("a.npy", np.full((8, 12, 3), np.nan), "finite numbers"),
        ("a.npy", np.array([{}]), "pickled"),
    ],
)
def test_a_bad_calibration_folder_is_refused(name, content, words):
    Path("set").mkdir()
    Path("set", name).write_bytes(content) if isinstance(content, bytes) else np.save(f"set/{name}", content)
    assert words in refusal("convert", conv(), "--calibration", "set")
    assert not Path("m-rknn").exists()


@slow
def test_a_mixed_folder_and_a_list():
    folder = Path(pictures())
    (folder / "more").mkdir()
    np.save(folder / "more/nchw.npy", np.full((3, 8, 12), 0.5))
    (folder / "._a.png").write_bytes(b"resource fork")
    (folder / "list.txt").write_text("a.png\r\n\r\n./more/nchw.npy\r\n", "utf-16")
    result = answer("convert", conv(), "--std", 255, "--calibration", folder)
    assert result["calibration_samples"] == 4
    assert "left out 1 other file" in result["notes"][0]
    assert "nchw.npy seems normalised already" in result["notes"][1]
    for _ in range(2):  # what it wrote is not taken for calibration
        again = answer("convert", "m.onnx", "--calibration", folder, "--out", folder / "out", "--force")
    assert again["calibration_samples"] == 4
    assert answer("convert", "m.onnx", "--calibration", folder / "list.txt", "--force")["calibration_samples"] == 2
