import numpy as np
import pytest

import rknnzero as rz
from rknnzero._tensors import reading


@pytest.mark.parametrize("way", [reading.by_arithmetic, reading.by_lookup])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("shape", [(256,), (3, 5), (2, 3, 30_000), (2, 140_001)])
def test_both_ways_of_dequantising_give_the_same_bits(monkeypatch, way, dtype, shape):
    monkeypatch.setattr(reading, "_faster_way", lambda: way)
    stored = np.random.default_rng(0).integers(0, 256, shape[::-1]).astype(dtype).T
    values = np.empty(shape, np.float32)
    reading.dequantize_into(values, stored, rz.Quantization(0.0123, 7))
    np.testing.assert_array_equal(values, (stored.astype(np.float32) - 7) * np.float32(0.0123))
