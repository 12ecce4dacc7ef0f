"""Runs that do not block never show half-written outputs."""

import os
import threading

import numpy as np
import pytest

import rknnzero as rz
from rknnzero.experimental import FencedSession, buffer_from_mb_blk
from rknnzero_sys import ffi
from support import driver, models

NAME = "one_image_i8"


def test_reading_waits_for_the_job_once(spy):
    (image,), expected = models.reference(NAME)
    if spy.name == "mock":
        spy.backend.job_time = 0.02
    with FencedSession(models.path(NAME), backend=spy) as session:
        session.inputs[0].write(image)
        spy.calls.clear()
        session.start()
        assert "rknn_wait" not in spy.names()
        outputs = [session.outputs[0].numpy()]
        session.wait()
        assert spy.names().count("rknn_wait") == 1
        assert "sync_range" in spy.names()[spy.names().index("rknn_wait") :]
        np.testing.assert_array_equal(session.run(image), outputs)
        if not (driver.EMULATED and spy.name == "rknn"):
            models.assert_close(outputs, expected, 0.03)
        session.start()
        spy.calls.clear()
    assert spy.names().index("rknn_wait") < spy.names().index("rknn_destroy_mem")


def test_a_run_starts_after_another_devices_fence(spy):
    fence, producer = os.pipe()
    with FencedSession(models.path(NAME), backend=spy) as session:
        spy.calls.clear()
        signal = threading.Timer(0.05, lambda: (spy.calls.append(("signal", ())), os.write(producer, b"1")))
        signal.start()
        session.start(after=fence)
        assert spy.names()[0] == "signal"
        signal.join()
        os.close(fence), os.close(producer)
        with pytest.raises(rz.InputError, match="fence"):
            session.start(after=10**6)


@pytest.mark.parametrize("name", ["classifier_i8", "odd_plane_i8", "batch_map_i8"])
def test_models_with_work_on_the_cpu_are_refused(backend, name):
    with pytest.raises(rz.UnsupportedError, match="before the NPU is done"):
        FencedSession(models.path(name), backend=backend)


def test_mb_blk_reports_that_the_runtime_lacks_it(backend):
    with rz.Session(models.path(NAME), backend=backend) as session, pytest.raises(rz.UnsupportedError, match="export"):
        buffer_from_mb_blk(session, ffi.new("int *"))
