"""Comparing the mock's answers about a model with those of a real runtime and of the toolkit's simulator.

Each difference gets a verdict. All but SILENT are either told to the user, or a limit that docs/mock.md states.
"""

import json
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rknnzero as rz
from rknnzero.mock import MockRuntime, MockWarning
from rknnzero_sys import constants as c

from .asking import ask, digest, stored_arrays

SILENT, WARNED, REFUSED = "SILENT", "the mock warned", "the mock refused"
CANNOT_RUN = "limit: this runtime cannot load or run the model"
NATIVE_OUTPUT = "limit: the native layout of an output"
NATIVE_INPUT = "limit: the native dims of an input that is not 4-D"
PADDED_SIZE = "limit: a padded size that nothing uses"
BLANK = "limit: this runtime gives a constant, also through its plain C calls"
INNER_QUANTISATION = "limit: quantising moved the simulator from the source graph, which the mock equals"
SIMULATOR_MEAN = "limit: the simulator normalises only 4-D inputs"
# Other numbers than a board's, with no warning. A new fault could look the same, so each one is listed.
TO_LOOK_AT = (SILENT, BLANK, INNER_QUANTISATION)

TOLERANCE = 0.05  # of the largest value. The mock does not round inside the network.
MOST_OUTLIERS = 0.1  # as a share of the values
MOST_FLIPS = 0.35  # Rounding decides ties between the classes of an ArgMax, which here are close.
AS_USERS_HAVE_IT = ("session", "session, float outputs")  # For the others, the mock is told of CPU layers.
_LACKS = re.compile(r"unsupport|not support|is undefine|Verify ModelBuffer|rknpu hardware|rknpu target|size\(-", re.I)
_FAILURES = ("failed", "raised", "crashed")


class Difference(NamedTuple):
    verdict: str
    question: str
    detail: str


def built_facts(model):
    file = Path(model).with_suffix(".build.json")
    return json.loads(file.read_text()) if file.exists() else {"layers": ["unknown NPU"], "on_cpu": []}


def is_cpu_only(model):
    """Only these compute on the emulated board. A float16 convolution on an old runtime's CPU writes nothing."""
    layers = built_facts(model)["layers"]
    in_floats = "Conv CPU" in layers and all(tensor.scale is None for tensor in _tensors(model))
    return all(layer.endswith("CPU") for layer in layers) and not in_floats


def _tensors(model):
    about = rz.describe(model)
    return about.inputs + about.outputs


def ask_mock(question, model, *, on_cpu=(), arrays=None, **pose):
    """The answer, and the warnings that came with it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", MockWarning)
        mock = MockRuntime(**pose)
        try:
            about = rz.describe(model)
            if names := [tensor.name for tensor in about.inputs + about.outputs if tensor.name in on_cpu]:
                mock.add_model(model, on_cpu=names, function=abs if question == "attributes" else None)
        except rz.Error as error:
            return {"raised": f"{type(error).__name__}: {error}"}, ""
        answer = ask(question, mock, str(model), arrays or stored_arrays(model, "input_"))
    return answer, " ".join(str(warning.message) for warning in caught if warning.category is MockWarning)


def failure(answer):
    return next((answer[key] for key in _FAILURES if key in answer), None)


def with_runtime(model, answers, version):
    about, on_cpu, computes = rz.describe(model), built_facts(model)["on_cpu"], is_cpu_only(model)
    copied, simulated = answers.get("copied", {}).get("outputs"), map(digest, stored_arrays(model, "sim_"))
    if computes and copied and _is_constant(copied) and not _is_constant(simulated):
        own = ask_mock("copied", model, on_cpu=on_cpu, soc="rk3588", version=version)[0].get("outputs")
        if own and not _is_constant(own):
            computes = False
            yield Difference(BLANK, "copied", "the simulator's and the mock's outputs vary")
    for question, real in answers.items():
        told = () if question in AS_USERS_HAVE_IT else on_cpu
        mock, warned = ask_mock(question, model, on_cpu=told, soc="rk3588", version=version)
        if failure(real) and failure(mock):
            continue
        if failure(mock):
            yield Difference(REFUSED, question, failure(mock))
        elif failure(real):
            if "the native layout of input" in failure(real) and any(len(t.shape) != 4 for t in about.inputs):
                yield Difference(NATIVE_INPUT, question, failure(real))
                continue
            lacks = _LACKS.search(real.get("said", "")) or (question == "attributes" and "crashed" in real)
            yield Difference(CANNOT_RUN if lacks else SILENT, question, f"{failure(real)} {real.get('said', '')}")
        elif question == "attributes":
            yield from _attributes(about, real["attributes"], mock["attributes"], warned)
        elif real.get("input_dtypes") != mock.get("input_dtypes"):
            yield Difference(SILENT, question, f"takes {mock['input_dtypes']}, not {real['input_dtypes']}")
        elif "outputs" in real:
            yield from _numbers(
                question, _with_real_scales(about, answers), real["outputs"], mock["outputs"], warned, values=computes
            )


def _with_real_scales(about, answers):
    real = answers["attributes"]["attributes"]
    outputs = [t._replace(scale=t.scale and real[f"OUTPUT {k}"]["scale"]) for k, t in enumerate(about.outputs)]
    return about._replace(outputs=outputs)


def _is_constant(outputs):
    return all(len(set(output["values"])) == 1 for output in outputs)


def with_simulator(model):
    about, simulated = rz.describe(model), stored_arrays(model, "sim_")
    if not simulated:
        return
    mock, warned = ask_mock(
        "session", model, arrays=list(map(_as_compiled, stored_arrays(model, "input_"), about.inputs))
    )
    if failure(mock):
        yield Difference(REFUSED, "simulator", failure(mock))
        return

    def differences(arrays):
        expected = [
            {**digest(_real_numbers(array, tensor)), "shape": own["shape"], "dtype": own["dtype"]}
            for array, tensor, own in zip(arrays, about.outputs, mock["outputs"])
        ]
        return list(_numbers("simulator", about, expected, mock["outputs"], warned, values=True))

    exact = stored_arrays(model, "ort_")
    unnormalised = any(len(t.source_shape or t.shape) != 4 and (any(t.mean) or set(t.std) != {1}) for t in about.inputs)
    is_quantised = any(tensor.scale for tensor in about.inputs + about.outputs)
    has_rounded_weights = built_facts(model).get("options", {}).get("do_quantization")
    for difference in differences(simulated):
        if difference.verdict == WARNED:
            yield difference
        # The source graph is no reference for a cut model, nor for one that was calibrated without its mean.
        elif unnormalised and (is_quantised or not exact or not differences(exact)):
            yield difference._replace(verdict=SIMULATOR_MEAN)
        elif (is_quantised or has_rounded_weights) and exact and not differences(exact):
            yield difference._replace(verdict=INNER_QUANTISATION)
        else:
            yield difference


def _as_compiled(array, tensor):
    """The simulator takes the source's shape, and a session what `remove_reshape` made of it."""
    if tensor.source_shape is None or tensor.shapes:
        return array
    array = (array.transpose(0, 3, 1, 2) if array.ndim == 4 else array).reshape(-1, *tensor.shape[1:])
    return array.transpose(0, 2, 3, 1) if array.ndim == 4 else array


