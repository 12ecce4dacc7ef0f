"""Known boxes, planted in each family's outputs, come back."""

import contextlib
import itertools
import pickle

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import vision
from support import planting
from support.planting import FAMILIES, Box, assert_found

SIZE = (160, 128)


def boxes_for(classes):
    return [
        Box((10.5, 20, 41, 44.25), 0.6, 0, scale=0),
        Box((70, 9, 131, 70), 0.9, classes - 1, scale=1),
        Box((21, 52, 150, 125), 0.4, classes // 2, scale=2),
    ]


@contextlib.contextmanager
def after_a_run(arrays, size=SIZE, int8=True, model=None, **options):
    with rz.Session(model or planting.model_of(size, arrays, int8), backend="mock", **options) as session:
        session.invoke()
        yield session


def read(arrays, kind=None, size=SIZE, int8=True, placement=None, **options):
    with after_a_run(arrays, size, int8) as session:
        return vision.Head(session, kind, **options).read(placement)


@pytest.mark.parametrize("int8", [True, False], ids=["int8", "float16"])
@pytest.mark.parametrize(("size", "classes"), [(SIZE, 1), ((256, 128), 64), ((168, 204), 19)])
@pytest.mark.parametrize("family", FAMILIES)
def test_planted_boxes_come_back(family, size, classes, int8):
    kind, plant = FAMILIES[family]
    boxes = boxes_for(classes := 1 if family == "retinaface" else classes)
    arrays = plant(size, classes, boxes, **({"normalised": int8} if family == "ultralytics" else {}))
    with after_a_run(arrays, size, int8) as session:
        head = vision.Head(session, kind)
        assert head.classes == classes
        assert_found(head.read(), boxes, pixels=1.5 if int8 else 0.2)
        assert_found(head.read(outputs=arrays), boxes, pixels=0.01, score=1e-5)
        assert_found(vision.Head(session, kind, confidence=0.5).read(), boxes[:2], pixels=1.5)
        assert vision.Head(session, kind, confidence=0.95).read().xyxy.shape == (0, 4)
        assert_found(vision.Head(session.description, kind).read(outputs=arrays), boxes, pixels=0.01)


@pytest.mark.parametrize(("family", "count"), [("pose", 17), ("split pose", 17), ("retinaface", 5)])
def test_keypoints_are_in_the_pictures_pixels(family, count):
    (kind, plant), boxes = FAMILIES[family], boxes_for(1)
    placement = vision.Placement((100, 0, 420, 256), (0, 0, *SIZE), (500, 256), SIZE, "cpu")
    found = read(plant(SIZE, 1, boxes), kind, placement=placement)
    expected = np.array([boxes[number].points(count) for number in (1, 0, 2)])
    np.testing.assert_allclose(found.keypoints[..., :2], expected[..., :2] * 2 + (100, 0), atol=1.5)
    np.testing.assert_allclose(found.keypoints[..., 2], expected[..., 2] if "pose" in family else 1, atol=0.01)
    assert read(plant(SIZE, 1, []), kind, int8=False).keypoints.shape == (0, count, 3)


@pytest.mark.parametrize("plant", [planting.segmentation, lambda *given: planting.single(*given, masks=True)])
def test_masks_are_in_the_pictures_pixels(plant):
    boxes = boxes_for(3)
    placement = vision.Placement((0, 0, 480, 360), (0, 8, 160, 128), (480, 360), SIZE, "cpu")
    found = read(plant(SIZE, 3, boxes), int8=False, placement=placement)
    y, x = (np.mgrid[:360, :480] + 0.5) / 3
    for mask, number in zip(found.mask, (1, 0, 2)):
        expected = planting.ellipse(boxes[number], x, y + 8) > 0
        assert (mask & expected).sum() > 0.96 * (mask | expected).sum()
    assert read(plant(SIZE, 3, []), int8=False).mask.shape == (0, 128, 160)


def test_suppression_is_within_a_class_and_yolov10_has_none():
    boxes = [Box((20, 20, 80, 80), 0.9, 1), Box((28, 20, 88, 80), 0.8, 1), Box((20, 28, 80, 88), 0.7, 2)]
    arrays = planting.split(SIZE, 3, boxes)
    assert_found(read(arrays), boxes[::2])
    assert_found(read(arrays, iou=0.8), boxes)
    assert_found(read(arrays, "yolov10"), boxes)
    assert_found(read(arrays, "yolov10", max_detections=2), boxes[:2])


def test_boxes_are_clipped_and_those_on_a_bar_dropped():
    boxes = [Box((-10, 20, 50, 60), 0.9), Box((100, 2, 130, 22), 0.8)]
    placement = vision.Placement((0, 0, 320, 128), (0, 32, 160, 96), (320, 128), SIZE, "cpu")
    arrays = planting.split(SIZE, 1, boxes)
    assert_found(read(arrays, placement=placement), [Box((0, 0, 100, 56), 0.9)])
    assert_found(read(arrays), [Box((0, 20, 50, 60), 0.9), boxes[1]])
    with pytest.raises(rz.InputError, match="160x128 input"):
        read(arrays, placement=vision.Placement((0, 0, 9, 9), (0, 0, 9, 9), (9, 9), (9, 9), "cpu"))


def test_when_every_cell_passes_the_result_is_that_of_plain_suppression():
    random, size = np.random.default_rng(0), (320, 256)
    (output,) = planting.single(size, 2, [])
    count = output.shape[2]
    output[0] = random.uniform([[100]] * 2 + [[40]] * 2 + [[0.3]] * 2, [[160]] * 2 + [[90]] * 2 + [[1]] * 2, (6, count))
    with after_a_run([output], size, int8=False) as session:
        found = vision.Head(session).read(outputs=[output])
        assert len(vision.Head(session, iou=0.99).read()) == 300
        assert len(vision.Head(session, iou=1, max_detections=2000).read()) == count
    rows = output[0].T.astype(float)
    rows = rows[np.argsort(-rows[:, 4:].max(1))]
    low, high, class_id = rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2, rows[:, 4:].argmax(1)
    kept, area = [], rows[:, 2] * rows[:, 3]
    for row in range(count):
        shared = (np.minimum(high[kept], high[row]) - np.maximum(low[kept], low[row])).clip(0).prod(1)
        if not ((shared / (area[kept] + area[row] - shared) > 0.45) & (class_id[kept] == class_id[row])).any():
            kept.append(row)
    assert max(kept) > 1024  # so that more than one chunk counts
    np.testing.assert_allclose(found.xyxy, np.hstack((low, high))[kept], atol=1e-3)


def test_the_sum_is_no_objectness_and_its_rounding_loses_no_box():
    arrays = planting.split(SIZE, 5, boxes := [Box((10, 10, 40, 40), 0.256, 3)])
    arrays[2][arrays[2] > 0] = 0.249
    assert_found(read(arrays), boxes)
    arrays[2][...] = 0  # which shows that the sum is what is searched
    assert not read(arrays)


def test_boxes_that_are_not_finite_are_dropped_and_hide_no_others():
    (output,) = planting.single(SIZE, 1, boxes := boxes_for(1))
    output[0, :, :3] = np.array([[np.nan, 9, 9, 9, 0.99], [np.inf, 9, np.inf, 9, 0.99], [9, 9, 9, 9, np.nan]]).T
    assert_found(read([output], int8=False), boxes)


def test_wide_logits_of_bins_do_not_overflow():
    arrays = planting.split(SIZE, 1, boxes := boxes_for(1))
    for number, shift in zip((0, 3, 6), (100, -120, 0)):
        arrays[number] += shift
    assert_found(read(arrays, int8=False), boxes)


def test_anchors_of_ones_own_and_other_strides():
    anchors, strides = (
        [[(9, 9), (30, 25)], [(50, 70), (70, 50)], [(99, 80), (20, 99)], [(120, 99)] * 2],
        (8, 16, 32, 64),
    )
    boxes = [*boxes_for(4), Box((2, 2, 100, 120), 0.3, 1, scale=3)]
    assert_found(read(planting.anchored(SIZE, 4, boxes, anchors, strides), anchors=anchors), boxes, pixels=1.5)
    assert_found(read(planting.split(SIZE, 4, boxes, bins=8, strides=strides), "yolo11"), boxes)
    with pytest.raises(rz.InputError, match="Pass the model's anchors"):
        read(planting.anchored(SIZE, 4, [], anchors, strides), "yolov5")
    with pytest.raises(rz.InputError, match="cannot be the anchors"):
        read(planting.anchored(SIZE, 4, []), "yolov5", anchors=[10, 13])
    with pytest.raises(rz.InputError, match="has no anchors"):
        read(planting.split(SIZE, 4, []), anchors=anchors)


def test_a_model_without_its_sigmoid():
    def logits(array):
        return np.log((array + 1e-4) / (1 - array + 1e-4))

    boxes = boxes_for(3)
    split = [
        logits(array) if number % 2 else array for number, array in enumerate(planting.split(SIZE, 3, boxes, 1, 0))
    ]
    for kind, arrays in (("yolov5", list(map(logits, planting.anchored(SIZE, 3, boxes)))), (None, split)):
        assert_found(read(arrays, kind), boxes, pixels=3)
        assert_found(read(arrays, kind, int8=False, logits=True), boxes)
        with pytest.raises(rz.ModelError, match="logits=True"):
            read(arrays, kind, int8=False)


@pytest.mark.parametrize(
    ("plant", "classes", "candidates"),
    [
        (planting.anchored, 80, "'yolov5' or 'yolov7' or 'yolox'"),
        (planting.yolox, 80, "as: 'yolox'"),
        (planting.retinaface, 1, "as: 'retinaface'"),
    ],
)
def test_a_kind_in_doubt_is_not_guessed(plant, classes, candidates):
    with pytest.raises(rz.InputError, match=candidates):
        read(plant(SIZE, classes, []))
    with pytest.raises(rz.InputError, match=r"a yolov10 head has .* They fit"):
        read(plant(SIZE, classes, []), "yolov10")


@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 1000)],
        [(1, 300, 6)],
        [(1, 1260, 85)],
        [(1, 79, 16, 20), (1, 79, 8, 10), (1, 79, 4, 5), (1, 1, 420)],
        [*itertools.chain(*([(1, 24, *grid), (1, 96, *grid)] for grid in planting.grids(SIZE))), (1, 32, 32, 40)],
        [(1, 64, 7, 20), (1, 80, 7, 20)],
    ],
    ids=["classifier", "end to end", "rows with objectness", "rotated", "yolov5 masks", "no stride"],
)
def test_other_models_are_refused(shapes):
    with pytest.raises(rz.UnsupportedError, match="no detector that can be read"):
        read([np.zeros(shape, np.float32) for shape in shapes])


