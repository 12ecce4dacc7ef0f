"""`rknnzero run`."""

import contextlib
import itertools
import math
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Optional

import numpy as np
import typer
from numpy.typing import NDArray

import rknnzero as rz
from rknnzero.vision import read_labels

from . import _files, _inputs
from ._inputs import Arrays, Feeding, Run
from ._labels import match_labels
from ._model import BackendOption, ModelArgument, dims, note, session_options
from ._output import JsonOption, plain, print_json, print_table, progress, say
from ._pictures import Fit


def run(
    model: ModelArgument,
    inputs: _inputs.InputsArgument,
    labels: Annotated[Optional[Path], typer.Option(metavar="FILE", help="Class names, one on each line.")] = None,
    top: Annotated[int, typer.Option(min=1, metavar="K", help="How many of the highest scores to show.")] = 5,
    softmax: Annotated[bool, typer.Option("--softmax", help="Show scores as probabilities.")] = False,
    save: Annotated[Optional[Path], typer.Option(metavar="FILE", help="Write the outputs to a .npz file.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace that file if it exists.")] = False,
    fit: _inputs.FitOption = Fit.RESIZE,
    bgr: _inputs.BgrOption = False,
    nchw: _inputs.NchwOption = False,
    float_inputs: _inputs.FloatInputsOption = False,
    shape: _inputs.ShapeOption = None,
    backend: BackendOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a model on pictures or arrays, and show or save its outputs."""
    if save and save.suffix.lower() != ".npz":
        raise rz.InputError(f"--save writes a .npz file, so its name must end in .npz, unlike {save}")
    names = read_labels(labels) if labels else []
    results = []
    with contextlib.ExitStack() as stack:
        session = stack.enter_context(rz.Session(model, **session_options(model, backend, float_inputs)))
        archive = None
        if save:
            read_files = [model, labels, *(_inputs.file_of(argument, session.inputs.names)[1] for argument in inputs)]
            draft = stack.enter_context(_files.new_file(save, force, read_files))
            archive = stack.enter_context(zipfile.ZipFile(draft, "w"))
        advance = stack.enter_context(progress("Running", len(inputs)))
        answers = _answers(session, _inputs.read_runs(session, inputs, Feeding(fit, bgr, nchw, shape), advance))
        first = list(itertools.islice(answers, 2))
        for number, (files, outputs) in enumerate(itertools.chain(first, answers)):
            classes = {name: rows.shape[1] for name, array in outputs.items() if (rows := _scores(array)) is not None}
            named = match_labels(labels, names, classes) if labels else {}
            summaries = [_summary(name, array, named.get(name), top, softmax) for name, array in outputs.items()]
            results.append({"inputs": files, "outputs": summaries})
            if archive:
                for name, array in outputs.items():
                    _files.write_array(archive, f"{number}/{name}" if len(first) > 1 else name, array)
    if as_json:
        print_json({"model": model, "backend": session.backend_name, "results": results, "saved": save})
        return
    for result in results:
        _show(result, softmax)
    if save:
        say(f"Saved the outputs in {save}.")
    if session.backend_name == "mock":
        note("the mock answered, not an NPU.")


def _answers(session: rz.Session, runs: Iterable[Run]) -> Iterator[tuple[list[str], Arrays]]:
    """Each picture of a batch gets its own part of the outputs."""
    for each in runs:
        outputs = _inputs.infer(session, each)
        for slot, files in enumerate(each.files):
            yield files, {name: _part(array, slot, each.slots) for name, array in outputs.items()}


def _part(array: NDArray[Any], slot: int, slots: int) -> NDArray[Any]:
    return np.split(array, slots)[slot] if array.ndim and len(array) % slots == 0 else array


def _scores(array: NDArray[Any]) -> Optional[NDArray[Any]]:
    """A classifier's output as one row for each sample, or None for anything else."""
    rows = np.atleast_2d(array)
    width = math.prod(rows.shape[1:])
    return rows.reshape(-1, width) if array.dtype.kind == "f" and width == max(rows.shape[1:]) > 0 else None


def _summary(name: str, array: NDArray[Any], labels: Optional[list[str]], top: int, softmax: bool) -> dict[str, Any]:
    rows = _scores(array)
    with np.errstate(all="ignore"):
        return {
            "name": name,
            "shape": array.shape,
            "dtype": array.dtype.name,
            "min": float(array.min()),
            "max": float(array.max()),
            "mean": array.mean(dtype=np.float64),
            "top": None if rows is None else [_highest(row, labels, top, softmax) for row in rows],
        }


def _highest(row: NDArray[Any], labels: Optional[list[str]], top: int, softmax: bool) -> list[dict[str, Any]]:
    order = np.argsort(-row, kind="stable")[:top]
    if softmax:
        row = np.exp(row.astype(np.float64) - row.max())
        row /= row.sum()
    return [{"index": index, "label": labels[index] if labels else None, "score": row[index]} for index in order]


def _show(result: dict[str, Any], softmax: bool) -> None:
    say(" + ".join(result["inputs"]), style="bold")
    for output in result["outputs"]:
        span = f"from {output['min']:.4g} to {output['max']:.4g}, mean {output['mean']:.4g}"
        say("  ", plain(output["name"], "cyan"), plain(f"  {dims(output['shape'])} {output['dtype']}, {span}", "dim"))
        for number, row in enumerate(output["top"] or ()):
            if len(output["top"]) > 1:
                say(f"  row {number}")
            lines = [
                (hit["index"], format(hit["score"], ".2%" if softmax else ".4f"), hit["label"] or "") for hit in row
            ]
            print_table((">class", ">score", "label" if row[0]["label"] is not None else ""), lines, indent=4)
    say()
