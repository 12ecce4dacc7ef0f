"""The matmul C calls. What takes `backend` holds the mock to the real runtime's answers."""

import numpy as np
import pytest

import rknnzero as rz
from rknnzero_sys import SymbolError, ffi
from rknnzero_sys import constants as c

FLOAT16, INT8 = c.RKNN_FLOAT16_MM_FLOAT16_TO_FLOAT32, c.RKNN_INT8_MM_INT8_TO_INT32


def posed(version="2.3.2", soc="rk3588"):
    return rz.mock.MockRuntime(soc, version=version)


def create(lib, m, k, n, kind, **fields):
    handle, attrs = ffi.new("rknn_context *"), ffi.new("rknn_matmul_io_attr *")
    info = ffi.new("rknn_matmul_info *", {"M": m, "K": k, "N": n, "type": kind, **fields})
    return lib.rknn_matmul_create(handle, info, attrs), handle[0], attrs


def bind(lib, handle, attrs, name, data=None):
    attr = ffi.addressof(attrs[0], name)
    mem = lib.rknn_create_mem(handle, attr.size)
    view = np.frombuffer(ffi.buffer(mem.virt_addr, attr.size), np.uint8)
    if data is not None:
        view[:] = np.ascontiguousarray(data).view(np.uint8).ravel()
    assert lib.rknn_matmul_set_io_mem(handle, mem, attr) == 0
    return mem, view


@pytest.fixture
def multiply():
    """Run once on raw bytes, and give C's."""

    def run(lib, handle, attrs, a, b):
        bound = [bind(lib, handle, attrs, name, data) for name, data in zip("ABC", (a, b, None))]
        assert lib.rknn_matmul_run(handle) == 0
        result = bound[2][1].copy()
        assert [lib.rknn_destroy_mem(handle, mem) for mem, _ in bound] == [0, 0, 0]
        assert lib.rknn_matmul_destroy(handle) == 0
        return result

    return run


@pytest.mark.parametrize(
    ("kind", "native", "expected"),
    [
        (INT8, 0, [([4, 64], 256, 2), ([64, 32], 2048, 2), ([4, 32], 512, 6)]),
        (INT8, 1, [([4, 4, 16], 256, 2), ([1, 2, 32, 32], 2048, 2), ([8, 4, 4], 512, 6)]),
        (FLOAT16, 0, [([4, 64], 512, 1), ([64, 32], 4096, 1), ([4, 32], 512, 0)]),
        (FLOAT16, 1, [([8, 4, 8], 512, 1), ([2, 2, 16, 32], 4096, 1), ([8, 4, 4], 512, 0)]),
    ],
)
def test_attrs_and_core_masks(backend, kind, native, expected):
    lib = backend.runtime
    code, handle, attrs = create(lib, 4, 64, 32, kind, B_layout=native, AC_layout=native)
    assert code == 0
    matrices = attrs.A, attrs.B, attrs.C
    assert [ffi.string(attr.name) for attr in matrices] == [b"A", b"B", b"C"]
    assert [(list(attr.dims[0 : attr.n_dims]), attr.size, attr.type) for attr in matrices] == expected
    assert [lib.rknn_matmul_set_core_mask(handle, mask) for mask in (0, 1, 2, 4, 3, 7)] == [0, 0, 0, 0, -1, -1]
    assert lib.rknn_matmul_destroy(handle) == 0


@pytest.mark.parametrize("which", ["mock", pytest.param("rknn", marks=pytest.mark.emulated)])
def test_what_1_5_2_refuses(which):
    lib = (posed("1.5.2") if which == "mock" else rz._runtime.choice.choose(which)).runtime
    if lib.version != "1.5.2":
        pytest.skip("these are the limits of runtime 1.5.2")
    refused = [(16, 32, 1), (32, 8, 1), (32, 16, 2), (2080, 32, 1), (4128, 32, 2), (64, 64, 0), (64, 64, 3)]
    assert [create(lib, 3, *case)[0] for case in refused] == [c.RKNN_ERR_PARAM_INVALID] * len(refused)
    for case in [(32, 16, 1), (2048, 32, 1), (4096, 32, 2)]:
        code, handle, _ = create(lib, 3, *case)
        assert (code, lib.rknn_matmul_destroy(handle)) == (0, 0)


