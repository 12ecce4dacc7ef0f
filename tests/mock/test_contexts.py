import errno
import os
from pathlib import Path

import numpy as np
import pytest

from rknnzero._backend import FLUSH, SHARED_HEAP
from rknnzero._errors import InputError, ModelError, StateError
from rknnzero_sys import SINCE, SymbolError, ffi
from rknnzero_sys import constants as c

MODELS = Path(__file__).parents[1] / "models"
MODEL, X = "cpu_only_2d_fp16", np.arange(20, dtype=np.float32)[None]


def test_every_function_is_there(raw):
    lacking = {name for name in SINCE if name.startswith("rknn_") and not raw.lib.has(name)}
    absent = {"rknn_create_mem_from_mb_blk", "rknn_matmul_create_dyn_shape"}
    assert lacking == absent
    with pytest.raises(SymbolError):
        raw.lib.rknn_create_mem_from_mb_blk  # noqa: B018
    assert not hasattr(raw.lib, "rknn_nonsense")


def test_arguments_are_checked_as_by_cffi(raw):
    context = raw.init(MODEL)
    for arguments in [(context,), (context, None), (context, ffi.new("int *")), (1.5, ffi.NULL)]:
        with pytest.raises(TypeError):
            raw.lib.rknn_run(*arguments)
    with pytest.raises(OverflowError):
        raw.lib.rknn_create_mem_from_fd(context, 3, ffi.NULL, 64, 1 << 31)


def test_bad_models(raw):
    for model in (b"garbage", MODELS / "stride_i8.onnx", MODELS / "absent.rknn", MODELS):
        assert raw.try_init(model)[0] == -6
    with pytest.raises(ModelError, match="truncated"):
        raw.try_init((MODELS / "stride_i8.rknn").read_bytes()[:-1])
    assert raw.mock.contexts == []


def test_a_duplicate_outlives_its_parent_but_a_borrower_does_not(raw):
    parent = raw.with_function(MODEL, lambda x: -x)
    assert raw.lib.rknn_set_core_mask(parent, 2) == 0
    assert raw.try_init(MODEL, c.RKNN_FLAG_SHARE_WEIGHT_MEM)[0] == -5
    twin = raw.dup(parent)
    borrower = raw.init(MODEL, c.RKNN_FLAG_SHARE_WEIGHT_MEM, ffi.new("rknn_init_extend *", {"ctx": parent}))
    assert [report.core_mask for report in raw.mock.contexts] == [2, 0, 0]
    assert raw.lib.rknn_destroy(parent) == 0
    assert np.array_equal(raw.infer(twin, X)[0], -X)
    with pytest.raises(StateError, match="shared weights"):
        raw.infer(borrower, X)
    with pytest.raises(StateError, match="destroyed"):
        raw.lib.rknn_destroy(parent)


def test_external_weights_and_internal_memory(raw):
    context = raw.with_function(MODEL, lambda x: -x, c.RKNN_FLAG_MEM_ALLOC_OUTSIDE)
    sizes = raw.query(context, "MEM_SIZE", "rknn_mem_size")
    weights, weight_bytes = raw.memory(context, sizes.total_weight_size, 64)
    internal, internal_bytes = raw.memory(context, sizes.total_internal_size, 128)
    assert raw.lib.rknn_set_weight_mem(raw.init(MODEL), weights) == -5
    with pytest.raises(StateError, match="rknn_set_weight_mem"):
        raw.infer(context, X)
    assert raw.lib.rknn_set_weight_mem(context, weights) == 0
    with pytest.raises(StateError, match="rknn_set_internal_mem"):
        raw.infer(context, X)
    with pytest.raises(InputError, match="internal memory takes"):
        raw.lib.rknn_set_internal_mem(context, raw.memory(context, 8)[0])
    raw.bind(context, raw.attr(context, "OUTPUT"), 40)
    assert raw.lib.rknn_set_internal_mem(context, internal) == 0
    report = raw.mock.contexts[0]
    assert (report.weights.offset, report.internal.offset, report.outputs) == (64, 128, {})
    assert np.array_equal(raw.infer(context, X)[0], -X)
    assert internal_bytes.all()
    raw.with_function(MODEL, lambda x: internal_bytes.fill(0) or x)
    with pytest.raises(StateError, match="changed during the run"):
        raw.infer(context, X)
    raw.with_function(MODEL, lambda x: x)
    weight_bytes[-1] ^= 1
    with pytest.raises(StateError, match="overwritten"):
        raw.infer(context, X)


