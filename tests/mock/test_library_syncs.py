"""Every cache sync of the library is needed: without it, some scenario goes wrong on the simulated caches."""

import contextlib
import sys

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory
from rknnzero._backend import SYNC_END
from rknnzero._formats.description import describe
from rknnzero.experimental import FencedSession
from rknnzero.memory._mapping import Mapping
from support import models

ZERO_COPY, CONVERTED, CPU_LAYERS = "one_image_i8", "cpu_only_fp16", "cpu_only_2d_fp16"


class UsedMemory(memory.DmaHeap):
    """As from a cache or an arena: its last user left dirty lines."""

    def allocate(self, *args, **kwargs):
        buffer = super().allocate(*args, **kwargs)
        buffer._open()[0].syncs_ranges(self._kernel)  # On first use, finding that out can flush.
        buffer.view()[:] = 7
        return buffer


class Bench:
    def __init__(self, stack, **pose):
        self.mock = rz.mock.MockRuntime("rk3588", check_model_format=False, **pose)
        self.version, self.stack = pose["version"], stack
        self.heap = UsedMemory(backend=self.mock)
        self.rng = np.random.default_rng(0)

    def session(self, name, kind=rz.Session, **options):
        shape = describe(models.path(name)).outputs[0].shape
        on_cpu = ["x", "y"] if name == CPU_LAYERS else []
        self.mock.add_model(models.path(name), function=lambda x: np.resize(x, shape) / 2, on_cpu=on_cpu)
        session = self.stack.enter_context(
            kind(models.path(name), backend=self.mock, allocator=self.heap, **{"copying": False, **options})
        )
        uncached = memory.DmaHeap("system-uncached", backend=self.mock)
        plain = {key: value for key, value in options.items() if key == "input_dtypes"}
        self.truth = self.stack.enter_context(
            rz.Session(models.path(name), backend=self.mock, allocator=uncached, copying=False, **plain)
        )
        return session, session.inputs[0], session.outputs[0]

    def frame(self):
        """A new input, and the right output."""
        tensor = self.truth.inputs[0]
        frame = self.rng.integers(0, 200, tensor.shape).astype(tensor.dtype)
        return frame, self.truth.run(frame)[0]

    def check_runs(self, session):
        for _ in range(2):
            frame, expected = self.frame()
            assert np.array_equal(session.run(frame)[0], expected)


def plain_runs(bench):
    bench.check_runs(bench.session(ZERO_COPY)[0])


def external_weights_and_scratch(bench):
    bench.check_runs(bench.session(ZERO_COPY, external="all")[0])


def scratch_that_the_cpu_used_between_runs(bench):
    if bench.version == "1.5.2":
        bench.heap = memory.Arena(bench.heap, 1 << 20)
        session, _, _ = bench.session(ZERO_COPY, external="scratch")
        session._engine._scratch.buffer.view()[:] = 9
        bench.check_runs(session)


def a_camera_and_then_the_cpu_fill_a_converted_input(bench):
    session, source, result = bench.session(CONVERTED)
    frame, expected = bench.frame()
    bench.mock.device_write(source.buffer, frame)
    session.invoke()
    assert np.array_equal(result.numpy(), expected)
    bench.check_runs(session)


def a_camera_fills_a_zero_copy_input(bench):
    session, source, result = bench.session(ZERO_COPY)
    _, expected = bench.frame()
    bench.mock.device_write(source.buffer, bench.truth.inputs[0].buffer.view()[: source.nbytes])
    session.invoke()
    assert np.array_equal(result.numpy(), expected)


def a_display_reads_a_converted_output(bench):
    session, _, result = bench.session(CONVERTED)
    buffer = result.buffer
    bench.check_runs(session)
    assert bench.mock.device_read(buffer)[: result.nbytes].tobytes() == result.array.tobytes()


def devices_arrive_after_the_first_runs(bench):
    session, source, result = bench.session(CONVERTED, float_outputs=True)
    bench.check_runs(session)
    assert bench.mock.device_read(result.buffer)[: result.nbytes].tobytes() == result.array.tobytes()
    frame, expected = bench.frame()
    bench.mock.device_write(source.buffer, frame)
    session.invoke()
    assert np.array_equal(result.numpy(), expected)


def an_output_goes_to_a_part_of_a_used_buffer(bench):
    session, _, result = bench.session(ZERO_COPY)
    block = bench.heap.allocate(1 << 16)
    result.bind(block.slice(0, result.nbytes))
    block.view()[-64:] = 5
    bench.check_runs(session)
    assert (block.view()[-64:] == 5).all()


