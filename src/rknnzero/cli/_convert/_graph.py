"""An ONNX graph: reading it, running it, and the small edits that the toolkit needs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import rknnzero as rz

from .._model import dims

Shape = tuple[int, ...]
Shapes = tuple[Shape, ...]  # one for each input

_MOST_BYTES = onnx.checker.MAXIMUM_PROTOBUF
_NEWEST_IR = 9  # that every toolkit reads. Later ones only add types and annotations
_OTHER_FORMATS = {
    b"RKNN": "a compiled model already",
    b"PK\x03\x04": "a zip archive, such as PyTorch's .pt. Export it to ONNX first",
    b"version https://git-lfs": "only a Git LFS pointer. Fetch the model with: git lfs pull",
}


class Input(NamedTuple):
    name: str
    dims: tuple[int | str, ...]  # a free one by its name, which may be empty
    dtype: np.dtype[Any]

    @property
    def outline(self) -> str:
        return f"[{', '.join(str(dim) or '?' for dim in self.dims)}]"


class Graph:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model: Any = _load(path)
        self.model.ir_version = min(max(self.model.ir_version, 4), _NEWEST_IR)
        del self.model.graph.value_info[:]  # they would contradict the shapes that are set later
        self.prune()
        if any(node.op_type == "NonMaxSuppression" for node in self.model.graph.node):  # the toolkit blames a shape
            raise rz.InputError(unsupported("NonMaxSuppression", path))
        if not self.inputs:
            raise rz.InputError(f"no output of {path} depends on an input, so there is nothing to compile")

    @property
    def inputs(self) -> list[Input]:
        return [_input(value) for value in self.model.graph.input]

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self.model.graph.output]

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.model.metadata_props}

    @property
    def producers(self) -> dict[str, Any]:
        return {name: node for node in self.model.graph.node for name in node.output}

    def prune(self) -> None:
        """Drop what no output needs. Old exports also list their weights as inputs."""
        graph, producers = self.model.graph, self.producers
        needed, waiting = set(), self.outputs
        while waiting:
            if (name := waiting.pop()) and name not in needed:
                needed.add(name)
                waiting += _names_read(producers[name]) if name in producers else ()
        weights = {weight.name for weight in graph.initializer}
        _keep(graph.node, (not needed.isdisjoint(node.output) for node in graph.node))
        _keep(graph.initializer, (weight.name in needed for weight in graph.initializer))
        _keep(graph.input, (value.name in needed and value.name not in weights for value in graph.input))

    def add(self, operator: str, inputs: Sequence[str | NDArray[Any]], name: str, **attributes: Any) -> str:
        """Append a node. Returns its output's name, which is `name` unless that is taken."""
        name, names = self.unused(name), []
        for position, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else self.unused(f"{name}_constant{position}"))
            if not isinstance(value, str):
                self.model.graph.initializer.append(onnx.numpy_helper.from_array(value, names[-1]))
        self.model.graph.node.append(onnx.helper.make_node(operator, names, [name], f"{operator}_{name}", **attributes))
        return name

    def unused(self, name: str) -> str:
        graph = self.model.graph
        taken = {*self.producers, *(value.name for value in (*graph.input, *graph.initializer))}
        while name in taken:
            name += "_"
        return name

    def rename(self, old: str, new: str) -> str:
        """Returns the name that the tensor got, which is `new` unless that is taken."""
        graph, new = self.model.graph, self.unused(new)
        for node in _all_nodes(graph.node):
            for names in (node.input, node.output):
                names[:] = [new if name == old else name for name in names]
        for value in (*graph.input, *graph.output):
            value.name = new if value.name == old else value.name
        return new

    def end_at(self, names: Sequence[str]) -> None:
        del self.model.graph.output[:]
        self.model.graph.output.extend(
            onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in names
        )
        self.prune()

    def put_channels_first(self, position: int) -> None:
        """The toolkit takes every 4-D input to be NCHW. It folds this transpose away."""
        graph = self.model.graph
        value = graph.input[position]
        moved = self.unused(f"{value.name}_nhwc")
        for node in _all_nodes(graph.node):
            node.input[:] = [moved if name == value.name else name for name in node.input]
        graph.node.insert(0, onnx.helper.make_node("Transpose", [value.name], [moved], moved, perm=[0, 2, 3, 1]))

    def set_shapes(self, choices: Sequence[Shapes]) -> None:
        """State the inputs' shapes, and the outputs' that follow from them. What varies stays free."""
        for value, shapes in zip(self.model.graph.input, zip(*choices)):
            _state(value, shapes)
        results = [self.run(noise(self.inputs, shapes), self.outputs) for shapes in choices]
        for value, arrays in zip(self.model.graph.output, zip(*results)):
            if not all(isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in arrays):
                raise rz.InputError(
                    f"output {value.name!r} is no tensor of numbers, and an NPU gives nothing else. Export the model "
                    "without its last step, such as scikit-learn's ZipMap"
                )
            _state(value, [array.shape for array in arrays])

    def run(self, arrays: Sequence[NDArray[Any]], names: Sequence[str]) -> list[Any]:
        """The values of any tensors, also inner ones."""
        outputs, before = self.model.graph.output, self.outputs
        outputs.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name not in before)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # failures come as exceptions
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            session = onnxruntime.InferenceSession(self.model.SerializeToString(), options, ["CPUExecutionProvider"])
            return list(session.run(list(names), {each.name: array for each, array in zip(self.inputs, arrays)}))
        except Exception as error:  # onnxruntime's errors share no base class
            raise self._cannot_run(" ".join(str(error).split()), arrays) from None
        finally:
            del outputs[len(before) :]

    def _cannot_run(self, said: str, arrays: Sequence[NDArray[Any]]) -> rz.InputError:
        if unknown := re.search(r"([\w.:]+)\(-?\d+\) is not a registered function/op|No Op registered for (\w+)", said):
            return rz.InputError(unsupported(unknown[1] or unknown[2], self.path))
        if re.search(r"[Oo]pset \d+ is under development|support for domain \S+ is till opset", said):
            return rz.InputError(too_new(self.opset, None, self.path))
        shapes = ", ".join(dims(array.shape) for array in arrays)
        return rz.InputError(
            f"onnxruntime cannot run {self.path} on inputs of {shapes}. Check that the export is sound, and allows "
            f"these shapes. It says: {said[:600]}"
        )

    @property
    def opset(self) -> int:
        return max((each.version for each in self.model.opset_import if each.domain in ("", "ai.onnx")), default=0)

    def save(self, path: Path) -> None:
        path.write_bytes(self.model.SerializeToString())


