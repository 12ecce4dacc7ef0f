"""`rknnzero verify`."""

import filecmp
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Optional

import typer

import rknnzero as rz

from . import _inputs, _references
from ._comparison import Comparison, compare, worst
from ._inputs import Arrays, Feeding, Run
from ._model import BackendOption, ModelArgument, count, dims, note, session_options
from ._output import ExitCode, JsonOption, plain, print_json, print_table, progress, say
from ._pictures import Fit

Pair = tuple[Arrays, Arrays]  # one run's outputs, and the reference's


def verify(
    model: ModelArgument,
    inputs: Annotated[Optional[list[str]], typer.Argument(help=_inputs.INPUTS_HELP, show_default=False)] = None,
    against: Annotated[
        Optional[str],
        typer.Option(
            metavar="WHAT", help="A .onnx file, a recording, or rknnlite. By default NAME.onnx, by the model."
        ),
    ] = None,
    min_cosine: Annotated[float, typer.Option(metavar="X", help="The least cosine similarity that passes.")] = 0.99,
    max_error: Annotated[
        Optional[float], typer.Option(metavar="X", help="The largest difference in any value that passes.")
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
    limit = math.inf if max_error is None else max_error
    if not (0 <= min_cosine <= 1 and limit >= 0):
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
            pairs = _with_recording(session, recording, advance)
        elif kind == "onnx":
            graph = _references.OnnxGraph(Path(reference), description)
            pairs = ((dict(_inputs.infer(session, run).items()), graph(_inputs.as_fed(session))) for run in runs)
        else:
            pairs = _with_rknnlite(session, model, runs)
        comparisons, flat = _compare_all(pairs)
    if flat:
        notes.append(f"the reference has one value throughout {', '.join(map(repr, flat))}, which proves little.")
    if session.backend_name == "mock":
        notes.append(_mock_note(model, kind, reference))
    outputs = [
        {"name": name, **worst(each)._asdict(), "passed": worst(each).passes(min_cosine, limit)}
        for name, each in comparisons.items()
    ]
    result = {
        "model": model,
        "backend": session.backend_name,
        "against": {"kind": kind, "name": reference},
        "runs": len(comparisons[session.outputs.names[0]]),
        "min_cosine": min_cosine,
        "max_error": max_error,
        "outputs": outputs,
        "passed": all(output["passed"] for output in outputs),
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


def _with_recording(session: rz.Session, recording: rz.Recording, advance: Callable[[], None]) -> Iterator[Pair]:
    for run in recording.runs:
        yield dict(session.run(run.inputs).items()), run.outputs
        advance()


def _with_rknnlite(session: rz.Session, model: Path, runs: Iterable[Run]) -> Iterator[Pair]:
    ours, fed = [], []
    for run in runs:
        ours.append(dict(_inputs.infer(session, run).items()))
        fed.append(_inputs.as_fed(session))
    session.close()  # a large model may not fit twice
    for number, theirs in enumerate(_references.ask_rknnlite(model, fed, session.outputs.names)):
        yield ours[number], theirs


def _compare_all(pairs: Iterable[Pair]) -> tuple[dict[str, list[Comparison]], list[str]]:
    """Each output's comparisons, and the outputs whose reference never varies."""
    comparisons: dict[str, list[Comparison]] = {}
    extremes: dict[str, set[float]] = {}
    for ours, theirs in pairs:
        for name, output in ours.items():
            reference = theirs[name]
            if output.squeeze().shape != reference.squeeze().shape:
                shapes = f"{dims(output.shape)}, and the reference's is {dims(reference.shape)}"
                raise rz.InputError(f"output {name!r} is {shapes}. Compare with what the model was made from")
            comparisons.setdefault(name, []).append(compare(output, reference))
            if reference.size > 1:
                extremes.setdefault(name, set()).update((float(reference.min()), float(reference.max())))
    return comparisons, [name for name, values in extremes.items() if len(values) == 1]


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
    rows = [
        (
            plain(output["name"], "cyan"),
            f"{output['cosine']:.6f}",
            f"{output['max_error']:.4g}",
            f"{output['gain']:.3f}",
            plain("ok", "green") if output["passed"] else plain("differs", "bold red"),
        )
        for output in result["outputs"]
    ]
    print_table(("output", ">cosine", ">largest error", ">gain", ""), rows, indent=2)
    say()
    needs = f"a cosine of {result['min_cosine']:g} or more and a gain near 1"
    if result["max_error"] is not None:
        needs += f", with no error above {result['max_error']:g}"
    if result["passed"]:
        say(plain("Passed", "bold green"), f": every output has {needs}.")
    else:
        say(plain("Failed", "bold red"), f": every output needs {needs}.")
    for message in result["notes"]:
        note(message)
