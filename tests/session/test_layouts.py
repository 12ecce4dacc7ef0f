"""Strides, native layouts and quantisation, held against the runtime's own conversions."""

import ctypes

import numpy as np
import pytest

import rknnzero as rz
from rknnzero_sys import constants as c
from rknnzero_sys import ffi
from support import driver, models

PACKED_MAPS = ("stride_i8", "features_fp16")  # of 30x50 and 10x10, which only runtime 1.6.0 is known to take as packed


def outputs_get(session):
    """What the runtime itself makes of the bound outputs."""
    context = session._engine.open_context()
    wanted = ffi.new("rknn_output[]", [{"want_float": 1, "index": k} for k in range(len(session.outputs))])
    context.call("rknn_outputs_get", len(wanted), wanted, ffi.NULL)
    arrays = [np.frombuffer(ffi.buffer(out.buf, out.size), np.float32).copy() for out in wanted]
    context.call("rknn_outputs_release", len(wanted), wanted)
    return [array.reshape(tensor.shape) for array, tensor in zip(arrays, session.outputs)]


def scramble(tensor, seed=0):
    values = np.random.default_rng(seed).integers(-128, 128, tensor.array.shape).astype(tensor.dtype)
    with tensor.buffer.cpu_access():
        tensor.buffer.view(tensor.dtype, values.shape)[...] = values


@pytest.mark.parametrize("name", ["detector_i8", "two_in_two_out_i8", "two_images_i8", "planes_fp16", *PACKED_MAPS])
def test_nc1hwc2_unpacks_as_the_runtime_does(backend, name):
    is_packed = backend.runtime.version == "1.6.0"
    if name == "two_images_i8" and backend.runtime.version == "1.6.0":
        pytest.skip("runtime 1.6.0 crashes on the bind of a stack of padded pictures, so this model copies there")
    with rz.Session(models.path(name), backend=backend, copying=False) as session:
        session.invoke()
        if name in PACKED_MAPS and not is_packed:
            assert (session.outputs[0].layout, session.outputs[0].zero_copy) == ("NCHW", False)
            return
        assert (session.outputs[0].layout, session.outputs[0].zero_copy) == ("NC1HWC2", True)
        for seed, tensor in enumerate(session.outputs):
            scramble(tensor, seed)
        for tensor, expected in zip(session.outputs, outputs_get(session)):
            assert len(np.unique(expected)) > min(expected.size, 200) // 2
            last_bits = 1e-7 * np.abs(expected).max() * (backend.runtime.version == "1.6.0")  # it rounds otherwise
            np.testing.assert_allclose(tensor.numpy(), expected, rtol=0, atol=2 * last_bits)


@pytest.mark.parametrize("name", ["two_in_two_out_i8", "one_image_i8", "stride_i8", "planes_fp16", "cpu_only_i8"])
def test_above_equals_a_numpy_threshold(backend, name):
    with rz.Session(models.path(name), backend=backend) as session:
        session.invoke()
        for tensor in session.outputs:
            scramble(tensor)
            x = tensor.numpy()
            level = np.sort(x, axis=None)[x.size * 9 // 10]
            just_below = float(level) - 1e-12  # equal to it in float32
            for threshold in (
                level,
                float(level),
                just_below,
                np.float64(just_below),
                0,
                x.max(),
                -np.inf,
                1e40,
                np.nan,
            ):
                indices, values = tensor.above(threshold)
                with np.errstate(over="ignore"):
                    np.testing.assert_array_equal(indices, np.nonzero(x > threshold))
                    np.testing.assert_array_equal(values, x[x > threshold], strict=True)
        with pytest.raises(rz.InputError, match="threshold"):
            session.outputs[0].above("0.5")


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("classifier_i8", [("uint8", "NHWC", 672, True)], [("int8", "UNDEFINED", True)]),
        ("stride_i8", [("uint8", "NHWC", 192, True)], [("int8", "NCHW", False)]),
        ("gray_fp16", [("uint8", "NHWC", 32, False)], [("float16", "UNDEFINED", True)]),
        ("features_fp16", [("float32", "NHWC", 960, False)], [("float16", "NCHW", False)]),
        ("odd_plane_i8", [("float32", "NHWC", 560, False)], [("int8", "NCHW", False)]),
        (
            "tokens_fp16",
            [("int64", "UNDEFINED", 128, True), ("float32", "UNDEFINED", 64, False)],
            [("float16", "UNDEFINED", True)],
        ),
    ],
)
@pytest.mark.tried_runtime
def test_how_tensors_are_bound(backend, name, inputs, outputs):
    if name in PACKED_MAPS and backend.runtime.version == "1.6.0":
        outputs = [(outputs[0][0], "NC1HWC2", True)]
    with rz.Session(models.path(name), backend=backend) as session:
        assert [(t.dtype, t.layout, t.row_pitch, t.zero_copy) for t in session.inputs] == inputs
        assert [(t.dtype, t.layout, t.zero_copy) for t in session.outputs] == outputs


