"""The rules of `verify`: parts of different scale, one step of rounding, and a detector's boxes."""

import numpy as np
import pytest

import rknnzero as rz
from rknnzero.cli._verdict import Trial, judge

INPUT = rz.TensorDescription("x", (1, 3, 64, 64))
CELLS = 200


def verdict(ours, theirs, steps, **options):
    """Lists of arrays, and for each a step or None."""
    outputs = tuple(
        rz.TensorDescription(f"y{k}", array.shape, "int8" if step else "float16", step, step and -128)
        for k, (array, step) in enumerate(zip(theirs, steps))
    )
    model = rz.ModelDescription(6, "", (), (INPUT,), outputs, 1, False, "", (), 0)
    names = [tensor.name for tensor in outputs]
    return judge(model, [Trial((1, 64, 64, 3), dict(zip(names, ours)), dict(zip(names, theirs)))], **options)


def rows(*peaks):
    return np.float32(np.random.default_rng(0).random((1, len(peaks), CELLS)) * np.reshape(peaks, (-1, 1)))


def in_int8(reference, step):
    return verdict([np.rint(reference / step) * step], [reference], [step])


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (rows(*[640] * 4, *[1] * 6), "scores in rows 4 to 9 of axis 1 are lost"),
        (rows(*[640] * 4, *[0.001] * 80), "scores in rows 4 to 83 of axis 1 are lost"),
        (rows(*[640] * 4, 1).transpose(0, 2, 1), "scores in row 4 of axis 2 are lost"),
        (rows(*[320, 320, 1] * 17), "scores in rows 2, 5, 8, 11, ... of axis 1"),
        (rows(*[320, 320, 1] * 17).reshape(1, 17, 3, CELLS), "scores in row 2 of axis 2"),
        (rows(*[640] * 20, 1), "scores in row 20"),
        (rows(-100, 100, -0.01, 0.01).reshape(1, 4, 10, 20), "values in rows 2 to 3"),
        (np.float32([[310, 200, 90, 120, 0.6]]), "scores in row 4"),
    ],
)
def test_rows_that_a_step_swallows_fail(reference, words):
    result = in_int8(reference, float(np.ptp(reference)) / 255)
    assert result["outputs"][0]["cosine"] > 0.999
    assert not result["passed"]
    assert words in result["problems"][0]


def test_small_rows_that_are_wrong_fail_in_float16_too():
    reference = rows(*[640] * 4, *[1] * 6)
    assert verdict([reference.astype(np.float16)], [reference], [None])["passed"]
    wrong = reference.copy()
    wrong[0, 4:] = wrong[0, 4:, ::-1]
    assert "in rows 4 to 9 of axis 1, its cosine" in verdict([wrong], [reference], [None])["problems"][0]


@pytest.mark.parametrize(
    ("reference", "step"),
    [
        (rows(*[0.0001] * 8), 1 / 255),
        (rows(0.9, *[0.001] * 7), 1 / 255),
        (rows(*[1.1] * 4, *[0.001] * 80), 1.1 / 255),
        (rows(*[12] * 30, 0.01, 0, 0), 12 / 255),
        (np.float32([[19, -17, 0.07, 12]]), 0.15),
        (rows(0.07, 0.07), 0.2),
    ],
    ids=["empty", "one class", "normalised boxes", "a quiet channel", "a small logit", "under a coarse step"],
)
def test_rounding_alone_passes(reference, step):
    assert in_int8(reference, step)["problems"] == []


def test_one_step_is_forgiven_and_no_more():
    empty, step = rows(0.0001, 0.0001), 1 / 255
    result = verdict([empty + 0.9 * step], [empty], [step])
    assert (result["passed"], result["outputs"][0]["forgiven"]) == (True, True)
    assert "within 16 steps of 0" in result["notes"][0]
    assert not verdict([empty + 2 * step], [empty], [step])["passed"]
    assert not verdict([empty * 0], [empty], [step], max_error=1e-5)["passed"]
    assert not verdict([empty * 0], [empty], [step], min_cosine=1)["passed"]


def test_a_cosine_that_is_asked_for_is_a_floor():
    reference = rows(1, 1)
    rounded = np.rint(reference * 4) / 4
    cosine = verdict([rounded], [reference], [1 / 4])["outputs"][0]["cosine"]
    assert verdict([rounded], [reference], [1 / 4], min_cosine=cosine - 1e-4)["passed"]
    (problem,) = verdict([rounded], [reference], [1 / 4], min_cosine=cosine + 1e-4)["problems"]
    assert "its cosine is" in problem


