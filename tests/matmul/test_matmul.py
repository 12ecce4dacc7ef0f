"""Numbers are checked on the mock, because the emulated NPU computes nothing. All else runs on both backends."""

import copy
import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory
from rknnzero_sys import constants as c
from rknnzero_sys import ffi
from support import driver, process
from support.spy import Spy

pytestmark = pytest.mark.usefixtures("no_leaks")

VERSIONS = ["1.5.2", "1.6.0", "2.0.0b0", "2.3.2"]


def posed(version="2.3.2", soc="rk3588", **options):
    return rz.mock.MockRuntime(soc, version=version, **options)


def matrix(*shape, dtype="int8", seed=0):
    """Whole numbers, so that every product is exact."""
    limit = 128 if dtype == "int8" else 8
    values = np.random.default_rng([seed, *shape]).integers(-limit, limit, shape)
    return values.astype("int8" if dtype == "int4" else dtype)


def assert_product(result, a, b):
    np.testing.assert_array_equal(result, (a.astype(float) @ b.astype(float)).astype(result.dtype))


@pytest.mark.parametrize("layout", ["normal", "native"])
@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize(
    ("version", "soc", "partial_sync"),
    [(version, "rk3588", partial) for version in VERSIONS for partial in (True, False)]
    + [("1.5.2", "rk3566", True), ("1.6.0", "rk3568", True), ("2.3.2", "rk3562", True), ("2.3.2", "rk3576", True)],
)
def test_any_number_of_rows_and_a_new_b(version, soc, partial_sync, dtype, layout):
    mock, b = posed(version, soc, partial_sync=partial_sync), matrix(70, 37, dtype=dtype)
    with rz.Matmul(b, rows=(1, 4), layout=layout, backend=mock) as matmul:
        for seed, rows in enumerate([4, 4, 1, 3, 9, 0]):
            a = matrix(rows, 70, dtype=dtype, seed=seed)
            result = matmul(a)
            assert (result.shape, result.dtype) == ((rows, 37), "int32" if dtype == "int8" else "float32")
            assert_product(result, a, b)
        a, b = matrix(5, 70, dtype=dtype), matrix(70, 37, dtype=dtype, seed=1)
        matmul.set_b(b)
        assert_product(matmul(a), a, b)
    assert (mock.contexts, mock.descriptors) == ([], [])


@pytest.mark.parametrize("layout", ["normal", "native"])
@pytest.mark.parametrize(
    ("version", "soc", "types"),
    [
        ("1.6.0", "rk3588", "int4 int4 int16"),
        ("2.0.0b0", "rk3576", "int8 int4 int32"),
        ("2.3.2", "rk3588", "int4 int4 int16"),
        ("2.3.2", "rk3588", "float16 float16 float16"),
        ("2.3.2", "rk3588", "int8 int8 float32"),
        ("2.3.2", "rk3576", "float16 int8 float32"),
        ("2.3.2", "rk3576", "float16 int4 float32"),
        ("2.3.2", "rk3576", "float16 int4 float16"),
        ("2.3.2", "rk3576", "int8 int4 int32"),
    ],
)
def test_other_types(version, soc, types, layout):
    names = types.split()
    a, b = matrix(11, 45, dtype=names[0]), matrix(45, 67, dtype=names[1])
    options = dict(zip(("a_dtype", "b_dtype", "c_dtype"), names))
    with rz.Matmul(b, rows=(3, 8), layout=layout, backend=posed(version, soc), **options) as matmul:
        assert matmul.dtypes == tuple(names)
        assert matmul(a).dtype == names[2]
        assert_product(matmul(a), a, b)


@pytest.mark.parametrize("version", ["2.0.0b0", "2.3.2"])
def test_a_b_that_the_runtime_packs_in_pieces(version):
    a, b = matrix(2, 4200), matrix(4200, 40)
    with rz.Matmul(b, rows=(1, 2), backend=posed(version, "rk3576")) as matmul:
        assert_product(matmul(a), a, b)