def cpu_layers_work_in_the_buffers(bench):
    session, source, result = bench.session(CPU_LAYERS, input_dtypes="native")
    bench.check_runs(session)
    frame, expected = bench.frame()
    bench.mock.device_write(source.buffer, frame)
    session.invoke()
    assert np.array_equal(result.numpy(), expected)


def the_runtimes_syncs_are_off(bench):
    if bench.version == "2.3.2":
        bench.check_runs(bench.session(ZERO_COPY, flush_inputs=False, flush_outputs=False)[0])


def fenced_runs(bench):
    session, _, result = bench.session(ZERO_COPY, FencedSession)
    block = bench.heap.allocate(1 << 16)
    result.bind(block.slice(0, result.nbytes))
    block.view()[-64:] = 5
    bench.check_runs(session)
    assert (block.view()[-64:] == 5).all()


def matrix_products(bench):
    for layout in ("normal", "native") if bench.version != "1.4.0" else ():
        b = bench.rng.integers(-9, 9, (64, 32), np.int8)
        with rz.Matmul(b, rows=4, layout=layout, allocator=bench.heap, backend=bench.mock) as product:
            for a in bench.rng.integers(-9, 9, (2, 4, 64), np.int8):
                assert np.array_equal(product(a), a.astype(int) @ b)


def cpu_access(bench):
    buffer = memory.Udmabuf(backend=bench.mock).allocate(128)
    with buffer.cpu_access(read=False) as data:
        data[:] = 1
    assert (bench.mock.device_read(buffer) == 1).all()
    bench.mock.device_write(buffer, bytes([2]) * 128)
    with buffer.cpu_access() as data:
        assert (data == 2).all()


SCENARIOS = [
    plain_runs,
    external_weights_and_scratch,
    scratch_that_the_cpu_used_between_runs,
    a_camera_and_then_the_cpu_fill_a_converted_input,
    a_camera_fills_a_zero_copy_input,
    a_display_reads_a_converted_output,
    devices_arrive_after_the_first_runs,
    an_output_goes_to_a_part_of_a_used_buffer,
    cpu_layers_work_in_the_buffers,
    the_runtimes_syncs_are_off,
    fenced_runs,
    matrix_products,
    cpu_access,
]


def describe_sync(frame, mapping, flags):
    """Such as "bind: flush output"."""
    engine, role = frame.f_locals.get("self"), ""
    for side in ("input", "output"):
        if any(slot.bound_slice and slot.bound_slice._open()[0] is mapping for slot in getattr(engine, f"{side}s", ())):
            role = side
    scratch = getattr(engine, "_scratch", None)
    role = "scratch" if scratch and scratch.buffer._open()[0] is mapping else role
    role = "matmul" if "Matmul" in type(engine).__name__ else role
    return f"{frame.f_code.co_name}: {'flush' if flags & SYNC_END else 'invalidate'} {role}".strip()


@pytest.fixture
def play(monkeypatch):
    real = Mapping.sync

    def play(scenario, pose, without=None):
        issued = set()

        def sync(mapping, kernel, flags, offset, size):
            name = describe_sync(sys._getframe(1), mapping, flags)
            issued.add(name)
            if name != without:
                real(mapping, kernel, flags, offset, size)

        monkeypatch.setattr(Mapping, "sync", sync)
        with contextlib.ExitStack() as stack:
            scenario(Bench(stack, **pose))
        return issued

    return play


def spare_syncs(version, partial_sync):
    """Those that change no number, and why."""
    spare = {"_map: flush"}  # It only closes the bracket that udmabuf wants opened once.
    if version != "1.5.2" or not partial_sync:
        spare.add("__init__: flush")  # The scratch is the runtime's, and fresh.
    if version == "1.5.2" and partial_sync:
        spare |= {"_job: flush matmul", "set_b: flush matmul"}  # This runtime flushes a matrix when it is bound.
    return spare


@pytest.mark.parametrize("partial_sync", [True, False], ids=["partial", "whole"])
@pytest.mark.parametrize("version", ["1.4.0", "1.5.2", "2.3.2"])
def test_each_sync_is_missed_when_it_is_dropped(play, version, partial_sync):
    pose = {"version": version, "partial_sync": partial_sync}
    issued, missed = set(), set()
    for scenario in SCENARIOS:
        names = play(scenario, pose)
        issued |= names
        for name in sorted(names - missed):
            try:
                play(scenario, pose, without=name)
            except (AssertionError, rz.Error):
                missed.add(name)
    assert issued - missed <= spare_syncs(**pose)
    assert {"_run_with_steps: invalidate input", "_run_with_steps: flush output", "_place_weights: flush"} <= missed