def test_rows_are_written_at_the_runtimes_stride(backend):
    (image,), _ = models.reference("stride_i8")
    with rz.Session(models.path("stride_i8"), backend=backend) as session:
        tensor = session.inputs["image"]
        tensor.write(image)
        assert (tensor.shape, tensor.nbytes) == ((1, 30, 50, 3), 5760)
        assert tensor.quantization == (pytest.approx(1 / 255, rel=0.01), -128)
        np.testing.assert_array_equal(tensor.buffer.view(np.uint8, (30, 64, 3))[:, :50], image[0])
        np.testing.assert_array_equal(tensor.numpy(), image.astype(np.float32), strict=True)


def test_fixed_point_tensors(spy):
    def as_fixed_point(query, context, command, answer, size):
        status = query(context, command, answer, size)
        if command in (c.RKNN_QUERY_OUTPUT_ATTR, c.RKNN_QUERY_NATIVE_OUTPUT_ATTR):
            answer.qnt_type, answer.fl = c.RKNN_TENSOR_QNT_DFP, 3
        return status

    spy.replace["rknn_query"] = as_fixed_point  # no toolkit that the runtime accepts still writes such a model
    with rz.Session(models.path("cpu_only_2d_i8"), backend=spy) as session:
        (y,) = session.run(*models.reference("cpu_only_2d_i8")[0])
        assert session.outputs[0].quantization == (0.125, 0)
        np.testing.assert_array_equal(y, session.outputs[0].array / 8)


def test_a_native_layout_in_doubt_is_refused(backend):
    with pytest.raises(rz.UnsupportedError, match="input_dtypes"):
        rz.Session(models.path("odd_plane_i8"), backend=backend, input_dtypes="native")


@pytest.mark.emulated
class TestAgainstScratch:
    """NPU jobs do nothing here, so the scratch memory shows what the runtime hands the NPU and takes from it."""

    @staticmethod
    def scratch_at_first_job(session, monkeypatch):
        monkeypatch.setenv("NPU_JOB_ERRNO", "5")
        with pytest.raises(rz.DeviceError):
            session.invoke()
        return session._engine._scratch.buffer.view().tobytes()

    @pytest.mark.parametrize("name", ["gray_fp16", "planes_fp16", "features_fp16", "stride_i8"])
    def test_native_inputs_equal_the_runtimes_conversion(self, name, monkeypatch):
        (x,), _ = models.reference(name)
        with rz.Session(models.path(name), backend="rknn", input_dtypes="native") as native:
            tensor, described = native.inputs[0], native.description.inputs[0]
            values = (x - np.float32(described.mean)) / np.float32(described.std)
            if tensor.quantization:
                values = np.rint(values / np.float32(tensor.quantization.scale)) + tensor.quantization.zero_point
            tensor.write(values)
            ours, strides = tensor.array.astype(np.float32), tensor.array.strides
        with rz.Session(models.path(name), backend="rknn", input_dtypes="float32", external="scratch") as converted:
            converted.inputs[0].write(x)
            scratch = self.scratch_at_first_job(converted, monkeypatch)
        theirs = np.ndarray(ours.shape, tensor.dtype, scratch, strides=strides)
        np.testing.assert_allclose(ours, theirs, atol=1 if tensor.quantization else 1e-3)

    @pytest.mark.parametrize("name", ["stride_i8", "odd_plane_i8", "features_fp16"])
    def test_repacked_outputs_equal_the_runtimes_floats(self, name):
        if name in PACKED_MAPS and rz.board_facts().library_version == "1.6.0":
            pytest.skip("runtime 1.6.0 does not repack this map: it is zero-copy there")
        results = []
        for float_outputs in (False, True):
            with rz.Session(
                models.path(name), backend="rknn", external="scratch", float_outputs=float_outputs
            ) as session:
                scratch = session._engine._scratch.buffer.view()
                scratch[:] = np.random.default_rng(0).integers(0, 100, scratch.size)
                results.append(session.run(*models.reference(name)[0])[0])
        assert len(np.unique(results[0])) > 50
        np.testing.assert_array_max_ulp(*results)  # the runtime rounds differently on some of its paths