@pytest.mark.parametrize("version", ["2.0.0b0", "2.3.2"])
@pytest.mark.parametrize("b_scale", [0.25, 2.0 ** -np.arange(5)])
def test_int8_results(version, b_scale):
    a, b = matrix(3, 40), matrix(40, 5)
    with rz.Matmul(b, c_dtype="int8", a_scale=0.5, b_scale=b_scale, c_scale=128, backend=posed(version)) as matmul:
        np.testing.assert_array_equal(matmul(a), np.clip(np.rint(a * 0.5 @ (b * b_scale) / 128), -128, 127))


@pytest.mark.parametrize("zero_point", [3, [1, -2, 3, 0, 5]])
def test_zero_points_and_new_scales(zero_point):
    a, b = matrix(3, 40), matrix(40, 5)
    with rz.Matmul(b, c_dtype="float32", b_scale=0.5, b_zero_point=zero_point, backend=posed()) as matmul:
        assert_product(matmul(a), a, (b.astype(int) - zero_point) * 0.5)
        matmul.set_b(b, b_scale=2, b_zero_point=zero_point)
        with pytest.raises(rz.InputError, match="cannot change to one scale and no zero points"):
            matmul.set_b(b, b_scale=4)
        matmul.set_b(b[::-1])
        assert_product(matmul(a), a, (b[::-1].astype(int) - zero_point) * 2)


def test_vectors_batches_and_fresh_results():
    a, b = matrix(2, 3, 40, dtype="float64"), matrix(40, 5, dtype="float32")
    with rz.Matmul(b, backend=posed()) as matmul:
        batch, vector = matmul(a), matmul(a[1, 2].tolist())
        matmul(np.full((8, 40), np.nan))
        assert_product(matmul(a), a, b)
    assert (batch.shape, vector.shape) == ((2, 3, 5), (5,))
    assert_product(batch, a, b)
    assert_product(vector, a[1, 2], b)


@pytest.mark.parametrize("version", ["1.5.2", "2.3.2"])
def test_views(version):
    b = matrix(40, 5)
    with rz.Matmul(b, rows=(2, 3), backend=posed(version)) as matmul:
        for seed, rows in enumerate([3, 3, 2, 3]):
            a, result = matmul.views(rows)
            a[...] = matrix(rows, 40, seed=seed)
            matmul.invoke(rows)
            assert_product(result, a, b)
    with rz.Matmul(b, rows=3, layout="native", backend=posed(version)) as matmul:
        a, result = matmul.views()
        values = matrix(3, 64)
        a[...] = values.reshape(3, 4, 16).swapaxes(0, 1)
        matmul.invoke()
        assert_product(result.swapaxes(0, 1).reshape(3, 32)[:, :5], values[:, :40], b)


@pytest.mark.parametrize("version", ["1.5.2", "2.3.2"])
@pytest.mark.parametrize("partial_sync", [True, False])
def test_allocators(version, partial_sync):
    mock, a, b = posed(version, partial_sync=partial_sync), matrix(9, 40), matrix(40, 5)
    for allocator in (rz.RuntimeMemory(backend=mock), memory.Arena(memory.default_source(mock), 1 << 16)):
        with allocator, rz.Matmul(b, rows=(1, 4), allocator=allocator, backend=mock) as matmul:
            assert_product(matmul(a), a, b)


@pytest.mark.parametrize("version", VERSIONS)
def test_calls_neither_repack_b_nor_allocate(version):
    spy = Spy(posed(version))
    with rz.Matmul(matrix(40, 5), rows=(1, 4), backend=spy) as matmul:
        created = [name for name in spy.names() if name.startswith("rknn_matmul_create")]
        assert len(created) == (2 if version < "2" else 1)
        assert all(args[1].B_layout == c.RKNN_MM_LAYOUT_NATIVE for args in spy.arguments(created[0]))
        spy.calls.clear()
        matmul(matrix(9, 40))
        assert spy.names().count("rknn_matmul_run") == 3
        assert not [name for name in spy.names() if "create" in name or "alloc" in name or "layout" in name]


