import numpy as np
import pytest

import rknnzero as rz
from rknnzero._tensors import reading
from support import models


@pytest.mark.parametrize("way", [reading.by_arithmetic, reading.by_lookup])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("shape", [(256,), (3, 5), (2, 3, 30_000), (2, 140_001)])
def test_both_ways_of_dequantising_give_the_same_bits(monkeypatch, way, dtype, shape):
    monkeypatch.setattr(reading, "_faster_way", lambda: way)
    stored = np.random.default_rng(0).integers(0, 256, shape[::-1]).astype(dtype).T
    values = np.empty(shape, np.float32)
    reading.dequantize_into(values, stored, rz.Quantization(0.0123, 7))
    np.testing.assert_array_equal(values, (stored.astype(np.float32) - 7) * np.float32(0.0123))


HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


@pytest.mark.parametrize("way", [reading.by_casting, reading.by_half_table])
@pytest.mark.parametrize("shape", [(1 << 16,), (3, 5), (2, 3, 30_000), (2, 140_001)])
def test_both_ways_of_widening_give_the_same_bits(monkeypatch, way, shape):
    monkeypatch.setattr(reading, "_faster_widening", lambda: way)
    stored, values = np.resize(HALVES, shape[::-1]).T, np.empty(shape, np.float32)
    with np.errstate(invalid="ignore"):
        reading.dequantize_into(values, stored, None)
        np.testing.assert_array_equal(values.view(np.uint32), stored.astype(np.float32).view(np.uint32))


@pytest.mark.parametrize("name", ["detector_fp16", "planes_fp16", "features_fp16"])
def test_above_finds_in_float16_what_numpy_does(name):
    rng, mock = np.random.default_rng(0), rz.mock.MockRuntime()
    zeros = [np.zeros(tensor.shape, np.float32) for tensor in rz.describe(models.path(name)).outputs]
    mock.add_model(models.path(name), function=lambda *_: zeros)
    with rz.Session(models.path(name), backend=mock) as session, np.errstate(all="ignore"):
        session.invoke()
        tensor = session.outputs[0]
        stored = tensor.buffer.view(np.float16, tensor.array.shape)
        for share in (0.004, 1):  # rare hits are found in another way than crowded ones
            stored[...] = np.where(
                rng.random(stored.shape) < share, np.resize(rng.permutation(HALVES), stored.shape), 0
            )
            values = tensor.numpy()
            for threshold in (0, 1e-9, 0.25, np.float64(0.24999999999), 0.3, 65504, 1e9, -1e-9, -0.3, -np.inf):
                indices, found = tensor.above(threshold)
                assert np.array_equal(indices, np.nonzero(values > threshold)), threshold
                assert found.dtype == np.float32
                assert np.array_equal(found, values[values > threshold]), threshold
