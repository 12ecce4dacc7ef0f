"""Planning, on the attributes that people have published from boards with runtimes 2.1.0 to 2.3.2."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from rknnzero._formats.attr import DTYPES, Attr
from rknnzero._runtime.traits import traits_of
from rknnzero._session.route import Route, choose_route
from rknnzero._tensors.plans import NATIVE, plan_input, plan_output
from rknnzero._tensors.reading import reader
from rknnzero_sys import constants as c

DUMPS = json.loads(Path(__file__).with_name("published-attrs.json").read_text())["dumps"]
TYPES = {"INT8": c.RKNN_TENSOR_INT8, "FP16": c.RKNN_TENSOR_FLOAT16}
pytestmark = pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump["model"])


def attr_of(fields):
    dims, kind = tuple(fields["dims"]), TYPES[fields["type"]]
    return Attr(
        *(0, fields.get("name", "tensor"), dims, getattr(c, f"RKNN_TENSOR_{fields['fmt']}"), kind),
        *(c.RKNN_TENSOR_QNT_AFFINE_ASYMMETRIC, 0, fields.get("zp", -128), fields.get("scale", 1 / 255)),
        *(fields.get("w_stride", 0), fields.get("size_with_stride", math.prod(dims) * DTYPES[kind].itemsize)),
    )


def both_attrs(tensor):
    """The normal and the native one. Where only one was published, the other is the tightest that fits it."""
    normal, native = tensor.get("normal"), tensor.get("native")
    if normal is None and native["fmt"] == "NC1HWC2":
        n, c1, h, w, c2 = native["dims"]
        normal = {**native, "fmt": "NCHW", "dims": [n, c1 * c2 - 1, h, w]}
    if native is None and normal["fmt"] == "NCHW":
        (n, channels, h, w), c2 = normal["dims"], 16 // DTYPES[TYPES[normal["type"]]].itemsize
        native = {**normal, "fmt": "NC1HWC2", "dims": [n, -(-channels // c2), h, w, c2]}
    return attr_of(normal or native), attr_of(native or normal)


def planned_inputs(dump):
    return [plan_input(*both_attrs(tensor), None, None) for tensor in dump["inputs"]]


def test_inputs_have_room_and_int8_pictures_are_zero_copy(dump):
    for plan in planned_inputs(dump):
        attr = plan.attr
        assert plan.storage.shape == attr.dims
        assert plan.preferred_size >= max(attr.size_with_stride, plan.storage.size)
        assert plan.zero_copy == (attr.type == c.RKNN_TENSOR_INT8)
        assert plan.takes_pixels == (attr.fmt == c.RKNN_TENSOR_NHWC)


def test_no_published_model_is_made_to_copy(dump):
    inputs, outputs = planned_inputs(dump), [both_attrs(tensor)[0] for tensor in dump["outputs"]]
    batch = inputs[0].attr.dims[0]
    assert choose_route(None, traits_of(dump["runtime"]), batch, inputs, outputs) is Route.BOUND


def test_outputs_have_room_and_each_value_is_read_from_its_place(dump):
    traits, batch = traits_of(dump["runtime"]), planned_inputs(dump)[0].attr.dims[0]
    flags = {"packed_rows": traits.packs_native_rows, "repacks_on_cpu": traits.repacks_on_cpu}
    for attr, native in map(both_attrs, dump["outputs"]):
        plan = plan_output(attr, native, None, mode=NATIVE, batch=batch, **flags)
        is_blocked = native.fmt == c.RKNN_TENSOR_NC1HWC2
        assert plan.zero_copy == (batch == 1 and (not is_blocked or attr.dims[3] % 4 == 0))
        assert plan.preferred_size >= (native if plan.zero_copy else attr).size_with_stride

        stored = np.zeros(plan.storage.shape, plan.storage.dtype)
        place = tuple(length - 1 - length // 3 for length in attr.dims)
        if plan.zero_copy and is_blocked:
            n, channel, y, x = place
            stored[n, channel // native.dims[4], y, x, channel % native.dims[4]] = 100
        else:
            stored[place] = 100
        scale, zero = (attr.scale, attr.zp) if stored.dtype == np.int8 else (1, 0)
        expected = np.full(attr.dims, -zero * scale, np.float32)
        expected[place] = (100 - zero) * scale
        assert np.allclose(reader(stored, plan)(), expected, rtol=1e-6, atol=0)