def _real_numbers(array, tensor):
    """The simulator gives a quantised source's integers, and a session what they stand for."""
    if tensor.scale is None or array.dtype.name not in ("int8", "uint8"):
        return array
    return (array.astype(np.float32) - 128 * (array.dtype == np.uint8) - tensor.zero_point) * tensor.scale


def _numbers(question, about, expected, found, warned, *, values):
    for position, (real, mock) in enumerate(zip(expected, found)):
        if (real["shape"], real["dtype"]) != (mock["shape"], mock["dtype"]):
            detail = f"output {position} is {mock['dtype']} {mock['shape']}, not {real['dtype']} {real['shape']}"
            yield Difference(SILENT, question, detail)
        elif values and not _are_close(about.outputs[position], real, mock):
            detail = f"output {position} starts {mock['values'][:4]}, not {real['values'][:4]}"
            is_named = any(repr(tensor.name) in warned for tensor in (*about.inputs, about.outputs[position]))
            yield Difference(WARNED if is_named else SILENT, question, detail)


def _are_close(tensor, real, mock):
    expected, found = np.array(real["values"]), np.array(mock["values"])
    largest = 255 if real["dtype"] == "int8" else np.abs(expected[np.isfinite(expected)]).max(initial=0)
    step = 1.5 * (tensor.scale or 1e-4)
    outliers = ~np.isclose(found, expected, rtol=0, atol=TOLERANCE * largest + step, equal_nan=True)
    return outliers.mean() <= (MOST_FLIPS if tensor.dtype in ("int64", "bool") else MOST_OUTLIERS)


def _attributes(about, real, mock, warned):
    if real.keys() != mock.keys():
        yield Difference(SILENT, "attributes", f"only one of them answers {sorted(real.keys() ^ mock.keys())}")
    for query in sorted(real.keys() & mock.keys()):
        for field, value in real[query].items():
            own = mock[query][field]
            if not (np.isclose(own, value, rtol=1e-5, atol=0) if field == "scale" else own == value):
                verdict = _attribute_verdict(about, query, field, real[query], warned)
                yield Difference(verdict, "attributes", f"{query} {real[query]['name']}: {field} {own}, not {value}")


def _attribute_verdict(about, query, field, real, warned):
    if field in ("scale", "zp"):
        is_named = repr(real["name"]) in warned or ("INPUT" in query and "inputs' scales" in warned)
        return WARNED if is_named else SILENT
    if real["type"] in (c.RKNN_TENSOR_INT4, c.RKNN_TENSOR_BFLOAT16):  # These runtimes' codes for "unknown".
        return CANNOT_RUN
    if field in ("name", "type", "qnt_type"):
        return SILENT
    if field == "size_with_stride" and (query.startswith("NATIVE_NHWC") or (about.dynamic and query[:5] == "INPUT")):
        return PADDED_SIZE
    if query.startswith("NATIVE") and "OUTPUT" in query:
        return NATIVE_OUTPUT
    ranks = {tensor.name: len(tensor.shape) for tensor in about.inputs}
    return NATIVE_INPUT if query.startswith("NATIVE_INPUT") and ranks[real["name"]] != 4 else SILENT
