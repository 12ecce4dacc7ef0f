"""Runs in doctor's child process: loads a model, runs it, and leaves its outputs and a line of JSON for each stage."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import rknnzero as rz

STAGES, OUTPUTS = "stages.jsonl", "outputs.npz"
RUNS_PER_SHAPE = 3


def main(path: str, backend: str, options: str, folder: str) -> None:
    def report(**stage: object) -> None:
        with open(Path(folder, STAGES), "a") as file:
            print(json.dumps(stage), file=file)

    stage, start = "load", time.perf_counter()
    try:
        recorded = Path(path).with_suffix(".rknnrec")  # the mock replays it, and then has no answer for other inputs
        recording = rz.Recording.load(recorded) if backend == "mock" and recorded.is_file() else None
        dtypes: Any = recording.input_dtypes if recording else None
        with rz.Session(path, backend=backend, input_dtypes=dtypes, **json.loads(options)) as session:
            tensors = [*session.inputs, *session.outputs]
            did = f"{sum(tensor.zero_copy for tensor in tensors)} of {len(tensors)} tensors are zero-copy"
            steps = {t.name: t.quantization.scale if t.quantization else 0 for t in session.outputs}
            report(name=stage, did=did, seconds=time.perf_counter() - start, copying=session.copying, steps=steps)
            stage, seconds = "run", []
            outputs: list[Any] = []
            for inputs in RUNS_PER_SHAPE * [recording.runs[0].inputs] if recording else _made_up_inputs(session):
                start = time.perf_counter()
                outputs += session.run(inputs)
                seconds.append(time.perf_counter() - start)
            np.savez(Path(folder, OUTPUTS), *outputs)
            did = f"replayed a run of {recorded.name}" if recording else "ran on random inputs"
            report(name=stage, did=did, seconds=min(seconds))
            stage = "close"
    except rz.Error as error:
        report(name=stage, error=str(error), unsupported=isinstance(error, rz.UnsupportedError))


def _made_up_inputs(session: rz.Session) -> Iterator[dict[str, Any]]:
    """For each shape: one set, another, and the first again, so that a stale result shows."""
    random = np.random.default_rng(0)
    described = {tensor.name: tensor for tensor in session.description.inputs}
    for shapes in session.shapes:
        first, second = (
            {
                tensor.name: _values(random, tensor, shape, described.get(tensor.name))
                for tensor, shape in zip(session.inputs, shapes)
            }
            for _ in range(2)
        )
        yield from (first, second, first)


def _values(random: Any, tensor: rz.Tensor, shape: tuple[int, ...], about: rz.TensorDescription | None) -> Any:
    if tensor.dtype == np.uint8 and tensor.takes_pixels:
        return random.integers(0, 256, shape, np.uint8)
    if tensor.dtype.kind != "f":
        return random.integers(0, 2, shape).astype(tensor.dtype)  # a larger id could lie outside its table
    mean, std = (about.mean[0], about.std[0]) if about and about.mean and about.std else (0, 1)
    if scaled := tensor.quantization:
        return (random.uniform(-128, 127, shape) - scaled.zero_point) * scaled.scale * std + mean
    return random.uniform(0, 1, shape) * std + mean
