"""The steps of a conversion, in a hidden folder whose files move into place only at the end."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import rknnzero as rz

from .._inputs import Arrays
from .._references import OnnxGraph
from .._verdict import Trial, judge
from . import _environment, _options, _samples, _toolkit, _trials
from ._handover import MANIFEST, Handover
from ._plan import Plan, make_names_ascii, make_plan
from ._request import Request

_BUILD_FILES = {"graph": "onnx", "log": "log", "model": "rknn"}
_FLOAT16_ERROR = 2**-8  # of an output's largest value: an NPU's float16 strays further than the simulator's


def run_conversion(request: Request) -> dict[str, Any]:
    notes: list[str] = []
    socs = _options.socs(request.socs)
    plan = make_plan(request, notes)
    if request.sources and not plan.head:
        raise rz.InputError(
            "--source is for detectors, and this model is not known to be one. Name its kind with --head"
        )
    request = request._replace(fit=request.fit or ("letterbox" if plan.head else "stretch"))
    reader = _samples.Reader(plan.graph.inputs, request.fit, request.bgr, request.nchw)
    calibration = _samples.find(request.calibration, request.out, notes) if request.calibration else []
    checked = _samples.find(request.samples, request.out, notes) if request.samples else calibration
    picture = checked[0][0] if checked and not _samples.is_array(checked[0][0]) else None

    stem = os.fsencode(request.model.stem).decode(errors="replace")  # a manifest is UTF-8
    handover = Handover(request, plan, stem, picture)
    names = [f"{stem}-{soc}.{end}" for soc in socs for end in _BUILD_FILES.values()] + handover.files
    read = [
        request.model,
        *filter(None, [request.labels]),
        *(file for files in calibration + checked for file in files),
    ]
    _check_free(request, names, read)

    with _workshop(request.out) as (work, drafts):
        count = _trials.write_calibration(plan, reader, calibration, work, notes) if calibration else 0
        samples = _trials.choose_trials(plan, reader, checked, request.batch, notes)
        make_names_ascii(plan.graph, notes)  # only now, as the options and files use the old names
        inputs = [each.name for each in plan.graph.inputs]
        trials = [dict(zip(inputs, sample)) for sample in samples]
        for number, trial in enumerate(trials):
            np.savez(work / f"trial{number}.npz", *trial.values())
        plan.graph.save(work / "model.onnx")
        python, tolerance = _environment.toolkit_python(), 0.0
        builds: list[dict[str, Any]] = []
        for soc in socs:
            base = f"{stem}-{soc}"
            log = _compile(request, plan, python, work, soc, len(trials), drafts / f"{base}.log")
            description = rz.describe(shutil.move(work / "model.rknn", drafts / f"{base}.rknn"))
            graph = OnnxGraph(shutil.copyfile(work / "model.onnx", drafts / f"{base}.onnx"), description)
            results = [_result(work, number, trial, graph, description) for number, trial in enumerate(trials)]
            verdict = judge(description, results)
            tolerance = max(tolerance, _tolerance(description, results[0]))
            files = {key: request.out / f"{base}.{end}" for key, end in _BUILD_FILES.items()}
            builds.append({"soc": soc, **files, "cpu_layers": _toolkit.cpu_layers(log), "check": verdict})
        handover.write(drafts, {soc: f"{stem}-{soc}.rknn" for soc in socs}, trials[0], results[0].theirs, tolerance)
        _check_free(request, names, read)  # the work took a while
        (request.out / "samples").mkdir(exist_ok=True)
        for name in names:
            os.replace(drafts / name, request.out / name)
    for soc in socs:
        (request.out / f"{stem}-{soc}.failed.log").unlink(missing_ok=True)
    if plan.head and handover.labels:
        notes.append(f"the labels are too long to record in the model. Give --labels {request.out / handover.labels}")
    return {
        "source": request.model,
        "dtype": _dtype(description, bool(calibration)),
        "calibration_samples": count,
        "shapes": [dict(zip(inputs, shapes)) for shapes in plan.shapes],
        "batch": request.batch,
        "head": plan.head,
        "head_cut": plan.cut,
        "labels": plan.labels,
        "builds": builds,
        "manifest": request.out / MANIFEST,
        "passed": all(build["check"]["passed"] for build in builds),
        "notes": notes + list(dict.fromkeys(note for build in builds for note in build["check"]["notes"])),
    }


def _dtype(description: rz.ModelDescription, calibrated: bool) -> str:
    """--set may choose another type, and a graph may come quantised."""
    stated = [tensor.dtype for tensor in description.inputs + description.outputs if tensor.scale and tensor.dtype]
    return stated[0] if stated else "int8" if calibrated else "float16"


def _check_free(request: Request, names: Sequence[str], read: Sequence[Path]) -> None:
    for folder in (request.out, request.out / "samples"):
        if os.path.lexists(folder) and not folder.is_dir():
            raise rz.InputError(f"{folder} is no folder. Choose another --out")
    for path in (request.out / name for name in reversed(names)):
        if os.path.lexists(path) and not request.force:
            raise rz.InputError(f"{path} exists. Choose another --out, or replace it with --force")
        if path.exists() and (not path.is_file() or any(path.samefile(file) for file in read)):
            raise rz.InputError(f"{path} is a folder, or a file that this command reads. Choose another --out")


@contextlib.contextmanager
def _workshop(out: Path) -> Iterator[tuple[Path, Path]]:
    """A folder for the toolkit and one for the drafts, both on the disk of `out`."""
    new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".rknnzero-", dir=out.absolute()) as name:
            (drafts := Path(name, "drafts")).mkdir()
            yield Path(name), drafts
    finally:
        if new and not any(out.iterdir()):
            out.rmdir()


def _compile(
    request: Request, plan: Plan, python: _environment.Python, work: Path, soc: str, trials: int, log: Path
) -> str:
    """Returns the log's text."""
    job = {
        "config": {**plan.config, "target_platform": soc},
        "dataset": "dataset.txt" if request.calibration else None,
        "in_floats": plan.in_floats,
        "batch": request.batch if request.batch > 1 else None,
        "trials": trials,
    }
    status = _toolkit.compile_job(python, work, job, log)
    text, kept = log.read_text(encoding="utf-8"), request.out / log.with_suffix(".failed.log").name
    if error := _toolkit.failure(text, status, plan.graph, python, kept):
        os.replace(log, kept)
        raise error
    return text


def _result(work: Path, number: int, inputs: Arrays, graph: OnnxGraph, description: rz.ModelDescription) -> Trial:
    with np.load(work / f"simulated{number}.npz") as stored:
        ours = {tensor.name: stored[f"arr_{k}"] for k, tensor in enumerate(description.outputs)}
    return Trial(next(iter(inputs.values())).shape, ours, graph(inputs))


def _tolerance(description: rz.ModelDescription, trial: Trial) -> float:
    tolerance = 0.0
    for tensor in description.outputs:
        ours, theirs = (side[tensor.name].astype(np.float64).ravel() for side in (trial.ours, trial.theirs))
        finite = np.isfinite(ours) & np.isfinite(theirs)
        error, peak = (np.abs(values).max(initial=0) for values in (ours[finite] - theirs[finite], theirs[finite]))
        tolerance = max(tolerance, 2 * (float(error) + (tensor.scale or float(peak) * _FLOAT16_ERROR)))
    return tolerance