@pytest.mark.parametrize("shape", [(1, 40, 97), (1, 197, 384), (1, 21, 8, 8)], ids=["text", "tokens", "classes"])
def test_coarse_logits_are_no_detectors_lost_scores(shape):
    pytest.importorskip("cv2")
    result = in_int8(np.float32(np.random.default_rng(0).normal(0, 30, shape)), 0.9)
    assert (result["problems"], result["boxes"]) == ([], None)


def test_faults_that_leave_the_cosine_high():
    logits = np.float32(np.random.default_rng(0).normal(0, 3, (1, 1000)))
    offset = logits / 3 - 10
    assert verdict([offset + logits[:, ::-1] / 20], [offset], [None])["passed"]
    assert "does not vary" in verdict([offset * 0 - 10], [offset], [None])["problems"][0]
    logits[0, [3, 500]] = 12, 24
    result = verdict([logits.clip(-12, 12)], [logits], [0.1])
    assert result["outputs"][0]["cosine"] > 0.99
    assert "number 3, and the reference's is clearly 500" in result["problems"][0]
    assert verdict([logits.clip(-12, 12)], [logits], [0.1], min_cosine=0.9)["passed"]
    logits[0, 500] = 12.5  # a near tie may go either way
    assert verdict([logits.clip(-12, 12)], [logits], [0.1])["passed"]


def test_it_says_what_is_wrong():
    reference = rows(1, 1)
    assert "clipped: it holds 0 to 0.255" in verdict([reference.clip(0, 0.255)], [reference], [0.001])["problems"][0]
    assert "2 times as large" in verdict([reference * 2], [reference], [None])["problems"][0]
    assert "65504" in verdict([reference + np.inf], [reference], [None])["problems"][0]


def split_head(*objects):
    """Maps at stride 8 for (class, column, score, half the box's side in cells), among cells of a middling score."""
    boxes, scores = np.ones((1, 4, 8, 8), np.float32), np.full((1, 3, 8, 8), 0.2, np.float32)
    for kind, column, score, half in objects:
        boxes[0, :, 3, column], scores[0, kind, 3, column] = half, score
    return [boxes, scores]


@pytest.mark.parametrize(
    ("ours", "lost", "invented"),
    [
        ([(0, 2, 0.5, 1.05), (1, 5, 0.26, 1)], 0, 0),
        ([(0, 2, 0.6, 1), (1, 5, 0.24, 1)], 0, 0),
        ([(1, 5, 0.26, 1)], 1, 0),
        ([(2, 2, 0.6, 1), (1, 5, 0.26, 1)], 1, 1),
        ([(0, 2, 0.6, 1.5), (1, 5, 0.26, 1)], 1, 1),
        ([(0, 2, 0.6, 1), (1, 5, 0.26, 1), (2, 7, 0.6, 1)], 0, 1),
    ],
    ids=["rounded", "under the threshold", "lost", "another class", "another size", "invented"],
)
def test_a_detector_is_judged_by_its_boxes(ours, lost, invented):
    pytest.importorskip("cv2")
    result = verdict(split_head(*ours), split_head((0, 2, 0.6, 1), (1, 5, 0.26, 1)), [0.02, 1 / 255])
    assert all(output["passed"] for output in result["outputs"])
    assert [result["boxes"][key] for key in ("expected", "lost", "invented")] == [2, lost, invented]
    assert result["passed"] == (lost + invented == 0)


def test_a_lost_mask_fails_though_the_cosines_pass():
    pytest.importorskip("cv2")
    table = np.zeros((1, 4 + 1 + 2, 84), np.float32)
    table[0, :, 5] = 32, 32, 16, 16, 0.9, 1, 1
    prototypes = np.ones((1, 2, 16, 16), np.float32)
    hollow = prototypes.copy()
    hollow[..., 6:10, 6:10] = -0.2
    assert verdict([table, prototypes], [table, prototypes], [None, None])["boxes"]["expected"] == 1
    result = verdict([table, hollow], [table, prototypes], [None, None])
    assert all(output["passed"] for output in result["outputs"])
    assert (result["passed"], result["boxes"]["lost"]) == (False, 1)


def test_maps_that_hold_no_scores_are_no_detector():
    pytest.importorskip("cv2")
    boxes, scores = split_head()
    result = verdict([boxes, scores * 50], [boxes, scores * 50], [None, None])
    assert (result["boxes"], result["passed"], result["min_cosine"]) == (None, True, 0.99)
    with pytest.raises(rz.InputError, match="a yolox head has"):
        verdict([boxes, scores], [boxes, scores], [None, None], head="yolox")