def test_threads_get_their_own_results():
    b, inputs = matrix(40, 5), [matrix(1 + seed % 6, 40, seed=seed) for seed in range(40)]
    with rz.Matmul(b, rows=(1, 4), backend=posed(job_time=1e-4)) as matmul, ThreadPoolExecutor(4) as threads:
        for a, result in zip(inputs, threads.map(matmul, inputs)):
            assert_product(result, a, b)


def test_failures_leave_it_usable():
    mock, a, b = posed(), matrix(4, 40), matrix(40, 5)
    with rz.Matmul(b, rows=(1, 4), backend=mock) as matmul:
        for function in ("rknn_matmul_run", "rknn_matmul_set_io_mem", "rknn_matmul_set_dynamic_shape"):
            with mock.fail(function), pytest.raises(rz.DeviceError, match=function):
                matmul(a[:1])
            assert_product(matmul(a), a, b)
        with mock.fail("rknn_matmul_set_io_mem"), pytest.raises(rz.DeviceError):
            matmul.set_b(b[::-1])
        with pytest.raises(rz.StateError, match="set_b did not finish"):
            matmul(a)
        matmul.set_b(b[::-1])
        assert_product(matmul(a), a, b[::-1])


@pytest.mark.parametrize(
    ("version", "soc", "shape", "options", "message"),
    [
        ("1.4.0", "rk3588", (4, 4), {}, "needs librknnrt 1.5.0"),
        ("1.5.2", "rk3588", (4097, 4), {}, "at most 4096 rows"),
        ("1.5.2", "rk3588", (2049, 4), {"b_dtype": "float16"}, "at most 2048 rows"),
        ("2.3.2", "rk3588", (10241, 4), {}, "at most 10240 rows"),
        ("2.3.2", "rk3588", (4, 4097), {}, "at most 4096 columns"),
        ("1.5.2", "rk3588", (4, 4), {"b_dtype": "int4"}, "needs librknnrt 1.6.0"),
        ("2.3.2", "rk3566", (4, 4), {"c_dtype": "int8"}, "does not multiply int8 x int8 -> int8"),
        ("2.0.0b0", "rk3588", (4, 4), {"c_dtype": "int8", "b_scale": 1, "b_zero_point": 1}, "2.1.0 or later"),
    ],
)
def test_what_a_board_cannot_do(version, soc, shape, options, message):
    with pytest.raises(rz.UnsupportedError, match=message):
        rz.Matmul(np.ones(shape, np.int8), backend=posed(version, soc), **options)


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (np.ones((0, 4)), {}, "at least one row"),
        (np.ones(4), {}, "must be a matrix"),
        (None, {}, "real numbers"),
        ([[200]], {}, "cannot hold the value 200"),
        ([[1e6]], {}, "cannot hold the value 1000000"),
        ([[8]], {"b_dtype": "int4"}, "from -8 to 7"),
        (np.full((512, 1), -8), {"b_dtype": "int4"}, "can reach 32768"),
        ([[1]], {"rows": 0}, "rows must be from 1"),
        ([[1]], {"rows": ()}, "rows must list"),
        ([[1]], {"layout": "nchw"}, "layout must be"),
        ([[1]], {"core": 3}, "from 0 to 2"),
        ([[1]], {"core": (0, 1)}, "core must be an integer"),
        ([[1]], {"allocator": 5}, "must be an Allocator"),
        ([[1]], {"a_dtype": "int3"}, "must be a dtype"),
        ([[1]], {"b_scale": 2}, "has no effect"),
        ([[1]], {"c_dtype": "float32", "c_scale": 2}, "has no effect"),
        ([[1]], {"c_dtype": "int8", "a_scale": np.nan}, "must be positive"),
        ([[1]], {"c_dtype": "int8", "b_scale": [1, 2]}, "each of B's 1 columns"),
        ([[1]], {"c_dtype": "int8", "b_zero_point": 1}, "needs b_scale"),
        ([[1]], {"c_dtype": "int8", "b_scale": 1, "b_zero_point": 128}, "from -128 to 127"),
    ],
)
def test_bad_arguments(b, options, message):
    with pytest.raises(rz.InputError, match=message):
        rz.Matmul(b, backend=posed(), **options)


