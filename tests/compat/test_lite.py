"""The drop-in, as large projects call it. On the mock and on the real runtime."""

import gc
import itertools
import logging
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rknnzero as rz
from rknnzero._runtime import choice
from rknnzero.compat import RKNNLite
from rknnzero_sys import constants as c
from support import models, process
from support.spy import Spy

IMAGE = "cpu_only_image_i8"
(PIXELS,), EXPECTED = models.reference(IMAGE)


@pytest.fixture
def npu(spy, monkeypatch):
    """The default backend, since RKNNLite takes none."""
    monkeypatch.setattr(choice, "overrides", [spy])
    yield spy
    spy.calls.clear()


def loaded(name=IMAGE, **options):
    lite = RKNNLite(verbose=False)
    assert (lite.load_rknn(models.path(name)), lite.init_runtime(**options)) == (0, 0)
    return lite


def through_a_float_session(name, array):
    with rz.Session(models.path(name), input_dtypes="float32") as session:
        return list(session.run(array))


def shares_weights(spy):
    return [bool(arguments[3] & c.RKNN_FLAG_SHARE_WEIGHT_MEM) for arguments in spy.arguments("rknn_init")]


@pytest.mark.parametrize("mask", [0, 1, 3, 7])
def test_frigate_passes_masks_and_views_and_releases_in_a_destructor(npu, mask):
    class Detector:
        def __del__(self):
            self.rknn.release()

    detector = Detector()
    detector.rknn, detector.cycle = loaded(core_mask=mask), detector
    models.assert_close(detector.rknn.inference([PIXELS[..., ::-1].copy()[..., ::-1]]), EXPECTED)
    assert [arguments[1] for arguments in npu.arguments("rknn_set_core_mask")] == [mask] * bool(mask)
    del detector
    gc.collect()
    assert npu.names().count("rknn_destroy") == 1


@pytest.mark.parametrize("mask", [1, 3, 7, RKNNLite.NPU_CORE_ALL])
def test_frigates_masks_are_not_sent_to_a_one_core_soc(monkeypatch, mask):
    spy = Spy(rz.mock.MockRuntime(soc="rk3568"))
    monkeypatch.setattr(choice, "overrides", [spy])
    loaded("classifier_i8_rk3566", core_mask=mask).release()
    assert "rknn_set_core_mask" not in spy.names()


def test_ultralytics_scales_outputs_in_place_sends_batches_and_never_releases(npu):
    lite = loaded()
    (first,) = lite.inference(inputs=[PIXELS])
    first *= 640
    (other,) = lite.inference(inputs=[255 - PIXELS])
    (batch,) = lite.inference(inputs=[np.concatenate([PIXELS, 255 - PIXELS, PIXELS])])
    assert batch.dtype == first.dtype == np.float32
    models.assert_close([first / 640, batch[:1], batch[1:2], batch[2:]], [*EXPECTED, *EXPECTED, other, *EXPECTED])
    assert shares_weights(npu) == [False]


def test_a_batch_that_cannot_be_split_fails(npu, caplog):
    (a, b), _ = models.reference("cpu_only_pair_fp16")
    assert loaded("cpu_only_pair_fp16").inference([np.concatenate([a, a]), b]) is None
    assert "takes (1, 6, 10, 5) NHWC float32, and got (2, 6, 10, 5)" in caplog.text
    assert loaded("cpu_only_batch_i8").inference([np.concatenate([PIXELS] * 6)]) is None


def test_immich_sends_nchw_floats_and_tokens_and_reads_attributes(npu, caplog):
    lite = loaded(core_mask=RKNNLite.NPU_CORE_AUTO)
    models.assert_close(lite.inference([PIXELS.transpose(0, 3, 1, 2).astype("f4")], data_format="nchw"), EXPECTED)
    # The session that was loaded for uint8 never ran, so it made way.
    assert [name for name in npu.names() if name in ("rknn_init", "rknn_destroy")][1:] == ["rknn_destroy", "rknn_init"]
    assert lite.rknn_runtime.get_in_out_num() == (1, 1)
    attrs = [lite.rknn_runtime.get_tensor_attr(0, is_output=is_output) for is_output in (False, True)]
    assert [(a.name, a.dims[: a.n_dims]) for a in attrs] == [(b"image", (1, 6, 10, 3)), (b"y", (1, 5, 6, 10))]
    with pytest.raises(rz.InputError, match="no output 1"):
        lite.rknn_runtime.get_tensor_attr(1, is_output=True)

    (ids,), rows = models.reference("cpu_only_ids_fp16")
    models.assert_close(loaded("cpu_only_ids_fp16").inference([ids.astype(np.int32)], data_format="nchw"), rows)

    with caplog.at_level(logging.CRITICAL, lite.rknn_log.logger.name):
        assert lite.inference([]) is None
    assert not caplog.records


