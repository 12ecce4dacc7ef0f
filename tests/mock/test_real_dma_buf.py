"""A dma-buf from the laptop's own kernel, such as a webcam's. A memfd poses as one, since few machines can make any."""

import fcntl
import os
import stat
import struct

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory
from rknnzero._backend import FLUSH, INVALIDATE
from support import models

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="only Linux has dma-bufs")
DMA_BUF_SYNC = 0x40086200


@pytest.fixture
def webcam(monkeypatch):
    """An fd with no file type, and the flags of each sync that reaches the real kernel."""
    fd, syncs, real_fstat, real_ioctl = os.memfd_create("webcam"), [], os.fstat, fcntl.ioctl
    os.ftruncate(fd, 8192)
    inode = os.fstat(fd).st_ino

    def fstat(fd):
        status = real_fstat(fd)
        return os.stat_result((stat.S_IMODE(status.st_mode), *status[1:])) if status.st_ino == inode else status

    def ioctl(fd, request, argument):
        if request != DMA_BUF_SYNC:
            return real_ioctl(fd, request, argument)
        syncs.extend(struct.unpack("=Q", argument))
        return argument

    monkeypatch.setattr(os, "fstat", fstat)
    monkeypatch.setattr(fcntl, "ioctl", ioctl)
    yield fd, syncs
    os.close(fd)


@pytest.mark.parametrize("partial_sync", [True, False])
def test_a_session_reads_what_the_device_wrote_and_syncs_are_real(webcam, partial_sync):
    pytest.importorskip("onnxruntime")
    (fd, syncs), mock = webcam, rz.mock.MockRuntime(partial_sync=partial_sync)
    (image,), _ = models.reference("cpu_only_image_i8")
    with memory.Buffer.from_fd(fd, backend=mock) as frame:
        with rz.Session(models.path("cpu_only_image_i8"), backend=mock) as session:
            tensor = session.inputs[0]
            for picture in (image, 255 - image):
                tensor.unbind()
                (expected,) = session.run(picture)
                os.pwrite(fd, tensor.buffer.view()[: tensor.nbytes].tobytes(), 0)
                session.run(picture // 2)
                tensor.bind(frame)
                session.invoke()
                np.testing.assert_array_equal(session.outputs[0].numpy(), expected)
        syncs.clear()
        with frame.cpu_access(write=False):
            assert syncs == [INVALIDATE]
        with frame.cpu_access(read=False):
            pass
        assert syncs[-1] == FLUSH


def test_an_eventfd_is_still_no_buffer():
    if not hasattr(os, "eventfd"):
        pytest.skip("needs Python 3.10")
    fd = os.eventfd(0)
    with pytest.raises(rz.InputError, match="not an open buffer"):
        rz.mock.MockRuntime().device_read(fd)
    os.close(fd)