@pytest.mark.parametrize("b_layout", [0, 1, 2])
@pytest.mark.parametrize("native", [0, 1])
def test_products_in_every_layout(multiply, b_layout, native):
    lib, random = posed().runtime, np.random.default_rng(0)
    a, b = random.integers(-128, 128, (3, 64), np.int8), random.integers(-128, 128, (64, 96), np.int8)
    _, handle, attrs = create(lib, 3, 64, 96, INT8, B_layout=b_layout, AC_layout=native)
    stored_b = [b, b.reshape(2, 32, 3, 32).transpose(2, 0, 3, 1), b.T][b_layout]
    result = multiply(lib, handle, attrs, a.reshape(3, 4, 16).swapaxes(0, 1) if native else a, stored_b).view(np.int32)
    result = result.reshape(24, 3, 4).swapaxes(0, 1) if native else result
    np.testing.assert_array_equal(result.reshape(3, 96), a.astype(int) @ b)


def test_the_first_int4_is_in_the_low_bits(multiply):
    lib = posed().runtime
    _, handle, attrs = create(lib, 1, 32, 64, c.RKNN_INT4_MM_INT4_TO_INT16)
    a, b = np.zeros(16, np.uint8), np.zeros((32, 32), np.uint8)
    a[0], b[0, 0] = 0x0D, 0x72  # a starts -3, 0 and b's first row 2, 7
    assert list(multiply(lib, handle, attrs, a, b).view(np.int16)[:3]) == [-6, -21, 0]


def test_a_long_b_is_packed_in_pieces():
    b = np.random.default_rng(0).integers(-128, 128, (4160, 64), np.int8)
    native, info = np.empty(b.size, np.int8), ffi.new("rknn_matmul_info *", {"type": INT8})
    arguments = ffi.from_buffer(b), ffi.from_buffer(native), *b.shape, info
    assert posed(soc="rk3576").runtime.rknn_B_normal_layout_to_native_layout(*arguments) == 0
    pieces = [piece.reshape(-1, 32, 2, 32).transpose(2, 0, 3, 1).ravel() for piece in (b[:4096], b[4096:])]
    np.testing.assert_array_equal(native, np.concatenate(pieces))
    with pytest.raises(rz.InputError, match="seven arguments"):
        posed("2.0.0b0").runtime.rknn_B_normal_layout_to_native_layout(*arguments)


def test_an_old_runtime_takes_a_quant_type_for_part_of_the_layout():
    assert create(posed("1.5.2").runtime, 1, 32, 32, INT8, B_quant_type=1)[2].B.n_dims == 4
    assert create(posed().runtime, 1, 32, 32, INT8, B_quant_type=1)[2].B.n_dims == 2


@pytest.mark.parametrize(("version", "per_channel", "other"), [("2.0.0b0", 1, 0), ("2.1.0", 2, 1)])
def test_per_channel_was_renumbered(version, per_channel, other):
    lib = posed(version).runtime
    scales, zero_points = ffi.new("float[]", [1.0] * 32), ffi.new("int32_t[32]")
    params = ffi.new("rknn_quant_params *", (b"B", scales, 32, zero_points, 32))
    assert lib.rknn_matmul_set_quant_params(create(lib, 1, 32, 32, 3, B_quant_type=per_channel)[1], params) == 0
    with pytest.raises(rz.InputError, match="takes 1 scales"):
        lib.rknn_matmul_set_quant_params(create(lib, 1, 32, 32, 3, B_quant_type=other)[1], params)


@pytest.mark.parametrize(("version", "name", "missing"), [("2.0.0b0", "dyn", "dynamic"), ("2.3.2", "dynamic", "dyn")])
def test_dynamic_shapes_under_each_name(version, name, missing):
    lib, handle, attrs = posed(version).runtime, ffi.new("rknn_context *"), ffi.new("rknn_matmul_io_attr[2]")
    shapes = ffi.new("rknn_matmul_shape[]", [(1, 32, 32), (5, 32, 32)])
    arguments = handle, ffi.new("rknn_matmul_info *", {"type": INT8}), 2, shapes, attrs
    with pytest.raises(SymbolError):
        getattr(lib, f"rknn_matmul_create_{missing}_shape")(*arguments)
    assert getattr(lib, f"rknn_matmul_create_{name}_shape")(*arguments) == 0
    assert [attr.A.size for attr in attrs] == [32, 160]
    assert lib.rknn_matmul_set_dynamic_shape(handle[0], shapes + 1) == 0
    assert lib.rknn_matmul_set_dynamic_shape(handle[0], ffi.new("rknn_matmul_shape *", (2, 32, 32))) == -1
    with pytest.raises(rz.StateError, match="Bind A, B and C"):
        lib.rknn_matmul_run(handle[0])


def test_a_destroyed_handle_is_noticed():
    lib = posed().runtime
    handle = create(lib, 1, 32, 32, INT8)[1]
    assert lib.rknn_matmul_destroy(handle) == 0
    with pytest.raises(rz.StateError, match="destroyed"):
        lib.rknn_matmul_run(handle)
