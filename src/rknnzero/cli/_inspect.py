"""`rknnzero inspect`."""

from pathlib import Path
from typing import Annotated, Any, Optional

import typer

import rknnzero as rz

from ._model import Backend, BackendOption, ModelArgument, dims, note, session_options
from ._output import JsonOption, plain, print_json, print_table, say

_MOST_VALUES = 4  # of a mean or std; the JSON has all


def inspect(
    model: ModelArgument,
    load: Annotated[bool, typer.Option(help="Also load it, for native layouts and memory.")] = True,
    backend: BackendOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a model's tensors, quantisation and platform, on any machine."""
    description = rz.describe(model)
    runtime, problem = None, None
    if load:
        try:
            runtime = _ask_runtime(model, backend)
        except rz.Error as error:
            problem = str(error)
    if as_json:
        print_json({"model": model, **description._asdict(), "runtime": runtime, "load_error": problem})
        return
    _show_file(model, description)
    if runtime:
        _show_runtime(runtime)
    if problem:
        say()
        note(f"it does not load here: {' '.join(problem.split())}")


def _ask_runtime(model: Path, backend: Optional[Backend]) -> dict[str, Any]:
    def facts(tensor: rz.Tensor) -> dict[str, Any]:
        return {
            "name": tensor.name,
            "shape": tensor.shape,
            "native_shape": tensor.array.shape,
            "dtype": tensor.dtype.name,
            "layout": tensor.layout,
            "row_pitch": tensor.row_pitch,
            "bytes": tensor.nbytes,
            "zero_copy": tensor.zero_copy,
        }

    with rz.Session(model, **session_options(model, backend)) as session:
        real = session.backend_name != "mock"  # the mock's versions are a pose, and its memory is a guess
        return {
            "backend": session.backend_name,
            "versions": session.versions if real else None,
            "memory": session.memory_usage if real else None,
            "inputs": [facts(tensor) for tensor in session.inputs],
            "outputs": [facts(tensor) for tensor in session.outputs],
        }


def _show_file(model: Path, description: rz.ModelDescription) -> None:
    say(model, style="bold")
    facts = {
        "Platform": ", ".join(description.platforms),
        "Toolkit": f"{description.toolkit_version} (model format {description.format})",
        "Size": _size(description.size),
        "Batch": description.batch_size if description.batch_size > 1 else "",
        "Custom string": description.custom_string,
        "Custom operators": ", ".join(description.custom_ops),
    }
    print_table(("", ""), [(plain(name, "dim"), value) for name, value in facts.items() if value], indent=2)
    for title, tensors in (("Inputs", description.inputs), ("Outputs", description.outputs)):
        _heading(title)
        quantised = any(tensor.scale is not None for tensor in tensors)
        headings = ("name", "shape", "type", *((">scale", ">zero point") if quantised else ()))
        print_table(headings, [_row(tensor)[: len(headings)] for tensor in tensors], indent=2)
    normalised = [t for t in description.inputs if any(t.mean or ()) or any(std != 1 for std in t.std or ())]
    if normalised:
        _heading("Normalisation, which the model applies itself")
        rows = [(plain(tensor.name, "cyan"), _values(tensor.mean), _values(tensor.std)) for tensor in normalised]
        print_table(("input", "mean", "std"), rows, indent=2)
        for tensor in normalised:
            if (tensor.applied_mean, tensor.applied_std) != (tensor.mean, tensor.std):
                say(f"  {_lost_normalisation(tensor)}", style="yellow")
    if shapes := list(zip(*(tensor.shapes for tensor in description.inputs))):
        _heading("Dynamic shapes")
        lines = [(number, " + ".join(map(dims, row))) for number, row in enumerate(shapes)]
        print_table((">--shape", "inputs"), lines, indent=2)


def _lost_normalisation(tensor: rz.TensorDescription) -> str:
    where = "channels after the fourth" if len(tensor.shape) == 4 else "an input that is not 4-D"
    first = f"mean {_values((tensor.mean or ())[:1])} and std {_values((tensor.std or ())[:1])}"
    return f"Not as listed for {tensor.name!r}: on {where}, runtimes 1.5.2 and 1.6.0 ignore all but {first}."


def _show_runtime(runtime: dict[str, Any]) -> None:
    versions, memory = runtime["versions"], runtime["memory"]
    if versions:
        _heading(f"In memory, with runtime {versions.runtime.partition(' ')[0]} and driver {versions.driver}")
    else:
        _heading("In memory, as the mock estimates it")
    tensors = runtime["inputs"] + runtime["outputs"]
    rows = [
        (
            plain(tensor["name"], "cyan"),
            f"{dims(tensor['native_shape'])} {tensor['layout'].replace('UNDEFINED', '')}".strip(),
            tensor["dtype"],
            _size(tensor["bytes"]),
            plain("yes", "green") if tensor["zero_copy"] else plain("no", "yellow"),
        )
        for tensor in tensors
    ]
    print_table(("name", "shape", "type", ">size", "zero-copy"), rows, indent=2)
    if memory:
        io = sum(tensor["bytes"] for tensor in tensors)
        say()
        say(f"  Weights {_size(memory.weights)}, scratch {_size(memory.scratch)}, inputs and outputs {_size(io)}")


def _heading(title: str) -> None:
    say()
    say(title, style="bold")


def _row(tensor: rz.TensorDescription) -> tuple[object, ...]:
    shape = f"{dims(tensor.shape)} {tensor.layout or ''}".strip()
    quantization = ("", "") if tensor.scale is None else (f"{tensor.scale:.6g}", tensor.zero_point)
    return (plain(tensor.name, "cyan"), shape, tensor.dtype or "not stated", *quantization)


def _values(values: Optional[tuple[float, ...]]) -> str:
    if not values:
        return "not stated"
    shown = values[:1] if len(set(values)) == 1 else values
    return ", ".join(f"{value:g}" for value in shown[:_MOST_VALUES]) + (", ..." if len(shown) > _MOST_VALUES else "")


def _size(size: int) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{size} B"
