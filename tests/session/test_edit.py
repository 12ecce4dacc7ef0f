"""Tensor.edit under the mock's simulated caches: each side sees what the other wrote, with no sync to spare."""

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory
from support.spy import Spy

SHAPE = (1, 8, 16, 3)
PIXELS = {"shape": (1, 3, 8, 16), "dtype": "int8", "scale": 1 / 255, "zero_point": -128, "std": 255}
MODEL = rz.mock.declare({"image": PIXELS}, {"rows": (1, 8)}, lambda image: 255 * image.mean((1, 3)), soc="rk3588")


class Rig:
    def __init__(self, version="2.3.2", partial_sync=False, **options):
        self.mock = rz.mock.MockRuntime("rk3588", version=version, partial_sync=partial_sync, check_model_format=False)
        self.spy = Spy(self.mock)
        self.session = rz.Session(MODEL, backend=self.spy, **options)
        self.image = self.session.inputs[0]

    def by_device(self, value, row=0):
        """From that row to the last."""
        data = np.full((8 - row, *SHAPE[2:]), value, self.image.dtype)
        self.image.edit(lambda edit: self.mock.device_write(edit.for_device(), data, row * self.image.row_pitch))

    def seen_by_npu(self):
        self.session.invoke()
        return self.session.outputs[0].numpy()[0].round().tolist()

    def input_syncs(self, work):
        fd = self.image.edit(lambda edit: edit.for_device().fd)
        self.session.invoke()
        self.spy.calls.clear()
        work()
        return [args[1] for name, args in self.spy.calls if name in ("sync", "sync_range") and args[0] == fd]


@pytest.fixture(
    params=[
        {},
        {"partial_sync": True},
        {"version": "1.5.2"},
        {"version": "1.5.2", "partial_sync": True},
        {"copying": True},
        {"input_dtypes": "float32"},
        {"flush_inputs": False},
    ],
    ids=str,
)
def rig(request):
    rig = Rig(**request.param)
    with rig.session:
        yield rig


def test_any_order_of_writers(rig):
    """Rows are 48 bytes, so the writers share cache lines."""
    random, rows, kept = np.random.default_rng(0), np.zeros(8), []
    for turn in range(150):
        value, row, action = int(random.integers(256)), int(random.integers(8)), random.integers(8)
        if action <= 2:
            rig.by_device(value, row)
        elif action == 3:
            rig.image.edit(lambda edit, row=row, value=value: edit.for_cpu()[0, row:].fill(value))
        elif action == 4:
            rig.image.array[0, row:] = value
        elif action == 5:
            rig.session.run(np.full(SHAPE, value, rig.image.dtype))
            row = 0
        elif kept:
            (kept.pop() if action == 6 else kept[0])[0, row:] = value
        else:
            kept.append(rig.image.array)
            continue
        rows[row:] = value
        if turn == 120:
            assert rig.image.buffer.size
        if random.integers(2):
            assert rig.seen_by_npu() == rows.tolist()
        if random.integers(4) == 0:
            assert (kept[0] if kept else rig.image.numpy()).mean((0, 2, 3)).tolist() == rows.tolist()


def test_a_bind_and_its_end(rig):
    rig.by_device(5)
    with memory.default_source(rig.spy).allocate(rig.image.nbytes) as buffer:
        rig.image.bind(buffer)
        rig.image.array[...] = 6
        rig.by_device(7, 3)
        assert rig.seen_by_npu() == [6] * 3 + [7] * 5
        rig.image.unbind()
    assert rig.seen_by_npu() == [5] * 8
    assert (rig.image.array == 5).all()


@pytest.mark.parametrize(
    ("options", "syncs"),
    [
        ({"version": "1.5.2"}, 0),
        ({}, 0),
        ({"copying": True}, 1),
        ({"input_dtypes": "float32"}, 1),
        ({"version": "2.1.0"}, 1),
    ],
)
def test_a_frame_from_a_device_is_never_flushed_and_refreshed_only_if_the_cpu_may_read_it(options, syncs):
    rig = Rig(**options)
    with rig.session:
        rig.image.array[...] = 1
        assert rig.input_syncs(lambda: (rig.by_device(9), rig.seen_by_npu())) == [rz._backend.INVALIDATE] * syncs


def test_notes_last_while_only_their_owner_writes():
    rig, owner = Rig(), object()

    def count(edit, owner=owner):
        notes = edit.notes(owner)
        notes["edits"] = notes.get("edits", 0) + 1
        return notes["edits"]

    with rig.session:
        assert [(rig.image.edit(count), rig.seen_by_npu(), rig.image.numpy())[0] for _ in range(3)] == [1, 2, 3]
        assert rig.image.edit(lambda edit: count(edit, "another")) == rig.image.edit(count) == 1
        with pytest.raises(ZeroDivisionError):
            rig.image.edit(lambda edit: count(edit) / 0)
        assert rig.image.edit(count) == 1
        kept = rig.image.edit(lambda edit: (count(edit), edit.for_cpu())[1])
        assert rig.image.edit(count) == rig.image.edit(count) == 1
        del kept
        assert [rig.image.edit(count) for _ in range(2)] == [1, 2]


def test_misuse():
    rig = Rig()
    with rig.session:
        edit, buffer = rig.image.edit(lambda edit: (edit, edit.for_device()))
        for late in (
            edit.for_cpu,
            edit.for_device,
            buffer.view,
            lambda: rig.image.edit(lambda _: rig.session.invoke()),
        ):
            with pytest.raises(rz.StateError):
                late()
        for wrong in (lambda: rig.image.edit(None), lambda: rig.session.outputs[0].edit(print)):
            with pytest.raises(rz.InputError):
                wrong()
