"""`rknnzero verify`."""

import filecmp
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Optional

import typer

import rknnzero as rz

from . import _inputs, _references, _verdict
from ._inputs import Feeding, Run
from ._model import BackendOption, ModelArgument, count, note, session_options
from ._output import ExitCode, JsonOption, plain, print_json, progress, say
from ._pictures import Fit
from ._verdict import Trial


def verify(
    model: ModelArgument,
    inputs: Annotated[Optional[list[str]], typer.Argument(help=_inputs.INPUTS_HELP, show_default=False)] = None,
    against: Annotated[
        Optional[str],
        typer.Option(
            metavar="WHAT", help="A .onnx file, a recording, or rknnlite. By default NAME.onnx, by the model."
        ),
    ] = None,
    min_cosine: Annotated[
        Optional[float],
        typer.Option(
            metavar="X", help="The least cosine that passes. By default 0.99, or 0.9 for a detector, after rounding."
        ),
    ] = None,
    max_error: Annotated[
        Optional[float], typer.Option(metavar="X", help="The largest difference in any value that passes.")
    ] = None,
    head: Annotated[
        Optional[str], typer.Option(metavar="KIND", help="A detector's kind of head, if the model does not tell.")
    ] = None,
    fit: _inputs.FitOption = Fit.RESIZE,
    bgr: _inputs.BgrOption = False,
    nchw: _inputs.NchwOption = False,
    float_inputs: _inputs.FloatInputsOption = False,
    shape: _inputs.ShapeOption = None,
    backend: BackendOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the outputs with the ONNX graph, a recording or RKNNLite. Exits with 1 if they differ."""
    if not (0 <= (min_cosine or 0) <= 1 and (max_error or 0) >= 0):
        raise rz.InputError("--min-cosine runs from 0 to 1, and --max-error from 0 up")
    description = rz.describe(model)
    kind, reference = _reference(model, against)
    options = session_options(model, backend, float_inputs)
    notes = []
    if kind == "recording":
        recording = rz.Recording.load(reference)
        recording.check_model(model)
        if inputs:
            raise rz.InputError("a recording brings its own inputs. Leave out the files")
        options["input_dtypes"] = recording.input_dtypes
        if recording.backend == "mock":
            notes.append("the recording was made on the mock, not on an NPU.")
    elif not inputs:
        notes.append("the input was noise, on which a quantised model can stray. Give real inputs.")
    total = len(recording.runs) if kind == "recording" else len(inputs or ()) or None
    with progress("Comparing", total) as advance, rz.Session(model, **options) as session:
        feeding = Feeding(fit, bgr, nchw, shape)
        runs = _inputs.read_runs(session, inputs, feeding, advance) if inputs else [_inputs.noise(session, shape)]
        if kind == "recording":
            trials = _with_recording(session, recording, advance)
        elif kind == "onnx":
            graph = _references.OnnxGraph(Path(reference), description)
            trials = _with_graph(session, graph, runs)
        else:
            trials = _with_rknnlite(session, model, runs)
        verdict = _verdict.judge(_as_loaded(session), trials, min_cosine, max_error, head)
    notes += verdict["notes"]
    if session.backend_name == "mock":
        notes.append(_mock_note(model, kind, reference))
    result = {
        "model": model,
        "backend": session.backend_name,
        "against": {"kind": kind, "name": reference},
        **verdict,
        "notes": notes,
    }
    (print_json if as_json else _show)(result)
    if not result["passed"]:
        raise typer.Exit(ExitCode.FAILED)


def _reference(model: Path, against: Optional[str]) -> tuple[str, str]:
    """Its kind and its name."""
    if against and against.lower() == "rknnlite":
        _references.require_rknnlite()
        return "rknnlite", "RKNNLite"
    path = model.with_suffix(".onnx") if against is None else Path(against)
    if not path.is_file():
        raise rz.InputError(f"there is no file {path}. Give --against a .onnx file, a recording, or rknnlite")
    return "onnx" if path.suffix.lower() == ".onnx" else "recording", str(path)


def _as_loaded(session: rz.Session) -> rz.ModelDescription:
    """The runtime knows each output's step, where an old file does not state it."""
    outputs = [
        about._replace(scale=known.scale, zero_point=known.zero_point) if (known := tensor.quantization) else about
        for about, tensor in zip(session.description.outputs, session.outputs)
    ]
    return session.description._replace(outputs=tuple(outputs))


def _with_graph(session: rz.Session, graph: _references.OnnxGraph, runs: Iterable[Run]) -> Iterator[Trial]:
    for run in runs:
        ours = dict(_inputs.infer(session, run).items())
        yield Trial(session.inputs[0].shape, ours, graph(_inputs.as_fed(session)))


def _with_recording(session: rz.Session, recording: rz.Recording, advance: Callable[[], None]) -> Iterator[Trial]:
    for run in recording.runs:
        ours = dict(session.run(run.inputs).items())
        yield Trial(session.inputs[0].shape, ours, dict(run.outputs))
        advance()


def _with_rknnlite(session: rz.Session, model: Path, runs: Iterable[Run]) -> Iterator[Trial]:
    ours, fed = [], []
    for run in runs:
        ours.append(dict(_inputs.infer(session, run).items()))
        fed.append(_inputs.as_fed(session))
    first = session.inputs.names[0]
    session.close()  # a large model may not fit twice
    for number, theirs in enumerate(_references.ask_rknnlite(model, fed, session.outputs.names)):
        yield Trial(fed[number][first].shape, ours[number], theirs)


def _mock_note(model: Path, kind: str, reference: str) -> str:
    beside = model.with_suffix(".rknnrec")  # in the order in which the mock looks
    if not beside.is_file():
        beside = model.with_suffix(".onnx")
    if kind != "rknnlite" and beside.is_file() and filecmp.cmp(beside, reference, shallow=False):
        return "the mock answers from this very file, so this proves little. Verify on a board."
    return "the mock answered, so this says nothing about an NPU here."


def _show(result: dict[str, Any]) -> None:
    runs = count(result["runs"], "run")
    summary = f"  against {result['against']['name']}, {'worst of ' * (result['runs'] > 1)}{runs}"
    say(plain(result["model"], "bold"), plain(summary, "dim"))
    _verdict.show(result)
    for message in result["notes"]:
        note(message)