def test_bad_calls(backend):
    with rz.Matmul(matrix(40, 5), rows=2, backend=backend) as matmul:
        for bad, message in [
            (lambda: matmul(matrix(2, 41)), r"\(\.\.\., 40\)"),
            (lambda: matmul(3), r"\(\.\.\., 40\)"),
            (lambda: matmul(np.full(40, 0.5)), "cannot hold the value 0.5"),
            (lambda: matmul.set_b(matrix(5, 40)), "must keep its shape"),
            (lambda: matmul.invoke(1), r"prepared for \(2,\)"),
            (lambda: copy.copy(matmul), "cannot be pickled"),
        ]:
            with pytest.raises(rz.InputError, match=message):
                bad()
        assert matmul(matrix(3, 40)).shape == (3, 5)


def test_an_unknown_layout_is_refused(spy):
    def transposed(real, handle, info, attrs):
        code = real(handle, info, attrs)
        attrs.A.dims[0:2] = [attrs.A.dims[1], attrs.A.dims[0]]
        return code

    spy.replace["rknn_matmul_create"] = transposed
    with pytest.raises(rz.UnsupportedError, match="no layout that rknnzero knows"):
        rz.Matmul(matrix(40, 5), rows=2, backend=spy)


@pytest.mark.parametrize(("layout", "shapes"), [("normal", [(3, 40), (3, 5)]), ("native", [(4, 3, 16), (8, 3, 4)])])
def test_the_views_are_what_is_bound(spy, layout, shapes):
    with memory.Arena(memory.default_source(spy), 1 << 16) as arena:
        first = arena.allocate(128)
        with rz.Matmul(matrix(40, 5), rows=3, layout=layout, core=2, allocator=arena, backend=spy) as matmul:
            a, result = matmul.views()
            binds = {ffi.string(attr.name): mem for _, mem, attr in spy.arguments("rknn_matmul_set_io_mem")}
            places = [(binds[name].fd, binds[name].offset, binds[name].size) for name in (b"A", b"B", b"C")]
            assert [(fd, size) for fd, _, size in places] == [(first.fd, 256), (first.fd, 2048), (first.fd, 384)]
            base = first.address - first.offset
            assert [a.ctypes.data - base, result.ctypes.data - base] == [places[0][1], places[2][1]]
            assert ([a.shape, result.shape], result.flags.writeable) == (shapes, False)
            assert [mask for _, mask in spy.arguments("rknn_matmul_set_core_mask")] == [c.RKNN_NPU_CORE_2]
            matmul.invoke()
        del a, result
        first.close()


