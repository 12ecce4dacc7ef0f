"""What only a board can settle about RGA."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz
from rknnzero import memory, vision

from ._network import Bench, WrongNumbersError, check

# Of 255. RGA's filters are not OpenCV's, and RGA3 shrinks one source pixel late: on photographs the engines were
# measured to differ by 4.5 on average. Where a picture is flat, only rounding may differ.
MEAN_TOLERANCE, FLAT_TOLERANCE = 8, 4
_PATCH = 48  # pixels, each way
_FRAMES = 300
_CASES: list[tuple[str, tuple[int, int], dict[str, Any], dict[str, Any]]] = [
    # The format, the patches across and down, and the options of the frame and of fit.
    ("nv12", (6, 2), {}, {}),
    ("nv12", (6, 2), {"colorspace": "bt709"}, {"order": "bgr"}),
    ("nv12", (5, 3), {"full_range": True}, {}),
    ("nv21", (6, 2), {}, {"region": (62, 34, 134, 64), "mode": "stretch"}),
    ("yuyv", (4, 3), {}, {"mode": "crop"}),
    ("bgr", (5, 3), {}, {}),
]


def rga_pixels(bench: Bench) -> str:
    """Does RGA draw what the CPU does, in the same place and colours?"""
    means = []
    with _session(bench) as session:
        for format, patches, color, options in _CASES:
            with _patchwork(bench, format, *patches, color) as frame:
                drawn = []
                for engine in ("rga", "cpu"):
                    session.inputs[0].array[...] = 0
                    vision.fit(frame, session.inputs[0], engine=engine, **options)
                    drawn.append(session.inputs[0].numpy()[0])
            means.append(compare(drawn[0], drawn[1], f"for {format} with {color | options}"))
    return f"{' and '.join(dict.fromkeys(vision.rga_facts().cores))}: they differ by up to {max(means):.1f} on average"


def rga_frames(bench: Bench) -> None:
    """Does the NPU see each frame from RGA, and its bars, also between writes by the CPU?"""
    with _session(bench) as session:
        tensor = session.inputs[0]
        _, height, width, _ = tensor.shape
        buffer = _source(bench).allocate(height * (width - 16) * 3)
        with vision.Frame.from_fd(buffer, width=width - 16, height=height, format="rgb") as frame:
            for turn in range(_FRAMES):
                if turn % 7 == 0:
                    bench.check_runs(session, 1)
                image = bench.image(tensor.shape)
                image[:, :, :8] = image[:, :, -8:] = 114
                with buffer.cpu_access() as data:
                    data[:] = image[:, :, 8:-8].ravel()
                vision.fit(frame, tensor, engine="rga")
                session.invoke()
                check(session.outputs[0].numpy(), image)


def compare(by_rga: NDArray[Any], by_cpu: NDArray[Any], case: str) -> float:
    """The mean difference, if it is small enough."""
    difference = np.abs(by_rga - by_cpu)
    axes: Any = (0, 1)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(by_cpu, [(3, 3), (3, 3), (0, 0)], "edge"), (7, 7), axes)
    mean, flat = float(difference.mean()), difference[np.ptp(around, axis=(3, 4)).max(2) <= 1].max()
    if mean > MEAN_TOLERANCE or flat > FLAT_TOLERANCE:
        raise WrongNumbersError(f"{case} they differ by {mean:.1f} on average, and by up to {flat:.0f} in flat areas")
    return mean


def _source(bench: Bench) -> memory.Allocator:
    facts = vision.rga_facts()
    if facts.problem:
        raise rz.UnsupportedError(facts.problem)
    if facts.needs_low_memory and "RGA3" not in facts.cores:
        return memory.DmaHeap(below_4gib=True, backend=bench.backend)
    return memory.default_source(bench.backend)


def _session(bench: Bench) -> rz.Session:
    return bench.session("picture", allocator=_source(bench))


def _patchwork(bench: Bench, format: str, across: int, down: int, color: dict[str, Any]) -> vision.Frame:
    """Squares of random colours. In a YUV format the three channels are taken for Y, U and V."""
    pixels = bench.random.integers(72, 184, (down, across, 3), np.uint8).repeat(_PATCH, 0).repeat(_PATCH, 1)
    height, width, _ = pixels.shape
    if format == "yuyv":
        pixels = pixels[:, ::2, [0, 1, 0, 2]]
    elif format != "bgr":
        pixels = np.concatenate([pixels[:, :, 0], pixels[::2, ::2, 1:].reshape(-1, width)])
    with _source(bench).allocate(pixels.size) as buffer:
        with buffer.cpu_access() as data:
            data[:] = pixels.ravel()
        return vision.Frame.from_fd(buffer, width=width, height=height, format=format, **color)