@pytest.mark.parametrize(
    ("classes", "bins", "int8"),
    [(1, 16, False), (80, 16, False), (80, 16, True), (4, 16, True), (64, 16, True), (4, 1, True)],
)
def test_classes_before_boxes_are_not_taken_for_bins(classes, bins, int8):
    arrays = planting.split(SIZE, classes, boxes := boxes_for(classes), bins, total=False)
    assert_found(read(arrays, int8=int8), boxes)
    with pytest.raises(rz.InputError, match="cannot be told"):
        read(arrays[::-1], int8=int8)
    assert_found(read(arrays[::-1], "yolov8", int8=int8), boxes)


def test_a_score_must_exceed_the_confidence():
    with after_a_run(planting.split(SIZE, 4, boxes_for(4))) as session:
        step = vision.Head(session).read().confidence[1]
        confidences = [0, float(np.nextafter(step, np.float32(0))), float(step), 1]
        assert [len(vision.Head(session, confidence=each).read()) for each in confidences] == [3, 2, 1, 0]


def test_scores_lost_to_one_scale_are_an_error():
    with pytest.raises(rz.ModelError, match=r"scores in output 'out0' were lost .* one int8 scale"):
        read(planting.single(SIZE, 80, boxes_for(80)))


def test_what_calibration_lost_is_warned_of(monkeypatch):
    arrays = planting.pose(SIZE, 1, boxes := boxes_for(1))
    calibrated = planting.calibrated
    monkeypatch.setattr(planting, "calibrated", lambda array: {**calibrated(array.reshape(-1)), "shape": array.shape})
    with pytest.warns(UserWarning, match="keypoints' confidences"):
        found = read(arrays)
    assert_found(found, boxes)
    assert np.isnan(found.keypoints[..., 2]).all()
    assert pickle.loads(pickle.dumps(found)) == found
    monkeypatch.setattr(planting, "calibrated", lambda array: {**calibrated(array), "scale": 0.0005})
    with pytest.warns(UserWarning, match="scores end at 0.12"):
        read(planting.split(SIZE, 2, []))


