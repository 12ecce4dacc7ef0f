"""`rknnzero record`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Optional

import typer

import rknnzero as rz

from . import _files, _inputs
from ._model import BackendOption, ModelArgument, count, note, session_options
from ._output import JsonOption, print_json, progress, say
from ._pictures import Fit


def record(
    model: ModelArgument,
    inputs: _inputs.InputsArgument,
    save: Annotated[
        Optional[Path], typer.Option(metavar="FILE", help="Where to write it. By default NAME.rknnrec, by the model.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace that file if it exists.")] = False,
    fit: _inputs.FitOption = Fit.RESIZE,
    bgr: _inputs.BgrOption = False,
    nchw: _inputs.NchwOption = False,
    float_inputs: _inputs.FloatInputsOption = False,
    shape: _inputs.ShapeOption = None,
    backend: BackendOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record a board's answers, for the mock to replay and for `verify`."""
    options = session_options(model, backend, float_inputs)
    with progress("Recording", len(inputs)) as advance, rz.Session(model, **options) as session:
        path = save or model.with_suffix(".rknnrec")
        read_files = [str(model), *(_inputs.file_of(argument, session.inputs.names)[1] for argument in inputs)]
        running: list[_inputs.Run] = []

        def runs() -> Iterator[_inputs.Arrays]:
            for run in _inputs.read_runs(session, inputs, _inputs.Feeding(fit, bgr, nchw, shape), advance):
                running.append(run)
                yield run.arrays
                running.clear()

        with _files.new_file(path, force, read_files) as draft:
            try:
                recording = rz.record(model, runs(), draft, **options)
            except rz.InputError as error:
                raise (_inputs.refusal(error, running[0]) if running else error) from None
    if as_json:
        made_on = {"backend": recording.backend, "soc": recording.soc, "runtime": recording.runtime}
        print_json({"model": model, **made_on, "runs": len(recording.runs), "saved": path})
        return
    say(f"Recorded {count(len(recording.runs), 'run')} in {path}.")
    if recording.backend == "mock":
        note("the mock answered, so these are not an NPU's numbers. Record on a board.")
        if path == model.with_suffix(".rknnrec"):
            note("while that file is there, the mock answers only these inputs.")