def test_closing_and_collection(spy):
    matmul = rz.Matmul(matrix(40, 5), rows=2, backend=spy)
    a, _ = matmul.views()
    matmul.close()
    matmul.close()
    assert spy.names()[-4:] == ["rknn_destroy_mem"] * 3 + ["rknn_matmul_destroy"]
    a[...] = 1
    for use in (lambda: matmul(a), matmul.invoke, matmul.views, matmul.__enter__, lambda: matmul.set_b(a)):
        with pytest.raises(rz.StateError, match="closed"):
            use()
    rz.Matmul(matrix(40, 5), rows=2, backend=spy)
    assert spy.names().count("rknn_matmul_destroy") == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_frees_nothing(spy):
    with rz.Matmul(matrix(40, 5), rows=2, backend=spy) as matmul:
        child = os.fork()
        if not child:
            try:
                with pytest.raises(rz.StateError, match="forked"):
                    matmul.invoke()
                matmul.close()
                os._exit(spy.names().count("rknn_destroy_mem"))
            finally:
                os._exit(99)
        assert os.waitpid(child, 0)[1] == 0
        matmul.invoke()


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_b_is_packed_as_the_real_runtime_packs_it(dtype):
    b, spy = matrix(150, 70, dtype=dtype), Spy("rknn")
    with rz.Matmul(b, rows=1, backend=spy):
        mem = next(mem for _, mem, attr in spy.arguments("rknn_matmul_set_io_mem") if ffi.string(attr.name) == b"B")
        ours = os.pread(mem.fd, 160 * 96 * b.itemsize, mem.offset)

    lib, handle, attrs = spy.runtime, ffi.new("rknn_context *"), ffi.new("rknn_matmul_io_attr *")
    info = ffi.new("rknn_matmul_info *", (1, 160, 96, 2 if dtype == "int8" else 1))
    assert lib.rknn_matmul_create(handle, info, attrs) == 0
    normal = lib.rknn_create_mem(handle[0], attrs.B.size)
    ffi.memmove(normal.virt_addr, np.pad(b, [(0, 10), (0, 26)]), attrs.B.size)
    with driver.trace() as events:
        assert lib.rknn_matmul_set_io_mem(handle[0], normal, ffi.addressof(attrs[0], "B")) == 0
    (repacked,) = [event.handle for event in events if event.kind == "create"]
    theirs = os.pread(ctypes.CDLL(None).npu_standin_fd(repacked), attrs.B.size, 0)
    lib.rknn_destroy_mem(handle[0], normal)
    lib.rknn_matmul_destroy(handle[0])
    assert ours == theirs


@pytest.mark.emulated
@pytest.mark.parametrize("layout", ["normal", "native"])
def test_a_call_costs_the_driver_one_job_and_two_syncs(layout):
    with driver.trace() as loading:
        matmul = rz.Matmul(matrix(40, 5), rows=(1, 4), layout=layout, core=1, backend="rknn")
    with matmul:
        assert sum(event.kind == "import" for event in loading) == 5  # one B, and an A and a C for each size
        matmul(matrix(5, 40))
        with driver.trace() as events:
            for rows in (1, 4, 2, 1):
                matmul(matrix(rows, 40))
        assert [event.kind for event in events] == ["dma_buf_sync", "submit", "dma_buf_sync"] * 4
        assert {event.core_mask for event in events[1::3]} == {c.RKNN_NPU_CORE_1}
        with driver.trace() as events:
            matmul.set_b(matrix(40, 5, seed=1))
        assert {event.kind for event in events} == {"dma_buf_sync"}
        assert 2048 in [event.size for event in events]


@pytest.mark.emulated
def test_without_dma_heaps_and_left_open_at_exit():
    code = """
        import numpy as np, rknnzero as rz
        matmul = rz.Matmul(np.ones((40, 5)), rows=(1, 2), backend="rknn")
        print(matmul(np.ones((3, 40))).shape)
    """
    done = process.python(code, NPU_HEAPS="hidden")
    assert (done.returncode, done.stdout) == (0, "(3, 5)\n"), done.stderr
    assert "runtime's own memory" in done.stderr


def test_an_int8_result_needs_its_scale_and_the_environment_names_the_allocator(monkeypatch):
    with pytest.raises(rz.InputError, match="needs c_scale"):
        rz.Matmul(matrix(32, 32), c_dtype="int8", backend=posed())
    monkeypatch.setenv("RKNNZERO_ALLOCATOR", "nonsense")
    with pytest.raises(rz.InputError, match="nonsense"):
        rz.Matmul(matrix(32, 32), backend=posed())