@pytest.mark.parametrize("options", [{"float_outputs": True}, {"copying": True}, {"flush_outputs": False}])
def test_session_options_change_nothing(options):
    with after_a_run(planting.split((256, 128), 20, boxes := boxes_for(20)), size=(256, 128), **options) as session:
        assert_found(vision.Head(session).read(), boxes)


def test_a_sample_of_a_batch_and_bad_outputs():
    first, second = (planting.split(SIZE, 3, [box]) for box in boxes_for(3)[:2])
    batch = [np.concatenate(pair) for pair in zip(first, second)]
    with after_a_run(batch) as session:
        head = vision.Head(session)
        assert_found(head.read(), boxes_for(3)[:1])
        assert_found(head.read(index=1), boxes_for(3)[1:2])
        for bad in ({"index": 2}, {"outputs": first[1:]}, {"outputs": first[::-1]}, {"outputs": [0] * 9}):
            with pytest.raises(rz.InputError):
                head.read(**bad)
    with pytest.raises(rz.StateError):
        head.read()


@pytest.mark.parametrize(
    "bad",
    [
        {"kind": "yolov99"},
        {"confidence": 25},
        {"confidence": float("nan")},
        {"iou": "0.5"},
        {"anchors": [1, -1]},
        {"logits": "yes"},
        {"max_detections": 0},
        {"labels": [1, 2, 3]},
        {"labels": ["one"]},
        {"labels": "missing.txt"},
    ],
    ids=str,
)
def test_bad_options(bad):
    with pytest.raises(rz.InputError):
        read(planting.split(SIZE, 3, []), **bad)