@pytest.mark.parametrize("intrude", [lambda raw, ctx: raw.run(ctx), lambda raw, ctx: raw.lib.rknn_destroy(ctx)])
def test_a_running_context_is_not_shared(raw, intrude):
    context = raw.with_function(MODEL, lambda x: intrude(raw, context))
    with pytest.raises(StateError, match="thread"):
        raw.infer(context, X)


def test_misuse_of_the_copying_calls(raw):
    context = raw.with_function(MODEL)
    with pytest.raises(StateError, match="has no data"):
        raw.run(context)
    with pytest.raises(StateError, match="not been computed"):
        raw.outputs(context)
    assert (raw.set_inputs(context, X[:, 1:]), raw.set_inputs(context, X, X)) == (-5, -5)
    for changes in ({"buf": ffi.NULL}, {"index": 1}, {"type": c.RKNN_TENSOR_INT32}, {"pass_through": 1}):
        with pytest.raises(InputError):
            raw.set_inputs(context, X, **changes)
    (expected,) = raw.infer(context, X)
    result = np.zeros(20, np.float16)
    output = ffi.new("rknn_output *", {"is_prealloc": 1, "buf": ffi.from_buffer(result), "size": 39})
    with pytest.raises(InputError, match="40 bytes"):
        raw.lib.rknn_outputs_get(context, 1, output, ffi.NULL)
    output.size = 40
    assert raw.lib.rknn_outputs_get(context, 1, output, ffi.NULL) == 0
    assert np.array_equal(result, expected[0])
    output.is_prealloc = 0
    assert raw.lib.rknn_outputs_get(context, 1, output, ffi.NULL) == 0
    assert raw.lib.rknn_outputs_release(context, 1, output) == 0
    with pytest.raises(StateError, match="released before"):
        raw.lib.rknn_outputs_release(context, 1, output)


def test_version_and_profile(raw):
    plain, profiled = raw.with_function(MODEL), raw.init(MODEL, c.RKNN_FLAG_COLLECT_PERF_MASK)
    assert ffi.string(raw.query(plain, "SDK_VERSION", "rknn_sdk_version").api_version) == b"2.3.2 (mock)"
    for context in (plain, profiled):
        raw.infer(context, X)
    assert raw.query(plain, "PERF_DETAIL", "rknn_perf_detail").data_len == 0
    text = ffi.string(raw.query(profiled, "PERF_DETAIL", "rknn_perf_detail").perf_data).decode()
    assert f"Time(us): {raw.query(profiled, 'PERF_RUN', 'rknn_perf_run').run_duration}\n" in text


@pytest.mark.parametrize("memfd", [True, False])
def test_kernel(make_raw, monkeypatch, memfd):
    raw = make_raw(partial_sync=True)
    if not memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    kernel = raw.mock.kernel
    fd, pipe = kernel.allocate(SHARED_HEAP, 1), os.pipe()
    raw.fds += [fd, *pipe]
    size = os.lseek(fd, 0, os.SEEK_END)
    assert size == os.sysconf("SC_PAGE_SIZE")
    kernel.sync(fd, FLUSH)
    kernel.sync_range(fd, FLUSH, 64, size - 64)
    kernel.sync_range(fd, 0, 0, 0)
    for code, request, *arguments in [
        (errno.ENOENT, kernel.allocate, "other", 1),
        (errno.EINVAL, kernel.allocate, "cma", 0),
        (errno.ENOMEM, kernel.allocate, "cma", 1 << 50),
        (errno.EINVAL, kernel.sync, fd, 8),
        (errno.EBADF, kernel.sync, -1, FLUSH),
        (errno.ENOTTY, kernel.sync, pipe[0], FLUSH),
        (errno.EINVAL, kernel.sync_range, fd, FLUSH, 64, size),
    ]:
        with pytest.raises(OSError, match=os.strerror(code)):
            request(*arguments)