@pytest.mark.emulated
class TestDriverTrace:
    @pytest.mark.parametrize("name", ["detector_i8", "two_in_two_out_i8", "cpu_only_i8"])
    def test_no_allocation_and_no_import_after_the_first_frame(self, name):
        with driver.trace() as loading:
            session = rz.Session(models.path(name), backend="rknn")
            inputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in session.inputs]
            session.run(*inputs)
        with session, driver.trace() as frames:
            for _ in range(3):
                session.run(*inputs)
                session.invoke()
        assert [event.kind for event in loading].count("import") == len(session.inputs) + len(session.outputs)
        assert frames
        assert {event.kind for event in frames} <= {"sync", "dma_buf_sync", "submit"}

    def test_images_and_native_outputs_are_untouched_by_the_cpu(self):
        with rz.Session(models.path("detector_i8"), backend="rknn") as session:
            tensors = (*session.inputs, *session.outputs)
            libc = ctypes.CDLL(None)
            for tensor in tensors:  # from here on, a conversion or a copy would end the process
                assert libc.mprotect(ctypes.c_void_p(tensor.buffer.address), tensor.buffer.size, 0) == 0
            with driver.trace() as events:
                session.invoke()
            synced = {(event.fd, event.flags, event.size) for event in events if event.kind == "dma_buf_sync"}
            assert synced == {(t.buffer.fd, 6 if t in session.inputs else 1, t.nbytes) for t in tensors}


@pytest.mark.npu
@pytest.mark.parametrize(("name", "lacking"), [("planes_i16", ["1.5.2"]), ("greater_fp16", ["1.5.2", "1.6.0"])])
def test_a_type_that_the_runtime_does_not_know_is_refused(name, lacking):
    if rz.board_facts().library_version in lacking:
        with pytest.raises(rz.UnsupportedError, match=r"int16.*bool"):
            rz.Session(models.path(name), backend="rknn")
    else:
        inputs, expected = models.reference(name)
        with rz.Session(models.path(name), backend="rknn") as session:
            assert [output.shape for output in session.run(*inputs)] == [array.shape for array in expected]


@pytest.mark.parametrize("share", [0, 0.001, 0.5])
def test_above_on_a_large_output_with_rare_and_common_hits(backend, share):
    with rz.Session(models.path("detector_i8"), backend=backend) as session:
        session.invoke()
        tensor, rng = session.outputs[2], np.random.default_rng(0)
        shape = tensor.array.shape
        with tensor.buffer.cpu_access():
            tensor.buffer.view(np.int8, shape)[...] = rng.integers(-128, 0, shape) + 128 * (rng.random(shape) < share)
        x, threshold = tensor.numpy(), 127.5 * tensor.quantization.scale
        indices, values = tensor.above(threshold)
        assert len(values) == pytest.approx(share * x.size, rel=0.3)
        np.testing.assert_array_equal(indices, np.nonzero(x > threshold))
        np.testing.assert_array_equal(values, x[x > threshold], strict=True)


def test_a_large_float_result_is_reused_only_once_it_is_dropped(backend):
    with rz.Session(models.path("detector_i8"), backend=backend, float_outputs=True) as session:
        session.invoke()
        tensor = session.outputs[1]
        kept, dropped = tensor.numpy(), tensor.numpy()
        address = dropped.ctypes.data
        del dropped
        before = kept.copy()
        with tensor.buffer.cpu_access():
            tensor.buffer.view(np.float32, tensor.shape)[...] = wanted = np.random.default_rng(0).random(
                tensor.shape, "f"
            )
        assert np.array_equal(reused := tensor.numpy(), wanted)
        assert reused.ctypes.data == address
        assert np.array_equal(kept, before)
        assert np.array_equal(tensor.above(0.999)[0], np.nonzero(wanted > 0.999))
