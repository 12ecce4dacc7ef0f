"""`rknnzero detect`."""

import contextlib
import enum
import logging
import re
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Optional

import typer

import rknnzero as rz
from rknnzero import vision

from ._annotating import Saver
from ._detect_report import Report
from ._detect_sources import Sources
from ._model import BackendOption, count
from ._output import ExitCode, report, warn


class Mode(str, enum.Enum):
    LETTERBOX = "letterbox"
    STRETCH = "stretch"
    CROP = "crop"


def detect(
    model: Annotated[Path, typer.Argument(help="A .rknn file, or the folder that Ultralytics exports.")],
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Cameras, URLs, videos, pictures or folders of pictures.")
    ],
    head: Annotated[
        Optional[str], typer.Option(metavar="KIND", help="Such as yolov5, yolov8 or yolox, if the model does not tell.")
    ] = None,
    labels: Annotated[Optional[Path], typer.Option(metavar="FILE", help="Class names: lines of text, or YAML.")] = None,
    confidence: Annotated[float, typer.Option(help="The score that a box must exceed.")] = 0.25,
    iou: Annotated[float, typer.Option(help="Of boxes that overlap by more, keep the better.")] = 0.45,
    anchors: Annotated[
        Optional[str], typer.Option(metavar="W,H,...", help="The model's own anchors, from the finest scale on.")
    ] = None,
    logits: Annotated[bool, typer.Option("--logits", help="The model's scores still need their sigmoid.")] = False,
    fit: Annotated[Mode, typer.Option(help="How a picture gets the input's shape.")] = Mode.LETTERBOX,
    bgr: Annotated[bool, typer.Option("--bgr", help="The model takes BGR.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Play videos at their own speed, like cameras.")] = False,
    loop: Annotated[bool, typer.Option("--loop", help="Play videos like cameras, over and over.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Keep trying streams that cannot be opened yet.")] = False,
    frames: Annotated[Optional[int], typer.Option(min=1, metavar="N", help="Stop after so many frames.")] = None,
    save: Annotated[
        Optional[Path],
        typer.Option(metavar="PATH", help="Draw the boxes: a picture, a video, or a folder for several."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace those files if they exist.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no boxes.")] = False,
    backend: BackendOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each frame.")] = False,
) -> None:
    """Find objects in cameras, streams, videos and pictures."""
    given = Sources(sources)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_logging_to_stderr())
        detector = vision.Detector(
            model,
            head=head,
            labels=labels,
            confidence=confidence,
            iou=iou,
            anchors=None if anchors is None else _numbers(anchors),
            logits=logits or None,
            mode=fit.value,
            order="bgr" if bgr else "rgb",
            backend=backend.value if backend else None,
        )
        stack.enter_context(detector)
        saver = stack.enter_context(Saver(save, given, force)) if save else None
        results = Report(detector.pool.backend_name, as_json, quiet)
        watch = stack.enter_context(detector.watch(given.opened(wait, loop), live=given.liveness(live)))
        with (
            _Stop(watch) as stop,
            results.progress(lambda: frames or (None if loop else given.frame_count())) as advance,
        ):
            for result in stop.results():
                origin = given.origin_of(result, watch)
                if not results.frames:
                    where = "the mock" if detector.pool.backend_name == "mock" else "the NPU"
                    report("detecting", f"{count(len(sources), 'source')}, {detector.kind} head, on {where}", "dim")
                results.add(origin, result)
                if saver:
                    with results.timing("save"):
                        saver.add(origin, result)
                advance()
                if results.frames == frames:
                    break
        statuses = given.statuses(watch.sources)
        if not results.frames and not stop.signal and (errors := [each.error for each in statuses if each.error]):
            raise errors[0]
    results.finish(statuses, saver.saved if saver else [])
    if stop.signal == signal.SIGINT:
        raise typer.Exit(ExitCode.INTERRUPTED)
    if any(status.error for status in statuses):
        raise typer.Exit(ExitCode.FAILED)


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in re.split(r"[\s,;x()\[\]]+", text) if part]
    except ValueError:
        raise rz.InputError(f"--anchors takes numbers, such as 10,13,16,30,33,23 and so on, not {text!r}") from None


class _Warner(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


@contextlib.contextmanager
def _logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("rknnzero.vision"), _Warner(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Stop(contextlib.ExitStack):
    """Ctrl-C and SIGTERM are the usual end of a camera, so the first lets a frame be printed and saved whole."""

    def __init__(self, watch: vision.Watch) -> None:
        super().__init__()
        self.signal: Optional[int] = None
        self._watch, self._is_waiting = watch, False
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.callback(signal.signal, number, signal.signal(number, self._note))

    def results(self) -> Iterator[vision.Result]:
        with contextlib.suppress(KeyboardInterrupt):
            self._is_waiting = True
            while not self.signal and (result := next(self._watch, None)):
                self._is_waiting = False
                yield result
                self._is_waiting = True
        self._is_waiting = False

    def _note(self, number: int, _: object) -> None:
        is_second, self.signal = self.signal is not None, number
        if self._is_waiting or is_second:
            raise KeyboardInterrupt
