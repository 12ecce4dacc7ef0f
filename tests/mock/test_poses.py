"""What differs between the versions that the mock poses as, and between models."""

import re
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
from rknnzero.mock import MockRuntime
from rknnzero.mock._state import FUNCTIONS
from rknnzero_sys import constants as c
from rknnzero_sys import ffi, parse_version, version_floor
from support import models

MODEL, X = "cpu_only_2d_fp16", np.arange(20, dtype=np.float32)[None]


def test_parameters_are_those_of_the_declarations():
    text = "".join(file.read_text() for file in (Path(__file__).parents[2] / "cdefs").glob("*.h"))
    text = re.sub(r"//.*", "", text).replace("rknn_matmul_ctx", "rknn_context")
    for name, function in FUNCTIONS.items():
        result, listed = re.search(rf"^(int |void |rknn_tensor_mem \*){name}\(([^)]*)\)", text, re.MULTILINE).groups()
        declared = ffi.typeof(f"int (*)({listed})").args
        assert ([ffi.typeof(ctype) for ctype in function.parameters], function.returns_pointer) == (
            list(declared),
            "*" in result,
        ), name


@pytest.mark.parametrize(
    ("version", "floor", "current", "all_cores", "heading"),
    [
        ("1.4.0", "1.4.0", -5, -1, "DDR Cycles"),
        ("1.5.2", "1.5.2", -6, -1, "DDR Cycles"),
        ("1.6.0", "1.6.0", -6, -1, "MaxCycles"),
        ("2.0.0b0", "2.0.0b0", -6, 0, "Cycles(DDR/NPU/Total)"),
        ("2.1.0", "2.1.0", -6, 0, "Cycles(DDR/NPU/Total)"),
        ("2.3.2", "2.1.0", -6, 0, "Cycles(DDR/NPU/Total)"),
    ],
)
def test_symbols_queries_and_tables(make_raw, version, floor, current, all_cores, heading):
    raw = make_raw(version=version, check_model_format=False)
    context = raw.with_function(MODEL, flags=c.RKNN_FLAG_COLLECT_PERF_MASK)
    assert raw.lib.has("rknn_matmul_create_dyn_shape") == (version == "2.0.0b0")
    assert version_floor(raw.lib) == parse_version(floor)
    assert ffi.string(raw.query(context, "SDK_VERSION", "rknn_sdk_version").api_version).startswith(version.encode())
    assert raw.lib.rknn_query(context, c.RKNN_QUERY_CURRENT_INPUT_ATTR, ffi.new("rknn_tensor_attr *"), 376) == current
    assert raw.lib.rknn_set_core_mask(context, c.RKNN_NPU_CORE_ALL) == all_cores
    raw.infer(context, X)
    table = ffi.string(raw.query(context, "PERF_DETAIL", "rknn_perf_detail").perf_data).decode()
    assert heading in table
    assert "Model:mock" in table


@pytest.mark.npu
@pytest.mark.tried_runtime
def test_the_profile_has_the_real_runtimes_headings():
    def headings(session):
        session.run(X)
        profile = session.profile()
        assert profile.layers
        lines = profile.text.splitlines()
        return [line.partition(":")[0].split() for line in lines if line.startswith(("ID ", "Total "))]

    with rz.Session(models.path(MODEL), backend="rknn", profile=True) as real:
        mock = MockRuntime(version=real.versions.runtime.split()[0])
        mock.add_model(models.path(MODEL), function=lambda x: np.zeros(real.outputs[0].shape))
        with rz.Session(models.path(MODEL), backend=mock, profile=True) as posed:
            assert headings(posed) == headings(real)


def test_failed_loads(make_raw):
    assert make_raw(version="1.4.0").try_init(MODEL)[0] == -1
    raw = make_raw(version="1.5.2")
    code, context = raw.try_init(b"garbage")
    assert (code, raw.mock.leaks()) == (-6, [f"context {context:#x}, left by a failed rknn_init"])
    assert (raw.lib.rknn_destroy(context), raw.mock.leaks()) == (0, [])
    with pytest.raises(rz.InputError, match=r"1\.5\.2"):
        make_raw(version="9")


@pytest.mark.parametrize(("version", "codes"), [("1.5.2", [-1, 0]), ("2.3.2", [0, -1])])
def test_a_shape_that_was_bound_as_uint8(make_raw, version, codes):
    raw = make_raw(version=version)
    context = raw.init("dynamic_i8")

    def set_shape(dims):
        return raw.lib.rknn_set_input_shapes(context, 1, raw.attr(context, "INPUT", dims=dims))

    assert set_shape([1, 48, 64, 3]) == 0
    raw.bind(context, raw.attr(context, "INPUT", type=c.RKNN_TENSOR_UINT8), 48 * 64 * 3)
    assert [set_shape([1, 48, 64, 3]), set_shape([1, 3, 48, 64])] == codes


def test_sram_and_shared_weights_lower_what_a_context_allocates(raw):
    def sizes(*arguments):
        return raw.query(raw.init(MODEL, *arguments), "MEM_SIZE", "rknn_mem_size")

    plain, in_sram = sizes(), sizes(c.RKNN_FLAG_ENABLE_SRAM)
    assert plain.free_sram_size == plain.total_sram_size == in_sram.free_sram_size + plain.total_internal_size
    assert in_sram.total_dma_allocated_size == plain.total_weight_size
    owner = ffi.new("rknn_init_extend *", {"ctx": raw.init(MODEL)})
    assert sizes(c.RKNN_FLAG_SHARE_WEIGHT_MEM, owner).total_dma_allocated_size == plain.total_internal_size


def test_a_file_that_states_no_mean_or_quantisation(raw, tmp_path):
    path = tmp_path / "old.rknn"
    path.write_bytes(Path(models.path("cpu_only_2d_i8")).read_bytes().replace(b"{'attrs'", b"version "))
    with pytest.raises(rz.UnsupportedError, match="scale and zero_point of 'x'"):
        raw.init(path)
    steps = {"scale": 0.5, "zero_point": 3}
    raw.mock.add_model(path, function=lambda x: -x, tensors={"x": {"mean": 1, "std": 2, **steps}, "y": steps})
    assert np.array_equal(raw.infer(raw.init(path), X)[0], -(X - 1) / 2)


def test_a_source_model_in_nhwc_order(raw, tmp_path):
    path, seen = tmp_path / "nhwc.rknn", []
    path.write_bytes(Path(models.path("cpu_only_fp16")).read_bytes().replace(b"'nchw'", b"'nhwc'"))
    raw.mock.add_model(path, function=lambda x: seen.append(x) or x, tensors={"x": {"mean": 0, "std": 1}})
    image = np.arange(300, dtype=np.float32).reshape(1, 5, 6, 10)
    assert np.array_equal(raw.infer(raw.init(path), image)[0], image.transpose(0, 3, 1, 2))
    assert np.array_equal(seen[0], image)


@pytest.mark.parametrize(
    "facts",
    [
        {"on_cpu": "x"},
        {"on_cpu": ["z"]},
        {"tensors": {"x": 1}},
        *({"tensors": {"x": fields}} for fields in ({"size": 1}, {"std": 0}, {"mean": [1, 2]}, {"layout": "NHWC"})),
    ],
)
def test_bad_facts(raw, facts):
    with pytest.raises(rz.InputError):
        raw.mock.add_model(models.path(MODEL), function=abs, **facts)
