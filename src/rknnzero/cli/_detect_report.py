"""What `detect` prints: each frame's boxes as they come, and at the end how it went."""

from __future__ import annotations

import contextlib
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rknnzero import vision

from ._detect_sources import Origin
from ._model import count
from ._output import print_json, printable, progress, report

_ENGINES = {"rga": "RGA", "cpu": "the CPU"}


class Report:
    def __init__(self, backend: str, as_json: bool, quiet: bool) -> None:
        self._backend, self._as_json, self._quiet = backend, as_json, quiet
        self.frames = self._boxes = 0
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._engines: Counter[str] = Counter()
        self._reason: str | None = None
        self._start = self._end = 0.0

    def progress(self, total: Callable[[], int | None]) -> contextlib.AbstractContextManager[Callable[..., None]]:
        """A bar, unless the boxes themselves go to the terminal."""
        if sys.stderr.isatty() and (self._quiet or not sys.stdout.isatty()):
            return progress("Detecting", total(), counted=True)
        return contextlib.nullcontext(lambda: None)

    @contextlib.contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._end = time.perf_counter()
        self._seconds[stage] += self._end - start

    def add(self, origin: Origin, result: vision.Result) -> None:
        self._end = time.perf_counter()
        if not self.frames:  # from when the first frame came, since a camera may take seconds to start
            self._start = self._end - sum(result.times)
        self.frames += 1
        self._boxes += len(result.detections)
        for stage, seconds in result.times._asdict().items():
            self._seconds[stage] += seconds
        self._engines[result.placement.engine] += 1
        self._reason = result.placement.reason or self._reason
        if self._quiet:
            return
        if self._as_json:
            print_json(_record(origin, result), one_line=True)
        elif origin.frame is None or result.detections:
            print(_text(origin, result.detections))
        sys.stdout.flush()

    def finish(self, sources: list[vision.SourceStatus], saved: list[Path]) -> None:
        seconds, dropped = self._end - self._start, sum(source.dropped for source in sources)
        fps = self.frames / seconds if seconds else 0.0
        stages = {stage: 1000 * total / self.frames for stage, total in self._seconds.items()}
        if self._as_json:
            summary = {
                "backend": self._backend,
                "frames": self.frames,
                "boxes": self._boxes,
                "dropped": dropped,
                "seconds": seconds,
                "fps": fps,
                "stage_ms": stages,
                "engines": self._engines,
                "cpu_reason": self._reason,
                "sources": [source._replace(error=source.error and str(source.error)) for source in sources],  # type: ignore[arg-type]
                "saved": saved,
            }
            print_json({"summary": summary}, one_line=True)
        lines = [f"{count(self.frames, 'frame')} in {seconds:.2f} s, {fps:.1f} a second, {dropped:,} dropped"]
        if self.frames:
            lines[0] += f", {self._boxes:,} box{'es' * (self._boxes != 1)}"
            times = ", ".join(f"{stage.replace('npu', 'NPU')} {value:.2f} ms" for stage, value in stages.items())
            lines.append(f"Each frame: {times}" + " (the mock's times are no board's)" * (self._backend == "mock"))
            engines = " and ".join(f"{_ENGINES[name]} ({count(n, 'frame')})" for name, n in self._engines.items())
            lines.append(f"Pixels by {engines}" + (f", because {self._reason}" if self._reason else ""))
        for source in sources if len(sources) > 1 else ():
            failure = f", failed: {source.error}" if source.error else ""
            lines.append(f"{source.name}: {count(source.frames, 'frame')}, {source.dropped:,} dropped{failure}")
        if saved:
            lines.append(f"Saved {saved[0]}" if len(saved) == 1 else f"Saved {len(saved):,} files in {saved[0].parent}")
        report("done", "\n".join(map(printable, lines)), "bold")


def _text(origin: Origin, found: vision.Detections) -> str:
    where = origin.name if origin.frame is None else f"{origin.name} frame {origin.frame}"
    names = [f"class {number}" for number in found.class_id] if found.class_name is None else found.class_name
    boxes = [
        f"{name} {confidence:.2f} at ({x1:.0f}, {y1:.0f}, {x2:.0f}, {y2:.0f})"
        for name, confidence, (x1, y1, x2, y2) in zip(names, found.confidence.tolist(), found.xyxy.tolist())
    ]
    return "\n".join(printable(f"{where}: {box}") for box in boxes or ["nothing found"])


def _record(origin: Origin, result: vision.Result) -> dict[str, Any]:
    found, frame = result.detections, result.frame
    columns = {
        "xyxy": found.xyxy.astype(np.float64).round(2).tolist(),
        "confidence": found.confidence.astype(np.float64).round(4).tolist(),
        "class_id": found.class_id.tolist(),
        "class_name": [None] * len(found) if found.class_name is None else found.class_name.tolist(),
    }
    if found.keypoints is not None:
        columns["keypoints"] = found.keypoints.astype(np.float64).round(3).tolist()
    return {
        **origin._asdict(),
        "timestamp": frame.timestamp,
        "dropped": result.dropped,
        "width": frame.width,
        "height": frame.height,
        "detections": [dict(zip(columns, row)) for row in zip(*columns.values())],
    }
