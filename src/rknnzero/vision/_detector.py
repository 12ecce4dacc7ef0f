"""A pool, `fit` and `Head` together."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from numpy.typing import ArrayLike

from .. import ModelError, Pool, Session, StateError, UnsupportedError
from ._checks import one_of
from ._detections import Detections
from ._fit import fit
from ._frame import Frame
from ._head import Head
from ._labels import Labels
from ._pictures import Picture, as_frame
from ._placement import MODES, Placement
from ._watching.lane import Found, Stages
from ._watching.results import Times
from ._watching.watch import Watch


class Detector:
    """Pictures and cameras in, boxes out, on every core. Any number of threads may use it.

    Args:
        model: As for `Pool`, which takes any other option. Also the folder that Ultralytics exports.
        head: The kind of head. This and the next six are as for `Head`.
        mode: As for `fit`, like `order` and `engine`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | bytearray | memoryview,
        *,
        head: str | None = None,
        labels: Labels | None = None,
        confidence: float = 0.25,
        iou: float = 0.45,
        anchors: ArrayLike | None = None,
        logits: bool | None = None,
        max_detections: int = 300,
        mode: str = "letterbox",
        order: str = "rgb",
        engine: str = "auto",
        **options: Any,
    ) -> None:
        one_of("mode", mode, MODES)
        one_of("order", order, ("rgb", "bgr"))
        one_of("engine", engine, ("auto", "rga", "cpu"))

        def make_head(session: Session) -> Head:
            if len(session.inputs) > 1 or not session.inputs[0].takes_pixels:
                raise UnsupportedError(
                    f"a Detector's model takes one picture of values from 0 to 255, not {list(session.inputs)}. If it "
                    "does take such a picture, pass input_dtypes='uint8'"
                )
            return Head(
                session,
                head,
                labels=labels,
                confidence=confidence,
                iou=iou,
                anchors=anchors,
                logits=logits,
                max_detections=max_detections,
            )

        self._watches: weakref.WeakSet[Watch] = weakref.WeakSet()
        self._pool = Pool(_model_in(model) if isinstance(model, (str, os.PathLike)) else model, **options)
        try:
            self._head = self._pool.call(make_head).result()
        except BaseException:
            self._pool.close(cancel=True)
            raise
        self._work = _Work(self._head, mode, order, engine)

    @property
    def kind(self) -> str:
        """Of the head."""
        return self._head.kind

    @property
    def labels(self) -> list[str] | None:
        return self._head.labels

    @property
    def pool(self) -> Pool:
        """For its `stats` and its `backend_name`. It closes with the detector."""
        return self._pool

    @property
    def closed(self) -> bool:
        return self._pool.closed

    def detect(self, picture: Picture, *, region: ArrayLike | None = None) -> Detections:
        """The boxes in an RGB array, a picture file or a `Frame`, which stays open. `region` is as for `fit`."""
        self._check_open()
        return self._pool.call(self._work.detect, as_frame(picture), region).result()

    def watch(self, sources: Any, live: bool | Sequence[bool | None] | None = None) -> Watch:
        """Results as they come, each source's in order. Sources take equal turns, and one that fails stops no other.

        A source is a camera's device or number, a URL, a video, a picture, a folder of pictures, a `Camera`, a
        `Video`, or any iterable of frames, arrays or pictures' paths. Give a list of them, or one.

        A live source is served its newest frame, and any other loses none. Cameras and streams are live. `live` says
        otherwise for URLs, videos and iterables: for all, or as a list. If every source fails, the loop raises.
        """
        self._check_open()
        watch = Watch(self._pool, Stages(self._work.fit, self._work.run), sources, live)
        self._watches.add(watch)
        return watch

    def close(self) -> None:
        """End every watch, and unload the model."""
        try:
            for watch in list(self._watches):
                watch.close()
        finally:
            self._pool.close()

    def __enter__(self) -> Detector:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise StateError("a Detector cannot be pickled or copied. Pass the model's path, and load it in each process")

    def __repr__(self) -> str:
        return f"<Detector: {self.kind} on {self._pool!r}>"

    def _check_open(self) -> None:
        if self.closed:
            raise StateError("this detector is closed")


class _Work:
    """What runs on the pool's workers. It does not refer to the detector, so one that is dropped unloads."""

    def __init__(self, head: Head, mode: str, order: str, engine: str) -> None:
        self._head, self._mode, self._order, self._engine = head, mode, order, engine

    def fit(self, session: Session, frame: Frame, region: ArrayLike | None = None) -> tuple[Placement, float]:
        start = time.perf_counter()
        placed = fit(frame, session.inputs[0], mode=self._mode, region=region, order=self._order, engine=self._engine)
        return placed, time.perf_counter() - start

    def run(self, session: Session, placement: Placement, fit_seconds: float) -> Found:
        start = time.perf_counter()
        session.invoke()
        ran = time.perf_counter()
        detections = self._head.read(placement, outputs=session.outputs)
        return detections, placement, Times(fit_seconds, ran - start, time.perf_counter() - ran)

    def detect(self, session: Session, frame: Frame, region: ArrayLike | None) -> Detections:
        return self.run(session, *self.fit(session, frame, region))[0]


def _model_in(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    if not os.path.isdir(path):
        return path
    models = sorted(file for file in Path(path).glob("*.rknn") if file.name[0] != ".")
    if len(models) != 1:
        raise ModelError(f"the folder {os.fsdecode(path)} holds {len(models)} .rknn files. Give the path of one")
    return models[0]
