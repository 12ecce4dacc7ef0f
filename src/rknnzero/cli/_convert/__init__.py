"""`rknnzero convert`. The modules that need onnx are imported only when it runs."""

import collections
import contextlib
import enum
import importlib.util
import re
import shlex
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Optional

import typer
import typer.core

import rknnzero as rz

from .. import _inputs, _verdict
from .._model import count, note
from .._output import ExitCode, JsonOption, plain, print_json, say
from . import _environment
from ._request import Request

Texts = Optional[list[str]]

_INPUTS, _DETECTORS = "Inputs", "Detectors"
_MOST_NAMED = 3


class Fit(str, enum.Enum):
    LETTERBOX = "letterbox"
    STRETCH = "stretch"
    CROP = "crop"
    RESIZE = "resize"  # as `run` and `verify` call stretching


class Command(typer.core.TyperCommand):
    """Also takes `--mean 0 0 0`, which is how most tools spell it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        joined: list[str] = []
        for word in args:
            if joined[-2:-1] in (["--mean"], ["--std"]) and re.fullmatch(r"-?[0-9.]+(e-?[0-9]+)?[,\]]?", word):
                joined[-1] += f" {word}"
            else:
                joined.append(word)
        return super().parse_args(ctx, joined)


def _option(*names: str, metavar: Optional[str] = None, help: str, panel: Optional[str] = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


def convert(
    model: Annotated[Path, typer.Argument(help="A .onnx file.", show_default=False)],
    soc: Annotated[Texts, _option(metavar="NAME", help="A chip to compile for. Repeat it. By default rk3588.")] = None,
    out: Annotated[Optional[Path], _option(metavar="DIR", help="Where the files go. By default NAME-rknn.")] = None,
    calibration: Annotated[
        Optional[Path], _option(metavar="DIR", help="Pictures or arrays like the real ones. Makes int8, not float16.")
    ] = None,
    samples: Annotated[
        Optional[Path], _option(metavar="DIR", help="Inputs to check the result on. By default the calibration's.")
    ] = None,
    mean: Annotated[Texts, _option(metavar="R,G,B", help="Taken from pixels of 0 to 255.", panel=_INPUTS)] = None,
    std: Annotated[Texts, _option(metavar="R,G,B", help="What they are then divided by.", panel=_INPUTS)] = None,
    shape: Annotated[
        Texts, _option(metavar="1x3xHxW", help="Fixes free dimensions. Repeat it for a list of shapes.", panel=_INPUTS)
    ] = None,
    batch: Annotated[
        int, typer.Option(min=1, max=1024, metavar="N", help="Samples in a run.", rich_help_panel=_INPUTS)
    ] = 1,
    fit: Annotated[
        Optional[Fit], _option(help="By default letterbox for a detector, and otherwise stretch.", panel=_INPUTS)
    ] = None,
    bgr: _inputs.BgrOption = False,
    nchw: _inputs.NchwOption = False,
    head: Annotated[
        Optional[str], _option(metavar="KIND", help="The kind of head, if the graph does not tell.", panel=_DETECTORS)
    ] = None,
    labels: Annotated[
        Optional[Path], _option(metavar="FILE", help="The classes' names. By default the graph's.", panel=_DETECTORS)
    ] = None,
    keep_outputs: Annotated[bool, _option("--keep-outputs", help="Never cut the head.", panel=_DETECTORS)] = False,
    source: Annotated[
        Texts, _option(metavar="CAMERA", help="A camera or stream for the manifest's service.", panel=_DETECTORS)
    ] = None,
    settings: Annotated[
        Texts, _option("--set", metavar="NAME=VALUE", help="An option of the toolkit's config.")
    ] = None,
    force: Annotated[bool, _option("--force", help="Replace files that exist.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Compile an ONNX model with Rockchip's toolkit, check it, and write a manifest. Exits with 1 if it differs."""
    _environment.check_machine()
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "cv2"))):
        raise rz.UnsupportedError("convert needs onnx, onnxruntime and OpenCV. Run: pip install 'rknnzero[convert]'")
    from ._conversion import run_conversion

    request = Request(
        model=model,
        socs=soc or ["rk3588"],
        out=out or Path(f"{model.stem}-rknn"),
        mean=mean or (),
        std=std or (),
        calibration=calibration,
        samples=samples,
        shapes=shape or (),
        batch=batch,
        fit="stretch" if fit is Fit.RESIZE else fit.value if fit else "",
        bgr=bgr,
        nchw=nchw,
        head=head,
        labels=labels,
        keep_outputs=keep_outputs,
        sources=source or (),
        settings=settings or (),
        force=force,
    )
    with _tidy_on_signals():
        result = run_conversion(request)
    (print_json if as_json else _show)(result)
    if not result["passed"]:
        raise typer.Exit(ExitCode.FAILED)


@contextlib.contextmanager
def _tidy_on_signals() -> Iterator[None]:
    """A kill or a closed terminal ends the toolkit and removes the drafts, as Ctrl-C does."""
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


def _show(result: dict[str, Any]) -> None:
    for build in result["builds"]:
        about = [result["dtype"], *[f"{result['head']} head"] * bool(result["head"])]
        about.append(f"{count(build['check']['runs'], 'run')} in the toolkit's simulator against the ONNX graph")
        say(plain(build["model"], "bold"), plain(f"  {', '.join(about)}", "dim"))
        _verdict.show(build["check"])
        by_operator = collections.defaultdict(list)
        for layer in build["cpu_layers"]:
            by_operator[layer["operator"]].append(layer["name"])
        for operator, names in by_operator.items():
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            say(plain("On the CPU", "bold yellow"), f": {operator} ({', '.join(names[:_MOST_NAMED])}{more})")
        say()
    for message in result["notes"]:
        note(message)
    if result["passed"]:
        say("Next: ", shlex.join(["rknnzero", "deploy", "--manifest", str(result["manifest"]), "USER@BOARD"]))