def test_two_threads_with_different_dtypes_get_their_own_answers(npu):
    lite = loaded()
    arrays = [PIXELS, PIXELS * np.float32(0.3)]
    expected = [EXPECTED, through_a_float_session(IMAGE, arrays[1])]

    def work(index):
        for _ in range(20):
            models.assert_close(lite.inference([arrays[index]]), expected[index])

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(work, (0, 1)))


@pytest.mark.parametrize(("name", "sharing"), [(IMAGE, [False, True]), ("cpu_only_batch_i8", [False, False])])
def test_changing_dtypes_loads_once_more_and_keeps_one_copy_of_the_weights(npu, name, sharing):
    (pixels,), expected = models.reference(name)
    fractions = pixels / np.float32(255)
    for_fractions = through_a_float_session(name, fractions)
    npu.calls.clear()
    lite = loaded(name)
    for _ in range(3):
        models.assert_close(lite.inference([pixels]), expected)
        assert np.array_equal(lite.inference([fractions]), for_fractions)
    assert shares_weights(npu) == sharing
    assert npu.names().count("rknn_destroy") == sharing.count(False) - 1
    lite.release()
    assert npu.names().count("rknn_destroy") == 2


def test_uint8_stays_zero_copy_after_floats(npu):
    (pixels,), _ = models.reference("stride_i8")
    lite = loaded("stride_i8")
    for array in (pixels / 2, pixels):
        assert lite.inference([array])
    assert lite._sessions._by_dtypes["uint8",].inputs[0].zero_copy


def test_the_number_of_sessions_is_bounded(npu):
    arrays, _ = models.reference("two_images_i8")
    lite = loaded("two_images_i8")
    for dtypes in itertools.product(("uint8", "float32", "int8"), repeat=2):
        assert lite.inference([array.astype(dtype) for array, dtype in zip(arrays, dtypes)])
        assert npu.names().count("rknn_init") - npu.names().count("rknn_destroy") <= 4


@pytest.mark.parametrize("name", ["stride_i8", "planes_fp16", "features_fp16", IMAGE])
def test_passed_through_bytes_arrive_in_their_order(npu, name):
    lite = loaded(name)
    with rz.Session(models.path(name), input_dtypes="native") as session:
        tensor = session.inputs[0]
        tensor.array[...] = 0
        tensor.write(np.random.default_rng(0).integers(-100, 100, tensor.shape))
        native, logical = tensor.array.copy(), tensor.numpy()
    assert lite.inference([native], inputs_pass_through=[1])
    assert np.array_equal(lite._sessions._by_dtypes["native",].inputs[0].numpy(), logical)


@pytest.mark.parametrize("moment", ["before init", "after a run"])
def test_the_file_may_be_deleted_after_load_rknn(npu, tmp_path, moment):
    file = shutil.copy(models.path(IMAGE), tmp_path / "model.rknn")
    if npu.name == "mock":
        npu.backend.add_model(models.path(IMAGE))
    lite = RKNNLite()
    assert lite.load_rknn(file) == 0
    if moment == "before init":
        file.unlink()
    assert lite.init_runtime() == 0
    for array in (PIXELS, PIXELS.astype(np.float32), PIXELS):
        models.assert_close(lite.inference([array]), EXPECTED)
        file.unlink(missing_ok=True)


