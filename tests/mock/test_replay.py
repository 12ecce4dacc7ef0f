"""Replays are bit for bit. The files in tests/recordings come from the emulated board: never make them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
from rknnzero.mock import MockRuntime
from rknnzero_sys import constants as c
from support import models

FOLDER = Path(__file__).parents[1] / "recordings"
IMAGE = "cpu_only_image_i8"
MODEL, RECORDING = models.path(IMAGE), FOLDER / f"v1_{IMAGE}.rknnrec"


def replaying(model=MODEL, recording=RECORDING, **options):
    mock = MockRuntime(**options)
    mock.add_model(model, recording=recording)
    return mock


def assert_replayed(outputs, run):
    def exactly(arrays):
        return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}

    assert exactly(outputs) == exactly(run.outputs)


def layouts(session):
    tensors = session.inputs + session.outputs
    return [(t.name, t.shape, t.dtype, t.layout, t.array.strides, t.quantization, t.zero_copy) for t in tensors]


@pytest.mark.parametrize("version", ["1.5.2", "2.3.2"])
@pytest.mark.parametrize("name", [IMAGE, "cpu_only_dynamic_fp16"])
def test_version_1_files_from_the_real_runtime_replay(name, version):
    model, recording = models.path(name), rz.Recording.load(FOLDER / f"v1_{name}.rknnrec")
    assert (recording.backend, recording.runtime[:5], len(recording.runs)) == ("rknn", "1.5.2", 2)
    expected = models.reference(name, "" if name == IMAGE else "shape1_")[1]
    models.assert_close(recording.runs[0].outputs.values(), expected)
    mock = replaying(model, recording, version=version)
    for options in ({}, {"float_outputs": True, "input_dtypes": "float32", "external": "scratch"}):
        with rz.Session(model, backend=mock, **options) as session, rz.Pool(model, backend=mock, **options) as pool:
            for run in recording.runs[::-1]:
                assert_replayed(session.run(run.inputs), run)
                assert_replayed(pool.submit(run.inputs).result(), run)
    mock.check_leaks()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("cpu_only_1d_i8", "cpu_only_mask_fp16", "cpu_only_argmax_fp16", "cpu_only_batch_i8")),
        *((name, {}) for name in ("cpu_only_ids_fp16", "stride_i8", "odd_plane_i8", "planes_fp16", "dynamic_i8")),
        ("cpu_only_fp16", {"float_outputs": True}),
        ("cpu_only_i8", {"float_outputs": True}),
        ("two_in_two_out_i8", {"input_dtypes": "native"}),
    ],
)
def test_a_replay_has_the_backends_layouts_and_numbers(backend, tmp_path, name, options):
    model, (inputs, _) = models.path(name), models.reference(name, "shape0_" * ("dynamic" in name))
    inputs = [array.astype(np.int8) for array in inputs] if "input_dtypes" in options else inputs
    recording = rz.record(model, [tuple(inputs)], tmp_path / "a", backend=backend, **options)
    options = {**options, "input_dtypes": recording.input_dtypes}
    mock = replaying(model, recording, version=backend.runtime.version)
    with rz.Session(model, backend=backend, **options) as real, rz.Session(model, backend=mock, **options) as replay:
        assert layouts(replay) == layouts(real)
        assert replay.memory_usage[:2] == real.memory_usage[:2]
        assert_replayed(replay.run(*inputs), recording.runs[0])


def test_the_c_api_gets_the_real_runtimes_answers(raw):
    raw.mock.add_model(MODEL, recording=RECORDING)
    context, real = raw.init(IMAGE), json.loads((models.FOLDER / "attrs.json").read_text())["models"][IMAGE]
    for query in (query for query in real if query.endswith("PUT")):
        attr, (expected,) = raw.attr(context, query), real[query]
        assert list(attr.dims[0 : attr.n_dims]) == expected.pop("dims")
        assert all(getattr(attr, field) == expected[field] for field in expected if field != "name")
    assert raw.attr(context, "NATIVE_INPUT").fmt == c.RKNN_TENSOR_NCHW  # The rules say NHWC.
    run = rz.Recording.load(RECORDING).runs[1]
    assert_replayed({"y": raw.infer(context, run.inputs["image"])[0]}, run)


def test_one_beside_the_model_wins_over_the_graph_and_knows_only_its_inputs(tmp_path):
    model, run = shutil.copy(MODEL, tmp_path / "a.rknn"), rz.Recording.load(RECORDING).runs[1]
    shutil.copy(RECORDING, tmp_path / "a.rknnrec")
    (tmp_path / "a.onnx").write_text("never read")
    with rz.Session(model, backend=MockRuntime()) as session:
        session.inputs[0].array[...] = run.inputs["image"]
        session.invoke()
        assert_replayed({"y": session.outputs[0].numpy()}, run)
        session.inputs[0].array[0, 5, 9, 2] ^= 1
        with pytest.raises(rz.InputError, match="run 1, differs in 1 of 180 values of 'image'"):
            session.invoke()
    shutil.copy(models.path("stride_i8"), model)
    with pytest.raises(rz.ModelError, match="another model"):
        rz.Session(model, backend=MockRuntime())


def test_what_cannot_be_exact_is_refused():
    with rz.Session(MODEL, backend=replaying(), input_dtypes="native") as session:  # noqa: SIM117
        with pytest.raises(rz.InputError, match=r"input_dtypes=\{'image': 'uint8'}"):
            session.invoke()
    mock = MockRuntime()
    with rz.Session(MODEL, backend=mock) as session:
        mock.add_model(MODEL, recording=RECORDING)
        with pytest.raises(rz.StateError, match="Load it again"):
            session.invoke()
