import pytest

import rknnzero as rz
from rknnzero._formats.attr import Attr
from rknnzero._tensors.plans import plan_input


@pytest.mark.parametrize(
    ("low", "high", "mean", "std", "dtype"),
    [
        (0, 255, 0, 1, "uint8"),
        (0, 80, 0, 1, "float32"),  # depth in metres
        (0, 1, 0, 1, "float32"),
        (0, 0.4, 0, 255, "uint8"),  # dark calibration pictures
        (-2.1, 2.6, 0.485, 0.229, "float32"),
        (-2.1, 2.6, 123.7, 58.4, "uint8"),
        (-2, 2, -40, 20, "float32"),  # a spectrogram in decibels
    ],
)
def test_only_pixels_default_to_uint8(low, high, mean, std, dtype):
    scale = (high - low) / 255
    attr = Attr(0, "x", (1, 8, 16, 1), 1, 2, 2, 0, round(-128 - low / scale), scale, 16, 128)
    described = rz.TensorDescription("x", (1, 1, 8, 16), scale=scale, mean=(mean,), std=(std,))
    assert plan_input(attr, attr, described, None).storage.dtype == dtype
