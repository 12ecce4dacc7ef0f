import numpy as np
import pytest

import rknnzero as rz
from support import models

LENGTHS = models.case("three_lengths")


def sentence(length):
    return np.linspace(-1, 1, length), np.arange(1, length + 1)


def by_hand(session, length, padded, values):
    return session.run(*(np.r_[array, [value] * (padded - length)] for array, value in zip(sentence(length), values)))


def test_the_smallest_shape_that_holds_the_arrays(backend):
    with rz.Session(LENGTHS, backend=backend) as session:
        for length, padded in ((20, 32), (3, 8), (8, 8), (9, 16), (0, 8), (32, 32)):
            results = session.run(*sentence(length), pad=0)
            mask = np.r_[sentence(length)[0], np.zeros(padded - length)]
            np.testing.assert_allclose(results["gate"], [1 / (1 + np.exp(-mask))], atol=1e-3)
            assert np.ptp(results["rows"]) > 1
            np.testing.assert_equal(tuple(results), tuple(by_hand(session, length, padded, (0, 0))))


@pytest.mark.parametrize("pad", [{"mask": -2.5, "ids": 7}, [-2.5, 7]], ids=str)
def test_a_value_for_each_input(backend, pad):
    with rz.Session(LENGTHS, backend=backend) as session, rz.Pool(LENGTHS, backend=backend, workers=1) as pool:
        expected = tuple(by_hand(session, 5, 8, (-2.5, 7)))
        np.testing.assert_equal(tuple(session.run(*sentence(5), pad=pad)), expected)
        np.testing.assert_equal(tuple(pool.submit(*sentence(5), pad=pad).result()), expected)
        np.testing.assert_equal(tuple(next(pool.map(*zip(sentence(5)), pad=pad))), expected)


def test_every_input_must_fit_the_shape_that_is_chosen(backend):
    with rz.Session(models.case("dynamic_state"), backend=backend) as session:
        for given, chosen in (((1, 3), (6, 4)), ((3, 1), (4, 2)), ((1, 2), (2, 2))):
            results = session.run(*(np.zeros((rows, 8, 5)) for rows in given), pad=[9, -9])
            for result, rows, all_rows, rest in zip(results, given, chosen, (1, 0)):
                expected = np.full((1, 5, all_rows, 8), float(rest))
                expected[:, :, :rows] = 0.5
                np.testing.assert_allclose(result, expected, atol=1e-3)


def test_ids(backend):
    with rz.Session(models.path("cpu_only_ids_fp16"), backend=backend) as session:
        (rows,) = session.run([5, 6, 7], pad=6)
        assert np.ptp(rows) > 1
        np.testing.assert_array_equal(rows, session.run([5, 6, 7, *[6] * 13])[0])


def test_a_picture_is_padded_below_and_to_the_right(backend):
    (whole,), _ = models.reference("cpu_only_image_i8")
    part, whole = whole[:, :-1, :-3].copy(), whole.copy()
    whole[:, -1:] = whole[:, :, -3:] = 114
    with rz.Session(models.path("cpu_only_image_i8"), backend=backend) as session:
        expected = tuple(session.run(whole))
        for given, layout in ((part, None), (part[0], None), (part.transpose(0, 3, 1, 2), "NCHW")):
            session.run(whole * 0)
            np.testing.assert_equal(tuple(session.run(given, layout=layout, pad=114)), expected)
        with pytest.raises(rz.InputError, match="no shape of the model holds"):
            session.run(part[..., :0], pad=0)  # channels are never made up


@pytest.mark.parametrize("shape", [(1, 3, 5, 3), (3, 8, 3)], ids=str)
def test_an_array_that_fits_in_both_layouts_needs_to_be_told_which(shape):
    model = rz.mock.declare({"x": (1, 3, 8, 8)}, {"y": (1, 3, 8, 8)}, lambda x: x)
    array = np.arange(np.prod(shape)).reshape(shape)
    with rz.Session(model, backend="mock") as session:
        with pytest.raises(rz.InputError, match="fits both as NHWC and as NCHW"):
            session.run(array, pad=0)
        (padded,) = session.run(array, pad=0, layout="NCHW")
        assert (padded[..., : shape[-2], : shape[-1]] == array).all()


def test_layouts_that_give_the_same_need_no_telling():
    with rz.Session(rz.mock.declare({"x": (1, 1, 8, 8)}, {"y": (1, 1, 8, 8)}, lambda x: x), backend="mock") as session:
        for shape in ((5, 6), (1, 5, 6), (1, 1, 1, 1)):
            assert session.run(np.ones(shape), pad=0)[0].sum() == np.prod(shape)


@pytest.mark.parametrize(
    ("length", "pad", "message"),
    [
        (33, 0, r"nothing is ever cut. Its shapes are \(1, 8\)"),
        (5, {"ids": 0}, "no pad value for 'mask'"),
        (8, 0.5, "the pad value does not suit: input 'ids' is int64"),
        (5, {"id": 0}, "pad names 'id'"),
        (5, [0], "pad has 1 entries"),
        (5, "zeros", "one number"),
        (5, True, "such as 0"),
    ],
)
def test_what_is_refused(backend, length, pad, message):
    with rz.Session(LENGTHS, backend=backend) as session, pytest.raises(rz.InputError, match=message):
        session.run(*sentence(length), pad=pad)
