"""onnxruntime's `InferenceSession`, over a compiled model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz

from ._graph_tensors import GraphInput, GraphOutput, NodeArg, batched
from ._metadata import ModelMetadata, read_metadata

_PROVIDER = "RknpuExecutionProvider"
_IGNORED = ("disabled_optimizers", "enable_fallback", "read_config_from_model")  # onnxruntime's own keywords
_DECIDED = ("input_dtypes", "state", "offset", "size")


class InferenceSession:
    """Takes and gives what the model's ONNX graph does. Calls from several threads take turns.

    Args:
        path_or_bytes: A `.rknn` file, or its bytes. For `NAME.onnx`, the `NAME.rknn` beside it is loaded.
        sess_options: Has no effect, like `providers` and `provider_options`.
        options: Those of `Session`, such as `cores`, `backend` and `operators`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **options: Any,
    ) -> None:
        options = {name: value for name, value in options.items() if name not in _IGNORED}
        if refused := [name for name in _DECIDED if name in options]:
            raise rz.InputError(f"an InferenceSession does not take {refused[0]}. Use a Session")
        model, self._graph_path = _files(path_or_bytes)
        about = self._about = rz.describe(model)
        self._inputs = [GraphInput(tensor) for tensor in about.inputs]
        self._outputs = {tensor.name: GraphOutput(tensor) for tensor in about.outputs}
        dtypes = {tensor.name: tensor.session_dtype for tensor in self._inputs if tensor.session_dtype}
        self._session = rz.Session(model, input_dtypes=dtypes, **options)
        self._shapes = list(zip(*(tensor.shapes for tensor in self._inputs)))
        self._sess_options = sess_options

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[NDArray[Any]]:
        """The named outputs, or all of them. A larger batch than was compiled is run in parts."""
        outputs, arrays = self._named(output_names), self._fed(input_feed)
        given, batch = tuple(array.shape for array in arrays), self._about.batch_size
        compiled = [tuple(batched(shape, batch) for shape in shapes) for shapes in self._shapes]
        if given in compiled:
            return self._run(outputs, arrays, compiled.index(given))
        count = given[0][0] if given[0] else 0
        for index, shapes in enumerate(self._shapes):
            # Only where every tensor has one sample along its first axis can that be taken for a batch.
            is_per_sample = all(shape[:1] == (1,) for shape in (*shapes, *(each.shapes[index] for each in outputs)))
            if count and is_per_sample and given == tuple(batched(shape, count) for shape in shapes):
                return self._run_in_parts(outputs, arrays, index)
        listed = "; ".join(" + ".join(map(str, shapes)) for shapes in self._shapes)
        names = " + ".join(repr(tensor.name) for tensor in self._inputs)
        raise rz.InputError(
            f"the model was not compiled for {' + '.join(map(str, given))}. The shapes of {names} are {listed}"
        )

    def get_inputs(self) -> list[NodeArg]:
        return [tensor.node() for tensor in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [tensor.node() for tensor in self._outputs.values()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """A compiled model has none."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        """`custom_metadata_map` is that of the `.onnx` file beside the model, if there is one."""
        has_graph = self._graph_path and os.path.exists(self._graph_path)
        entries = read_metadata(self._graph_path) if has_graph else {}
        return ModelMetadata(f"rknn-toolkit2 {self._about.toolkit_version}", entries, self._about.custom_string)

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def get_session_options(self) -> Any:
        """What was given as `sess_options`."""
        return self._sess_options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Has no effect."""

    def disable_fallback(self) -> None:
        """Has no effect: there is nothing to fall back to."""

    def enable_fallback(self) -> None:
        """Has no effect."""

    def _named(self, names: Sequence[str] | None) -> list[GraphOutput]:
        if names is not None and not isinstance(names, (list, tuple)):
            raise rz.InputError(f"output_names is a list of names or None, not {names!r}")
        for name in names or ():
            if not isinstance(name, str) or name not in self._outputs:
                raise rz.InputError(f"there is no output {name!r}. The model gives {list(self._outputs)}")
        return [self._outputs[name] for name in names or self._outputs]

    def _fed(self, feed: Mapping[str, Any]) -> list[NDArray[Any]]:
        names = [tensor.name for tensor in self._inputs]
        if not isinstance(feed, Mapping) or set(feed) != set(names):
            given = list(feed) if isinstance(feed, Mapping) else type(feed).__name__
            raise rz.InputError(f"input_feed is a dict of the inputs {names}, and got {given}")
        return [tensor.checked(feed[tensor.name]) for tensor in self._inputs]

    def _run(self, outputs: list[GraphOutput], arrays: list[NDArray[Any]], index: int) -> list[NDArray[Any]]:
        session, batch = self._session, self._about.batch_size
        feed = {
            tensor.name: tensor.for_session(array, index, batch, session.inputs[tensor.name])
            for tensor, array in zip(self._inputs, arrays)
        }
        results = session.run(feed, layout="NHWC")
        return [each.from_session(results[each.name], index, batch, session.outputs[each.name]) for each in outputs]

    def _run_in_parts(self, outputs: list[GraphOutput], arrays: list[NDArray[Any]], index: int) -> list[NDArray[Any]]:
        count, batch = len(arrays[0]), self._about.batch_size
        parts = [  # the last sample fills what is left of a compiled batch
            self._run(outputs, [array.take(range(first, first + batch), 0, mode="clip") for array in arrays], index)
            for first in range(0, count, batch)
        ]
        return [np.concatenate(results)[:count] for results in zip(*parts)]


def _files(given: str | os.PathLike[str] | bytes) -> tuple[str | bytes, str]:
    """The compiled model, and where its graph may be."""
    if not isinstance(given, (str, os.PathLike)):
        return given, ""
    path = os.path.abspath(os.fsdecode(given))
    stem, suffix = os.path.splitext(path)
    if suffix.lower() != ".onnx":
        return path, f"{stem}.onnx"
    if not os.path.exists(f"{stem}.rknn"):
        raise rz.ModelError(f"the NPU runs only compiled models, and there is no {stem}.rknn. Use `rknnzero convert`")
    return f"{stem}.rknn", path
