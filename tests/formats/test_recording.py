"""Making and reading recordings. tests/mock/test_replay.py replays them."""

import hashlib
import json
import os
import random
import struct
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
from support import models

NAME = "cpu_only_image_i8"
MODEL = models.path(NAME)
GOOD = (Path(__file__).parents[1] / "recordings" / f"v1_{NAME}.rknnrec").read_bytes()
SPLIT = 88 + int.from_bytes(GOOD[12:16], "little")
TEXT, DATA = GOOD[88:SPLIT], GOOD[SPLIT:]


def packed(text=TEXT, data=DATA, version=1):
    """As the manual describes the file."""
    head = b"\x89RZR\r\n\x1a\n" + struct.pack("<IIQ", version, len(text), len(data))
    return head + hashlib.sha256(head + text).digest() + hashlib.sha256(data).digest() + text + data


def edited(*keys, value):
    place = manifest = json.loads(TEXT)
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = value
    return packed(json.dumps(manifest).encode())


def paths(value, prefix=()):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*prefix, key)
        yield from paths(value[key], (*prefix, key))


def test_it_holds_what_run_took_and_returned(backend, tmp_path):
    name = "cpu_only_pair_fp16"
    model, (inputs, _) = models.path(name), models.reference(name)
    with rz.Session(model, backend=backend) as session:
        by_name = dict(zip(session.inputs.names, (array / 2 for array in inputs)))
        recording = rz.record(model, iter([tuple(inputs), by_name]), tmp_path / "a.rknnrec", backend=backend)
        assert (recording.backend, recording.soc) == (backend.name, "rk3588")
        assert (recording.runtime, recording.driver) == session.versions
        for run, given in zip(recording.runs, (inputs, by_name.values())):
            np.testing.assert_equal(run.inputs, dict(zip(session.inputs.names, given)))
            np.testing.assert_equal(run.outputs, dict(session.run(run.inputs)))
    assert len(recording.runs) == 2
    recording.check_model(Path(model).read_bytes())


def test_a_reused_array_is_copied_and_a_failure_keeps_the_old_file(backend, tmp_path):
    path, frame = tmp_path / "a.rknnrec", np.zeros((6, 10, 3), np.uint8)
    frames = (np.add(frame, 1, out=frame) for _ in range(2))
    assert [run.inputs["image"].max() for run in rz.record(MODEL, frames, path, backend=backend).runs] == [1, 2]
    before = path.read_bytes()
    for runs, target, message in [
        ([frame, frame[0]], path, "run 1: input 'image' takes"),
        ([], path, "empty"),
        ({"image": frame}, path, "one item for each run"),
        ([frame], tmp_path, "folder"),
        ([frame], tmp_path / "no" / "a", "cannot write"),
        ([frame], None, "by its path"),
    ]:
        with pytest.raises(rz.InputError, match=message):
            rz.record(MODEL, runs, target, backend=backend)
    assert (os.listdir(tmp_path), path.read_bytes()) == ([path.name], before)


def test_it_never_replaces_its_model(tmp_path):
    model = tmp_path / "a.rknn"
    model.write_bytes(Path(MODEL).read_bytes())
    with pytest.raises(rz.InputError, match="replace its model"):
        rz.record(model, models.reference(NAME)[0], model, backend="mock")


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        ("stride_i8", "the shape of 'image' was"),
        ("cpu_only_fp16", r"its inputs were \['image'\]"),
        ("cpu_only_batch_i8", "same tensors, but other weights"),
    ],
)
def test_another_model_is_refused_with_the_difference(tmp_path, other, difference):
    (tmp_path / "a").write_bytes(GOOD)
    with pytest.raises(rz.ModelError, match=difference):
        rz.mock.MockRuntime().add_model(models.path(other), recording=tmp_path / "a")


DAMAGE = {
    "not a recording": b"",
    "LFS": b"version https://git-lfs",
    "header is cut short": GOOD[:50],
    "cut short or changed": GOOD.replace(b"\r\n", b"\n"),
    "its header says": GOOD[:-1],
    "version 2.*Update": packed(version=2),
    "bytes of data, over the limit": GOOD[:16] + b"\xff" * 8 + GOOD[24:],
    "manifest fails its checksum": GOOD.replace(b"rk3588", b"rk3576"),
    "data fails its checksum": GOOD[:-1] + b"\1",
    "nests deeper": packed(b"[" * 10_000),
    "commas": packed(b"[" + b"0," * 2_000_000 + b"0]"),
    "over the limit of 100000": edited("runs", value=[0] * 100_001),
    "not listed": edited("runs", 0, value=1),
    "do not make": edited("attributes", "INPUT", 0, "dims", value=[2**32 - 1] * 16),
    "cannot be object": edited("inputs", 0, "dtype", value="object"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(tmp_path, message):
    (tmp_path / "a").write_bytes(DAMAGE[message])
    with pytest.raises(rz.ModelError, match=message):
        rz.Recording.load(tmp_path / "a")


def test_what_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for path in (tmp_path, tmp_path / "missing", tmp_path / "fifo", "a\0"):
        with pytest.raises(rz.ModelError):
            rz.Recording.load(path)


def test_a_lying_manifest_replays_or_raises_only_our_errors(tmp_path):
    values = [None, True, -1, 0, 1, 2, 3, 8, 9, 2**32 - 1, 0.0, float("nan"), "", "bool", "\ud800", [], [1], {}]
    edits = [(keys, value) for keys in paths(json.loads(TEXT)) for value in values]
    replayed = 0
    for keys, value in random.Random(0).sample(edits, 500):
        (tmp_path / "a").write_bytes(edited(*keys, value=value))
        mock = rz.mock.MockRuntime()
        try:
            recording = rz.Recording.load(tmp_path / "a")
            mock.add_model(MODEL, recording=recording)
            with rz.Session(MODEL, backend=mock) as session:
                session.run(recording.runs[0].inputs)
            replayed += 1
        except rz.Error:
            pass
    assert 50 < replayed < 450
