"""The same feed gives onnxruntime's answers. Where there is no onnxruntime, its stored ones stand in."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
from rknnzero.compat import InferenceSession
from support import models

IMAGE = models.path("cpu_only_image_i8")


def stored(name, prefix=""):
    """The graph's feed, and what onnxruntime gave for it."""
    feed = {}
    with np.load(models.FOLDER / f"{name}.npz") as file:
        for k, tensor in enumerate(rz.describe(models.path(name)).inputs):
            array = file[f"{prefix}input_{k}"]
            if array.ndim == 4:
                array = ((array - np.array(tensor.mean)) / tensor.std).transpose(0, 3, 1, 2).astype(np.float32)
            feed[tensor.name] = array
        return feed, [file[key] for key in sorted(file) if key.startswith(f"{prefix}ort_")]


@pytest.mark.parametrize(
    "name", [f"cpu_only_{kind}" for kind in ("image_i8", "2d_fp16", "1d_i8", "ids_fp16", "mask_fp16", "argmax_fp16")]
)
def test_it_takes_and_gives_what_the_graph_does(backend, name):
    feed, expected = stored(name)
    outputs = InferenceSession(models.path(name), None, ["CPUExecutionProvider"], backend=backend).run(None, feed)
    assert type(outputs) is list
    assert [output.dtype for output in outputs] == [array.dtype for array in expected]
    models.assert_close(outputs, expected, 0.03)


@pytest.mark.parametrize("name", ["classifier_i8", "gray_fp16", "two_images_i8", "tokens_fp16", "greater_fp16"])
def test_names_shapes_types_and_numbers_are_onnxruntimes(name):
    graph = Path(models.path(name)).with_suffix(".onnx")
    theirs, ours = pytest.importorskip("onnxruntime").InferenceSession(graph), InferenceSession(graph, backend="mock")
    for side in ("get_inputs", "get_outputs"):
        assert getattr(ours, side)() == [(node.name, node.shape, node.type) for node in getattr(theirs, side)()]
    feed, _ = stored(name)
    models.assert_close(ours.run(None, feed), theirs.run(None, feed), 0.05)


@pytest.mark.filterwarnings("ignore::rknnzero.mock.MockWarning")
def test_a_mean_that_runtimes_apply_only_in_part():
    tensor = {"shape": (1, 6, 2, 2), "mean": (1, 2, 3, 4, 5, 6), "std": (1, 2, 3, 4, 5, 6)}
    model = rz.mock.declare({"x": {**tensor, "dtype": "int8", "scale": 0.25}}, {"y": (1, 6, 2, 2)}, lambda x: x)
    x = np.arange(24, dtype=np.float32).reshape(1, 6, 2, 2) / 4
    assert (InferenceSession(model, backend="mock").run(["y"], {"x": x})[0] == x).all()


def test_equal_sides_are_not_taken_for_nhwc_and_outputs_come_as_asked(backend):
    session = InferenceSession(models.case("states_fp16"), backend=backend)
    rng = np.random.default_rng(0)
    feed = {node.name: rng.uniform(-1, 1, node.shape).astype(np.float32) for node in session.get_inputs()}
    with rz.Session(models.case("states_fp16"), backend=backend) as native:
        expected = native.run(feed, layout="NCHW")
    np.testing.assert_equal(session.run(["new_k", "y"], feed), [expected["new_k"], expected["y"]])


def test_dynamic_pictures(backend):
    session = InferenceSession(models.path("cpu_only_dynamic_fp16"), backend=backend)
    for prefix in ("shape1_", "shape0_"):
        feed, expected = stored("cpu_only_dynamic_fp16", prefix)
        models.assert_close(session.run(None, feed), expected)


def test_dynamic_lengths(backend):
    session = InferenceSession(models.case("three_lengths"), backend=backend)
    assert session.get_inputs()[1] == ("ids", [1, "ids_1"], "tensor(int64)")
    for length in (8, 32):
        gate, rows = session.run([], {"ids": [[3] * length], "mask": [[0] * length]})
        assert rows.shape == (1, length, 8)
        np.testing.assert_allclose(gate, np.full((1, length), 0.5), atol=1e-3)
    with pytest.raises(rz.InputError, match=r"not compiled for \(1, 9\) \+ \(1, 9\)"):
        session.run(None, {"ids": [[3] * 9], "mask": [[0] * 9]})


@pytest.mark.parametrize("name", ["cpu_only_image_i8", "cpu_only_batch_i8"])
def test_any_number_of_samples(backend, name):
    feed, (expected,) = stored(name)
    ((key, samples),) = feed.items()
    session, picks = InferenceSession(models.path(name), backend=backend), [k % len(samples) for k in (4, 3, 2, 1, 0)]
    for count in (1, 5):
        models.assert_close(session.run(None, {key: samples[picks[:count]]}), [expected[picks[:count]]], 0.03)


def test_threads_may_share_it(backend):
    session, (feed, _) = InferenceSession(IMAGE, backend=backend), stored("cpu_only_image_i8")
    feeds = [{name: np.roll(array, shift) for name, array in feed.items()} for shift in range(12)]
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda each: session.run(None, each), feeds))
    np.testing.assert_equal(answers, [session.run(None, each) for each in feeds])
    assert not np.array_equal(answers[0], answers[1])


def test_bad_calls(backend):
    session, (feed, _) = InferenceSession(IMAGE, backend=backend), stored("cpu_only_image_i8")
    ((name, image),) = feed.items()
    for arguments, message in [
        ((None, {name: np.zeros_like(image, np.uint8)}), r"takes tensor\(float\), and got uint8"),
        ((None, {name: image.transpose(0, 2, 3, 1)}), "not compiled for"),
        ((None, {name: image[:0]}), "not compiled for"),
        ((None, {name: None}), "got object"),
        ((None, {**feed, "other": image}), "'other'"),
        ((None, [image]), "got list"),
        ((["other"], feed), "no output 'other'"),
        (("y", feed), "list of names"),
    ]:
        with pytest.raises(rz.InputError, match=message):
            session.run(*arguments)
    with pytest.raises(rz.InputError, match="does not take state"):
        InferenceSession(IMAGE, state={})


def test_the_graphs_path_leads_to_the_model_and_its_metadata(tmp_path):
    onnx = pytest.importorskip("onnx")
    graph, path = onnx.load(Path(IMAGE).with_suffix(".onnx")), tmp_path / "net.v2.onnx"
    entries = {"character": "字\n" * 200, "empty": ""}
    onnx.helper.set_model_props(graph, entries)
    onnx.save(graph, path)
    with pytest.raises(rz.ModelError, match=r"no .*net\.v2\.rknn"):
        InferenceSession(path)
    shutil.copy(IMAGE, tmp_path / "net.v2.rknn")
    session = InferenceSession(path, backend="mock", providers=[("CUDAExecutionProvider", {})], enable_fallback=0)
    assert session.get_modelmeta().custom_metadata_map == entries
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(rz.ModelError, match="cut short"):
        session.get_modelmeta()
    path.unlink()
    assert session.get_modelmeta().custom_metadata_map == {}