def saved(folder, arrays, metadata):
    planting.model_of(SIZE, arrays, int8=False).save(folder / "model.rknn")
    (folder / "metadata.yaml").write_bytes(metadata.replace("\n", "\r\n").encode("utf-8-sig"))
    return after_a_run(None, model=folder / "model.rknn")


@pytest.mark.host
def test_ultralytics_metadata(tmp_path):
    names, boxes = "names:\n  1: no\n  0: '猫: 1'\n  2: 007\n", boxes_for(3)
    with saved(tmp_path, planting.single(SIZE, 3, boxes), names) as session:
        assert vision.Head(session).read().class_name.tolist() == ["007", "猫: 1", "no"]
        assert vision.Head(session, labels=dict(enumerate("abc"))).labels == ["a", "b", "c"]
    with saved(tmp_path, planting.single(SIZE, 3, boxes, points=4), names + "task: pose\nkpt_shape: [4, 3]") as session:
        np.testing.assert_allclose(vision.Head(session).read().keypoints[0], boxes[1].points(4), atol=0.1)
    with saved(tmp_path, planting.single(SIZE, 3, boxes, normalised=True), "args: {quantize: 8}") as session:
        assert_found(vision.Head(session).read(), boxes)
    for arrays, metadata, message in [
        (planting.single(SIZE, 4, boxes), names, "metadata.yaml has 3 labels, and the model has 4"),
        (planting.single(SIZE, 4, boxes), "task: obb", "rotated"),
        (planting.single(SIZE, 4, boxes), "task: pose", "kpt_shape"),
        (planting.single(SIZE, 4, boxes), "names: [a", "not valid YAML"),
        (planting.single(SIZE, 3, boxes, points=4), "a: b", "pose model"),
        (planting.single(SIZE, 3, boxes, normalised=True), names, "not in pixels"),
    ]:
        with saved(tmp_path, arrays, metadata) as session, pytest.raises(rz.Error, match=message):
            vision.Head(session).read()


