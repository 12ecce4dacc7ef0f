import numpy as np
import pytest

import rknnzero as rz
from support import models

TYPES = {
    "int8": {"dtype": "int8", "scale": 0.02, "zero_point": -11},
    "int16": {"dtype": "int16", "scale": 0.0001},
    "float16": {},
    "int32": {"dtype": "int32"},
}


def ran(shape, fields, values):
    model = rz.mock.declare({"x": (1, 4)}, {"y": {"shape": shape, **fields}}, lambda x: values)
    session = rz.Session(model, backend=rz.mock.MockRuntime())
    session.invoke()
    return session


def assert_like_numpy(tensor, axis, thresholds):
    rows = np.moveaxis(tensor.numpy(), axis, -1).reshape(-1, tensor.shape[axis])
    for positions in ([], [0], [len(rows) - 1, 0, 0, -1], np.arange(len(rows), dtype=np.uint32)[::-3]):
        values = tensor.cells(positions, axis=axis)
        assert values.dtype == rows.dtype
        np.testing.assert_array_equal(values, rows[positions])
    for channels in (None, slice(0, 1), slice(4, None), slice(4, None, 13), slice(17, 2, -1), slice(0, 0)):
        for threshold in thresholds:
            expected = np.flatnonzero((rows[:, channels or slice(None)] > threshold).any(1))
            np.testing.assert_array_equal(tensor.cells_above(threshold, channels, axis=axis), expected)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1, 37, 6, 8), 1), ((1, 32, 5, 7), 1), ((1, 9, 3, 8), 2), ((2, 7, 4, 4), 1), ((1, 21, 50), 1), ((1, 50, 6), -1)],
)
def test_cells_are_what_numpy_gives(kind, shape, axis):
    values = np.random.default_rng(0).normal(size=shape)
    if kind == "float16":
        values.flat[:4] = np.nan, np.inf, -np.inf, -0.0
    with ran(shape, TYPES[kind], values) as session:
        a_stored_value = float(session.outputs[0].numpy().flat[9])
        assert_like_numpy(session.outputs[0], axis, [-np.inf, -1.5, 0, a_stored_value, 2.1, np.inf, np.nan])


def test_cells_of_a_compiled_model(backend):
    with rz.Session(models.path("cpu_only_i8"), backend=backend) as session:
        session.run(*models.reference("cpu_only_i8")[0])
        assert_like_numpy(session.outputs[0], 1, np.quantile(session.outputs[0].numpy(), [0.1, 0.99]).tolist())


def test_cells_follow_a_change_of_shape():
    with rz.Session(models.path("dynamic_i8"), backend="mock") as session:
        output = session.outputs[0]
        for (shape,) in session.shapes:
            session.run(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
            assert_like_numpy(output, 1, [0.0])


@pytest.mark.parametrize("shape", [(1, 5, 4, 4), (1, 5, 16), (4, 5, 4)])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: y.cells([16]), "16 cells"),
        (lambda y: y.cells([-17]), "16 cells"),
        (lambda y: y.cells([0.5]), "integers"),
        (lambda y: y.cells([True]), "integers"),
        (lambda y: y.cells(3), "integers"),
        (lambda y: y.cells([0], axis=4), "axis"),
        (lambda y: y.cells_above("high"), "threshold"),
        (lambda y: y.cells_above(0.5, 2), "slice"),
        (lambda y: y.cells_above(0.5, slice(0, 4, 0)), "slice"),
    ],
)
def test_bad_arguments(shape, call, message):
    with ran(shape, {}, np.zeros(shape)) as session, pytest.raises(rz.InputError, match=message):
        call(session.outputs[0])
