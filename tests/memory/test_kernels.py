"""Memory on the kernels and SoCs that boards really have."""

import errno

import pytest

import rknnzero as rz
from rknnzero import memory
from rknnzero._backend import FLUSH
from support import models
from support.spy import Spy

ROCKCHIP_HEAPS = ["cma", "system", "system-dma32", "system-uncached"]


def board(soc, heaps):
    spy = Spy(rz.mock.MockRuntime())
    spy.replace.update(soc=lambda real: soc, heaps=lambda real: heaps)
    return spy


def test_the_mock_syncs_only_whole_buffers_by_default():
    mock = rz.mock.MockRuntime()
    with memory.default_source(mock).allocate(4096) as buffer, pytest.raises(OSError, match="ioctl") as caught:
        mock.kernel.sync_range(buffer.fd, FLUSH, 0, 64)
    assert caught.value.errno == errno.ENOTTY


@pytest.mark.parametrize(("pose", "options"), [({"iommu": False}, {}), ({}, {"cached": True, "ignore_iommu": True})])
def test_a_cached_physical_heap_still_works_on_the_default_mock(pose, options):
    pytest.importorskip("onnxruntime")
    mock = rz.mock.MockRuntime(**pose)
    heap = memory.PhysicalHeap(**options, backend=mock)
    with rz.Session(models.path("cpu_only_image_i8"), backend=mock, allocator=heap) as session:
        models.check(session, "cpu_only_image_i8")
        assert session.inputs[0].buffer.fd is None
    with pytest.raises(rz.AllocationError, match="no partial syncs"):
        memory.PhysicalHeap(**options, backend=rz.mock.MockRuntime(**pose, partial_sync=False))


@pytest.mark.parametrize(
    ("soc", "heaps", "name"),
    [
        ("rk3566", ROCKCHIP_HEAPS, "system-dma32"),
        ("rk3568", ROCKCHIP_HEAPS, "system-dma32"),
        ("rk3568", ["cma", "system"], "cma"),
        (None, ROCKCHIP_HEAPS, "system-dma32"),
        (None, ["cma", "system"], "system"),
        ("rk3588", ROCKCHIP_HEAPS, "system"),
        ("rk3576", ROCKCHIP_HEAPS, "system"),
    ],
)
def test_the_default_heap_is_one_that_the_npu_reaches(soc, heaps, name):
    assert memory.default_source(board(soc, heaps)).name == name


def test_with_no_low_heap_an_rk3566_takes_the_runtimes_memory(caplog):
    spy = board("rk3566", ["system"])
    with rz.Session(models.path("classifier_i8_rk3566"), backend=spy):
        assert "allocate" not in spy.names()
    assert "rk3566 may not reach above 4 GiB" in caplog.text