def unsupported(operator: str, path: Path) -> str:
    advice = (
        "Export the model without its own suppression, which Head does: in Ultralytics, leave out nms=True"
        if operator == "NonMaxSuppression" or "NMS" in operator
        else "Write that layer with other operators, or end the graph before it and do the rest in NumPy"
    )
    return f"{path} uses the operator {operator}, which the toolkit does not support. {advice}"


def too_new(opset: int, newest: int | None, path: Path) -> str:
    limit = f"the toolkit reads up to {newest}" if newest else "that is too new for the toolkit"
    return (
        f"{path} has opset {opset}, and {limit}. Export it again with opset {newest or 19}: "
        f"opset_version={newest or 19} in torch.onnx.export, or opset={newest or 19} in Ultralytics"
    )


def noise(inputs: Sequence[Input], shapes: Shapes) -> list[NDArray[Any]]:
    """Ids are 0, because a table's length is unknown."""
    random = np.random.default_rng(0)
    return [
        np.asarray(random.random(shape) if each.dtype.kind == "f" else np.full(shape, each.dtype == bool), each.dtype)
        for each, shape in zip(inputs, shapes)
    ]


def _load(path: Path) -> Any:
    if not path.is_file():
        raise rz.InputError(f"{path} {'is no file' if path.exists() else 'does not exist'}. Give a .onnx file")
    _check_size(path, path.stat().st_size)
    data = path.read_bytes()
    for start, what in _OTHER_FORMATS.items():
        if data.startswith(start):
            raise rz.InputError(f"{path} is {what}")
    try:
        model = onnx.ModelProto.FromString(data)
    except Exception:  # protobuf's own
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):
        raise rz.InputError(f"{path} is no ONNX model, or only a part of one. Copy or export it again")
    places = {
        entry.value for weight in model.graph.initializer for entry in weight.external_data if entry.key == "location"
    }
    files = [path.parent / place for place in sorted(places)]
    if missing := [file for file in files if not file.is_file()]:
        raise rz.InputError(f"{path} keeps its weights in {missing[0]}, which is missing. Copy that file too")
    _check_size(path, len(data) + sum(file.stat().st_size for file in files))
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except Exception as error:
        raise rz.InputError(f"the weights beside {path} cannot be read. Copy or export them again: {error}") from None
    return model


def _check_size(path: Path, size: int) -> None:
    if size > _MOST_BYTES:
        raise rz.InputError(f"{path} has {size / 1e9:.1f} GB with its weights, and convert takes up to 2 GB")


def _input(value: Any) -> Input:
    tensor = value.type.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    if not known or (dtype := np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))).kind not in "biuf":
        raise rz.InputError(f"input {value.name!r} is no tensor of numbers, and an NPU takes nothing else")
    if not tensor.HasField("shape"):
        raise rz.InputError(f"input {value.name!r} does not state how many dimensions it has. Export it with a shape")
    return Input(value.name, tuple(d.dim_value if d.dim_value > 0 else d.dim_param for d in tensor.shape.dim), dtype)


def _state(value: Any, shapes: Sequence[Shape]) -> None:
    shape = value.type.tensor_type.shape
    shape.Clear()
    for axis, sizes in enumerate(zip(*shapes)):
        if len(set(sizes)) == 1:
            shape.dim.add(dim_value=sizes[0])
        else:
            shape.dim.add(dim_param=f"{value.name}_{axis}")


def _keep(items: Any, wanted: Iterable[bool]) -> None:
    for position, stays in reversed(list(enumerate(wanted))):
        if not stays:
            del items[position]


def _all_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g.node)


def _names_read(node: Any) -> list[str]:
    """The branches of an If or the body of a Loop may read any tensor around them."""
    return [name for each in _all_nodes([node]) for name in each.input]
