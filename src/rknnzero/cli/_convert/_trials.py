"""The arrays that the toolkit calibrates on, and those that the result is checked on."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from .._model import count, dims
from .._output import progress
from ._graph import Shapes, noise
from ._plan import Plan
from ._samples import MOST_FILES, OtherShapeError, Reader, Sample, as_fed, is_picture, spread

_MOST_TRIALS = 8  # the simulator takes seconds for each
_FEW_SAMPLES = 10


def write_calibration(plan: Plan, reader: Reader, files: Sequence[list[Path]], folder: Path, notes: list[str]) -> int:
    """Write dataset.txt and its arrays, which the toolkit wants in the graph's layout. Returns how many samples."""
    lines: list[str] = []
    with progress("Reading the calibration set", len(files)) as advance:
        for group in files:
            for sample in spread(list(reader.read(group, plan.largest)), MOST_FILES // len(files)):
                names = [f"calibration{len(lines)}_{position}.npy" for position in range(len(sample))]
                for name, array in zip(names, sample):
                    np.save(
                        folder / name, np.ascontiguousarray(array.transpose(0, 3, 1, 2)) if array.ndim == 4 else array
                    )
                lines.append(" ".join(names))
                _check_range(plan, sample, group[0], notes)
            advance()
    (folder / "dataset.txt").write_text("\n".join(lines) + "\n")
    if len(lines) < _FEW_SAMPLES:
        notes.append(
            f"calibrated on only {count(len(lines), 'sample')}. Values beyond theirs are clipped: give 20 or more."
        )
    return len(lines)


def _check_range(plan: Plan, sample: Sample, file: Path, notes: list[str]) -> None:
    warning = "seems normalised already, and --mean and --std are applied to it again. Give raw values."
    for each, array in zip(plan.graph.inputs, sample):
        small = array.dtype.kind == "f" and 0 < np.abs(array).max() < 4
        if small and min(plan.std.get(each.name, [1])) > 16 and not any(note.endswith(warning) for note in notes):
            notes.append(f"{file} {warning}")


def choose_trials(
    plan: Plan, reader: Reader, files: Sequence[list[Path]], batch: int, notes: list[str]
) -> list[Sample]:
    """Whole batches at each of the model's shapes, the largest first."""
    trials, refusal = [], None
    for shapes in dict.fromkeys([plan.largest, *plan.shapes]):
        most = _MOST_TRIALS if shapes == plan.largest else 2
        samples = [] if files else list(_noise(plan, shapes))
        for group in spread(files, most):
            try:
                samples += spread(list(reader.read(group, shapes)), max(1, most // len(files)))
            except OtherShapeError as error:
                refusal = error
                if len(plan.shapes) == 1:
                    raise
        if not samples:
            notes.append(f"no sample has the shape {', '.join(map(dims, shapes))}, so that one was not checked.")
        filled = itertools.cycle(samples)
        for _ in range(0, len(samples), batch):
            rows = list(itertools.islice(filled, batch))
            trials.append(rows[0] if batch == 1 else [np.concatenate(parts) for parts in zip(*rows)])
    if refusal and not trials:
        raise refusal
    if not files:
        notes.append("the check ran on noise. For a better one, give real inputs with --samples.")
    return trials


def _noise(plan: Plan, shapes: Shapes) -> Iterator[Sample]:
    inputs = plan.graph.inputs
    sample = noise(inputs, tuple(map(as_fed, shapes)))
    for position, (each, shape) in enumerate(zip(inputs, shapes)):
        if each.dtype.kind == "f":
            pixels = is_picture(shape) and (each.name in plan.mean or each.name in plan.std)
            values = sample[position].astype(np.float32)
            sample[position] = (values * 255).astype(np.uint8) if pixels else values
        elif each.dtype == np.uint8:
            sample[position] = np.random.default_rng(0).integers(0, 256, as_fed(shape), np.uint8)
    yield sample
