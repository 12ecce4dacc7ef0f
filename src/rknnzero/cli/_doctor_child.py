"""Runs in doctor's child process: loads a model, runs it once, and reports each stage as a line of JSON."""

import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

import rknnzero as rz


def main(path: str, backend: str, report_fd: str) -> None:
    def report(**stage: object) -> None:
        os.write(int(report_fd), json.dumps(stage).encode() + b"\n")

    stage, start = "load", time.perf_counter()
    try:
        recorded = Path(path).with_suffix(".rknnrec")  # the mock replays it, and then has no answer for zeros
        recording = rz.Recording.load(recorded) if backend == "mock" and recorded.is_file() else None
        dtypes: Any = recording.input_dtypes if recording else None
        with rz.Session(path, backend=backend, input_dtypes=dtypes) as session:
            tensors = [*session.inputs, *session.outputs]
            did = f"{sum(tensor.zero_copy for tensor in tensors)} of {len(tensors)} tensors are zero-copy"
            report(name=stage, did=did, seconds=time.perf_counter() - start)
            stage, start = "run", time.perf_counter()
            if recording and recording.runs:
                session.run(recording.runs[0].inputs)
                did = f"replayed a run of {recorded.name}"
            else:
                session.run(*(np.zeros(tensor.shape, tensor.dtype) for tensor in session.inputs))
                did = "ran once on zeros"
            report(name=stage, did=did, seconds=time.perf_counter() - start)
            stage = "close"
    except rz.Error as error:
        report(name=stage, error=str(error))