def test_what_the_custom_string_records():
    anchors = np.multiply(planting.V5_ANCHORS, 1.1)
    arrays = planting.anchored(SIZE, 2, boxes := boxes_for(2), anchors)
    description = rz.describe(planting.model_of(SIZE, arrays))

    def head(text, **options):
        return vision.Head(description._replace(custom_string=text), **options)

    found = head(vision.custom_string("yolov5", labels=["猫", 'a "b"'], anchors=anchors)).read(outputs=arrays)
    assert_found(found, boxes, pixels=0.01)
    assert found.class_name.tolist() == ['a "b"', "猫", 'a "b"']
    first_version = '{"rknnzero":1,"head":"yolov7","labels":["a","b"],"added later":0}'
    assert (head(first_version).kind, head(first_version).labels) == ("yolov7", ["a", "b"])
    assert head(first_version, kind="yolov5", labels=["c", "d"]).labels == ["c", "d"]
    for text, message in [
        ("rev=7", "cannot be told"),
        ('{"head":"yolov5"}', "cannot be told"),
        ('{"rknnzero":2}', "Update rknnzero"),
        ('{"rknnzero":1,"labels":"names.txt"}', "must be a list"),
    ]:
        with pytest.raises(rz.Error, match=message):
            head(text)
    with pytest.raises(rz.InputError, match="holds 1023"):
        vision.custom_string("yolov8", labels=["猫" * 340])


def test_detections_own_their_memory_and_index_like_arrays():
    with after_a_run(planting.pose(SIZE, 3, boxes := boxes_for(3))) as session:
        found = vision.Head(session, labels=["a", "b", "c"]).read()
    assert_found(found, boxes)
    assert found[found.confidence > 0.5] == found[:2] == found[[0, 1]] != found
    assert [one.class_name.tolist() for one in found] == [["c"], ["a"], ["b"]]
    assert found[-1].keypoints.shape == (1, 17, 3)
    assert not np.shares_memory(found[:2].xyxy, found.xyxy)
    assert len(found[[]]) == 0
    assert repr(found[0]) == "<Detections: c 0.90 at (70, 9, 131, 70)>"


def test_picking_by_name_without_labels_is_an_error_and_not_nothing():
    found = read(planting.split(SIZE, 3, boxes_for(3)))
    with pytest.raises(rz.InputError, match="class_name is None"):
        found[found.class_name == "person"]


@pytest.mark.slow
def test_supervision_draws_them():
    sv = pytest.importorskip("supervision")
    boxes = boxes_for(3)[1:2]
    found = read(planting.segmentation(SIZE, 3, boxes), labels=["a", "b", "c"])
    for annotator, (x, y) in {
        sv.BoxAnnotator: (70, 40),
        sv.MaskAnnotator: (100, 40),
        sv.LabelAnnotator: (72, 3),
    }.items():
        picture = annotator().annotate(np.zeros((128, 160, 3), np.uint8), found.to_supervision())
        assert picture[y, x].any()
        assert not picture[90:].any()
    assert found.to_supervision()["class_name"].tolist() == ["c"]
    people = read(planting.pose(SIZE, 3, boxes_for(3)))
    assert np.array_equal(people.to_supervision()[[2]]["keypoints"], people.keypoints[2:])
    assert not people[:0].to_supervision()
