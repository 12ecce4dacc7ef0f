"""Making a recording."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._base.arrays import Array
from .._errors import InputError
from .._formats import recording_file
from .._formats.model_file import PathOrBytes
from .._formats.recording import Recording, identify
from .._formats.recording_manifest import ATTR, CURRENT_QUERIES, MAX_RUNS, QUERIES, stored_size
from .._runtime.context import Context, text
from .._tensors.feeding import by_position, conform, relayout
from .._version import __version__
from .engine import Engine
from .loading import Loaded, load
from .options import Options
from .planning import at_each_shape


def record(model: PathOrBytes, runs: Iterable[Any], path: str | os.PathLike[str], **session_options: Any) -> Recording:
    """Run a model, and save the runtime's attributes and each run's inputs and outputs for the mock to replay.

    Each item of `runs` is what `Session.run` takes: an array, a tuple of arrays or a dict by name. `path` is replaced
    only once every run has succeeded.
    """
    options, path = Options.of(session_options), recording_file.checked_path(path)
    if options.state:
        raise InputError("a recording holds every tensor of each run, so leave out state and give those inputs too")
    if isinstance(runs, (Mapping, str, bytes)) or not np.iterable(runs):
        raise InputError("runs takes one item for each run, such as [image] or [{'image': image}]")
    identity = identify(model, options.offset, options.size)
    if isinstance(model, (str, os.PathLike)) and os.path.exists(path) and os.path.samefile(model, path):
        raise InputError(f"the recording would replace its model. Give another path, ending {recording_file.SUFFIX}")
    with recording_file.replacing(path) as file:  # first, so that a bad path costs no runs
        loaded = load(model, options)
        try:
            manifest = {"model": identity, **_ask_runtime(loaded)}
        except BaseException:
            loaded.context.release()
            raise
        with contextlib.closing(Engine(loaded)) as engine:
            manifest["runs"], arrays = _run_all(engine, runs)
            manifest.update(_tensors(engine, arrays[0]))
        with recording_file.writing(path):
            recording_file.write(file, manifest, arrays)
    return Recording.load(path)


def _ask_runtime(loaded: Loaded) -> dict[str, Any]:
    """Before anything is bound, because binding changes the answers."""
    context = loaded.context
    sizes = context.memory_sizes()
    attributes, dynamic = _answers(context, QUERIES), []
    if loaded.description.dynamic and context.runtime.has("rknn_set_input_shapes"):
        shapes = at_each_shape(context, len(attributes["INPUT"]))
        dynamic = [_answers(context, QUERIES + CURRENT_QUERIES) for _ in shapes]
    versions = context.versions._asdict()
    return {
        "made_on": {"backend": context.backend.name, **versions, "soc": loaded.soc, "rknnzero": __version__},
        "memory": {"weights": sizes.total_weight_size, "internal": sizes.total_internal_size},
        "attributes": attributes,
        "dynamic_attributes": dynamic,
    }


def _answers(context: Context, queries: tuple[str, ...]) -> dict[str, list[Any]]:
    counts = context.query(c.RKNN_QUERY_IN_OUT_NUM, "rknn_input_output_num")
    return {
        query: [_answer(context, query, k) for k in range(counts.n_input if "INPUT" in query else counts.n_output)]
        for query in queries
    }


def _answer(context: Context, query: str, index: int) -> dict[str, Any] | int:
    attr = ffi.new("rknn_tensor_attr *", {"index": index})
    command = getattr(c, f"RKNN_QUERY_{query}_ATTR")
    if code := context.runtime.rknn_query(context.handle, command, attr, ffi.sizeof(attr[0])):
        return int(code)
    fields = {field: getattr(attr, field) for field in ATTR}
    return {**fields, "name": text(attr.name), "dims": list(attr.dims)[: attr.n_dims]}


def _run_all(engine: Engine, runs: Iterable[Any]) -> tuple[list[int], list[list[Array]]]:
    """Each run's shape index, and its inputs and outputs."""
    shapes, arrays, size = [], [], 0
    for number, given in enumerate(runs):
        try:
            values = by_position(given if isinstance(given, tuple) else (given,), engine.input_names)
            shape, ready = conform(values, engine.input_plans, None)
        except InputError as error:
            raise InputError(f"run {number}: {error}") from None
        run = []
        for position, plans in enumerate(engine.input_plans):
            array, layout = ready[position], plans[shape].logical_layout
            array = array if layout == "UNDEFINED" else relayout(array, layout, "NHWC")
            run.append(np.array(array, plans[shape].storage.dtype))  # a copy: the caller may reuse its array
        run += engine.run_arrays(shape, ready)
        shapes.append(shape)
        arrays.append(run)
        size += sum(stored_size(array.dtype, array.shape) for array in run)
        if number >= MAX_RUNS or size > recording_file.MAX_DATA_BYTES:
            raise InputError(f"a recording has room for only {number} of these runs. Record fewer")
    if not arrays:
        raise InputError("runs is empty. Give the inputs of at least one run")
    return shapes, arrays


def _tensors(engine: Engine, run: list[Array]) -> dict[str, Any]:
    plans = [shapes[0] for shapes in engine.input_plans]
    return {
        "inputs": [
            {"name": p.name, "dtype": array.dtype.name, "native": p.pass_through and p.zero_copy and not p.is_integer}
            for p, array in zip(plans, run)
        ],
        "outputs": [
            {"name": name, "dtype": array.dtype.name} for name, array in zip(engine.output_names, run[len(plans) :])
        ],
    }