def test_a_file_overwritten_in_place_is_not_mixed_with_the_loaded_one(npu, tmp_path, caplog):
    file = shutil.copy(models.path(IMAGE), tmp_path / "model.rknn")
    if npu.name == "mock":
        npu.backend.add_model(models.path(IMAGE))
    lite = RKNNLite()
    assert (lite.load_rknn(file), lite.init_runtime()) == (0, 0)
    shutil.copy(models.path("cpu_only_i8"), file)
    assert lite.inference([PIXELS / 2]) is None
    assert "has changed since load_rknn" in caplog.text
    models.assert_close(lite.inference([PIXELS]), EXPECTED)


def test_failures_are_logged_with_their_reason_and_lose_nothing(npu, caplog, tmp_path):
    lite = RKNNLite(verbose_file=tmp_path / "log")
    path = models.path(IMAGE)
    for call, result, reason in [
        (lambda: lite.init_runtime(), -1, "Call load_rknn first"),
        (lambda: lite.load_rknn(None), -1, "takes the path"),
        (lambda: lite.load_rknn(path, key_path="key"), -1, "encrypted models"),
        (lambda: lite.load_rknn(path) or lite.inference([PIXELS]), None, "Call init_runtime first"),
        (lambda: lite.init_runtime() or lite.init_runtime(target="rk3588"), -1, "remote targets"),
        (lambda: lite.init_runtime(core_mask=5), -1, "core_mask must be"),
        (lambda: lite.inference([PIXELS[:, :5]]), None, "takes (1, 6, 10, 3) NHWC uint8, and got (1, 5, 10, 3)"),
        (lambda: lite.inference([PIXELS[:0]]), None, "got (0, 6, 10, 3)"),
        (lambda: lite.inference([PIXELS], data_format="nchw"), None, "takes (1, 6, 10, 3)"),
        (lambda: lite.inference([PIXELS], data_type="pixels"), None, "data_type"),
        (lambda: lite.inference([None]), None, "not NoneType"),
        (lambda: lite.inference([PIXELS * np.nan]), None, "NaN"),
        (lambda: lite.inference([PIXELS / 2], inputs_pass_through=[1]), None, "passed through, input 'image' takes"),
    ]:
        caplog.clear()
        assert call() == result
        assert reason in caplog.text
        assert reason in (tmp_path / "log").read_text()
    models.assert_close(lite.inference([PIXELS]), EXPECTED)


def test_install_serves_the_vendors_import_and_leaves_logging_alone():
    done = process.python("""
        import importlib.util, logging, sys, types
        from rknnzero import StateError, compat
        sys.modules["rknnlite.api"] = types.ModuleType("the vendor's")
        try:
            compat.install()
        except StateError:
            del sys.modules["rknnlite.api"]
        compat.install()
        compat.install()
        import rknnlite.api
        from rknnlite.api.rknn_lite import RKNNLite
        assert rknnlite.api.RKNNLite is RKNNLite is compat.RKNNLite and importlib.util.find_spec("rknnlite")
        assert RKNNLite(verbose=True).load_rknn("absent.rknn") == -1
        assert logging.getLevelName(20) == "INFO" and not logging.root.handlers
    """)
    assert done.returncode == 0, done.stderr
    assert "absent.rknn" in done.stderr


@pytest.mark.parametrize("name", [IMAGE, "cpu_only_pair_fp16", "cpu_only_argmax_fp16"])
def test_a_call_that_is_repeated_answers_as_it_first_did(npu, name):
    arrays, _ = models.reference(name)
    turned = [array.transpose(0, 3, 1, 2) if array.ndim == 4 else array for array in arrays]
    calls = [
        (arrays, None),
        (arrays, ["nhwc"] * len(arrays)),
        (arrays, "nchw"),
        ([array[0] for array in arrays], "nhwc"),
        ([array.astype(np.float32) / 2 for array in arrays], None),
        ([np.concatenate([array, array]) for array in arrays], None),
        (turned, None),
        (turned, "nhwc"),
    ]
    lite = loaded(name)
    first, second = ([lite.inference(inputs, data_format=layout) for inputs, layout in calls] for _ in range(2))
    assert first[0]
    np.testing.assert_equal(second, first)
    assert all(type(outputs) is list and outputs[0].dtype == np.float32 for outputs in second if outputs)
    assert lite.inference(arrays, data_type="int16") is None
    lite.release()
