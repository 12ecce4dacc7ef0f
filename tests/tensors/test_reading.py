import platform

import numpy as np
import pytest

import rknnzero as rz
from rknnzero._tensors import reading
from support import process


@pytest.mark.parametrize("way", [reading.by_arithmetic, reading.by_lookup])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("shape", [(256,), (3, 5), (2, 3, 30_000), (2, 140_001)])
def test_both_ways_of_dequantising_give_the_same_bits(monkeypatch, way, dtype, shape):
    monkeypatch.setattr(reading, "_faster_way", lambda: way)
    stored = np.random.default_rng(0).integers(0, 256, shape[::-1]).astype(dtype).T
    values = np.empty(shape, np.float32)
    reading.dequantize_into(values, stored, rz.Quantization(0.0123, 7))
    np.testing.assert_array_equal(values, (stored.astype(np.float32) - 7) * np.float32(0.0123))


@pytest.mark.host
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have other rules")
def test_the_memory_of_dropped_results_serves_the_next_ones():
    """A segmentation model's outputs come to over twice the largest, which is when glibc would give them back."""
    done = process.python("""
        import resource, rknnzero as rz
        shapes = [(1, c, side, side) for side in (80, 40, 20) for c in (64, 80, 1, 32)] + [(1, 32, 160, 160)]
        outputs = {f"y{k}": {"shape": shape, "dtype": "int8", "scale": 0.01} for k, shape in enumerate(shapes)}
        model, heap = rz.mock.declare({"x": (1, 8)}, outputs), rz.memory.DmaHeap("system-uncached", backend="mock")
        with rz.Session(model, backend="mock", allocator=heap) as session:
            session._engine.has_results = True  # a run of the mock would free large blocks of its own
            for _ in range(5):
                before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
                [tensor.numpy() for tensor in session.outputs]
            print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """)
    assert int(done.stdout) < 100, "new memory for these takes about 1,700 page faults"
