"""The rules by which `verify` and `convert` judge a model's outputs against a reference."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz

from ._boxes import CONFIDENCE, Boxes
from ._comparison import USUAL_COSINE, Comparison, compare, worst
from ._inputs import Arrays
from ._model import dims, is_real
from ._output import plain, print_table, say
from ._parts import Part, smaller_parts

_DETECTOR_COSINE = 0.9  # its boxes are the finer test, and most of its cells are never read
_IDLE_SCORE = 0.1  # what a detector's score may be off by, where that makes or loses no box
_FLOAT16_STEP = 2**-10  # near 1
_FINE_STEP = 1 / 64  # at which probabilities still serve
_FEWEST_LEVELS = 16  # that a part needs for a step to count as mere rounding
_FEWEST_VALUES = 16  # whose spread says something
_UNRELATED = 0.5  # a cosine that no quantisation explains

_CALIBRATE = "Calibrate with more inputs like the real ones, or convert as float16"
_SAME_MODEL = "Check that the reference is this very model. On a board, run `rknnzero doctor MODEL`"


class Trial(NamedTuple):
    """One run."""

    input_shape: tuple[int, ...]  # of the first input
    ours: Arrays
    theirs: Arrays


class _Limits(NamedTuple):
    min_cosine: float
    max_error: float
    asked: bool  # a cosine that the user names is a floor: no rounding is forgiven below it
    detector: bool


def judge(
    description: rz.ModelDescription,
    trials: Iterable[Trial],
    min_cosine: float | None = None,
    max_error: float | None = None,
    head: str | None = None,
) -> dict[str, Any]:
    """The verdict, as it stands in a command's JSON."""
    boxes, runs = Boxes(description, head), 0
    outputs = [_Output(tensor) for tensor in description.outputs]
    for input_shape, ours, theirs in trials:
        runs += 1
        pairs = [output.aligned(ours[output.name], theirs[output.name]) for output in outputs]
        boxes.add(input_shape, *zip(*pairs))
        usual = _DETECTOR_COSINE if boxes.kind else USUAL_COSINE
        limits = _Limits(
            usual if min_cosine is None else min_cosine,
            math.inf if max_error is None else max_error,
            asked=min_cosine is not None,
            detector=bool(boxes.kind),
        )
        for output, pair in zip(outputs, pairs):
            output.add(*pair, limits)
    found, notes = boxes.result(), [boxes.note] if boxes.note else []
    if flat := [output.name for output in outputs if len(output.extremes) == 1]:
        notes.append(f"the reference has one value throughout {', '.join(map(repr, flat))}, which proves little.")
    if found and found["passed"] and not found["expected"]:
        notes.append(f"the reference finds no box above {CONFIDENCE}, which proves little. Give pictures with objects.")
    elif not found and (faint := [output.name for output in outputs if output.faint and output.name not in flat]):
        notes.append(
            f"the reference stays within {_FEWEST_LEVELS} steps of 0 in {', '.join(map(repr, faint))}, which proves "
            "little. If real inputs give no more, look for outliers in the calibration set."
        )
    problems = [f"output {output.name!r}: {output.problem}." for output in outputs if output.problem]
    if found and not found["passed"] and not boxes.fault:
        quantised = any(tensor.scale for tensor in description.outputs)
        advice = "" if problems else f" {_CALIBRATE if quantised else _SAME_MODEL}."
        problems.append(f"{found['problem']}.{advice}")
    elif boxes.fault and not any("lost" in problem for problem in problems):
        problems.append(f"{boxes.fault}.")
    return {
        "runs": runs,
        "min_cosine": limits.min_cosine,
        "max_error": max_error,
        "outputs": [output.result() for output in outputs],
        "boxes": found,
        "passed": not problems,
        "problems": problems,
        "notes": notes,
    }


class _Output:
    """One output, over all runs."""

    def __init__(self, tensor: rz.TensorDescription) -> None:
        self._tensor, self.name = tensor, tensor.name
        self._comparisons: list[Comparison] = []
        self._forgiven = False
        self.extremes: set[float] = set()
        self._small = True
        self.problem: str | None = None

    @property
    def faint(self) -> bool:
        """It passed only because rounding is as large as its values."""
        return self._small and self._forgiven and self.problem is None

    def aligned(self, ours: NDArray[Any], theirs: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Runtimes up to 1.5 add axes of length 1."""
        if ours.squeeze().shape != theirs.squeeze().shape:
            shapes = f"{dims(ours.shape)}, and the reference's is {dims(theirs.shape)}"
            raise rz.InputError(f"output {self.name!r} is {shapes}. Compare with what the model was made from")
        shape = min(ours.shape, theirs.shape, key=len) or (1,)
        return ours.reshape(shape), theirs.reshape(shape)

    def add(self, ours: NDArray[Any], theirs: NDArray[Any], limits: _Limits) -> None:
        whole = compare(ours, theirs)
        self._comparisons.append(whole)
        if theirs.size > 1:
            self.extremes.update((float(theirs.min()), float(theirs.max())))
        self._small &= _peak(theirs) < _FEWEST_LEVELS * self._step(theirs)
        self._forgiven |= not whole.passes(limits.min_cosine)
        self.problem = self.problem or self._problem(ours, theirs, whole, limits)

    def _step(self, theirs: NDArray[Any]) -> float:
        if not is_real(self._tensor):
            return 0.0
        return self._tensor.scale or (_FLOAT16_STEP if _could_be_probabilities(theirs) else 0.0)

    def _passes(self, ours: NDArray[Any], theirs: NDArray[Any], forgiven: float, limits: _Limits) -> bool:
        if limits.detector and _could_be_probabilities(theirs) and self._step(theirs) <= _FINE_STEP:
            forgiven = _IDLE_SCORE
        min_cosine = min(limits.min_cosine, USUAL_COSINE)
        return any(compare(ours, theirs, amount).passes(min_cosine) for amount in (0, forgiven))

    def _problem(self, ours: NDArray[Any], theirs: NDArray[Any], whole: Comparison, limits: _Limits) -> str | None:
        if math.isnan(whole.cosine):
            if np.isnan(theirs).any():
                return "the reference has NaN. Check the inputs, and the model's mean and std"
            return "it has NaN or infinity. float16 ends at 65504: check mean and std, or scale the graph's values down"
        step = self._step(theirs)
        if not whole.passes(limits.min_cosine) and (limits.asked or not self._passes(ours, theirs, step, limits)):
            return self._explained(ours, theirs, whole, limits)
        for part in () if _could_be_probabilities(theirs) else smaller_parts(theirs):  # those have one scale
            if problem := self._problem_in(part, ours, theirs, limits):
                return problem
        if limits.min_cosine >= USUAL_COSINE and is_real(self._tensor) and (hidden := _unseen(ours, theirs, step)):
            return f"{hidden}. {_CALIBRATE if self._tensor.scale else _SAME_MODEL}"
        if whole.max_error > limits.max_error:
            hint = f". Its step is {self._tensor.scale:.4g}" if self._tensor.scale else ""
            return f"a value is off by {whole.max_error:.4g}, and --max-error is {limits.max_error:g}{hint}"
        return None

    def _problem_in(self, part: Part, ours: NDArray[Any], theirs: NDArray[Any], limits: _Limits) -> str | None:
        got, wanted = part.of(ours), part.of(theirs)
        step, peak, scores = self._step(wanted), _peak(wanted), _could_be_probabilities(wanted)
        if not part.by_design:  # ordinary noise swamps a quiet channel, so only a gross fault counts
            lost = scores and step > 1 / 4
            forgiven = max(peak, 1) / _FEWEST_LEVELS if lost or not self._tensor.scale else math.inf
        elif scores and step <= _FINE_STEP:  # if they are small, the picture is empty
            lost, forgiven = False, step
        else:
            lost, forgiven = step * _FEWEST_LEVELS > peak, min(step, peak / _FEWEST_LEVELS)
        hopeless = part.by_design and scores and step * _FEWEST_LEVELS > 1 and not np.array_equal(got, wanted)
        if forgiven == math.inf or (not hopeless and self._passes(got, wanted, forgiven, limits)):
            return None
        if not lost:
            return f"in {part}, {self._explained(got, wanted, compare(got, wanted), limits)}"
        return (
            f"the {'scores' if scores else 'values'} in {part} are lost. They reach {peak:.3g}, and share one step of "
            f"{step:.3g} with values up to {_peak(theirs):.3g}. Give them an output of their own, as `rknnzero "
            "convert` does for Ultralytics' detectors, or convert as float16"
        )

    def _explained(self, ours: NDArray[Any], theirs: NDArray[Any], figures: Comparison, limits: _Limits) -> str:
        scale, dtype = self._tensor.scale, self._tensor.dtype
        if scale and dtype in ("int8", "int16", "uint8"):
            ends = (np.array([np.iinfo(dtype).min, np.iinfo(dtype).max]) - (self._tensor.zero_point or 0)) * scale
            clipped = theirs.min() < ends[0] - scale or theirs.max() > ends[1] + scale
            if clipped and self._passes(ours, theirs.clip(*ends), scale, limits):
                return (
                    f"it is clipped: it holds {ends[0]:.3g} to {ends[1]:.3g}, and the reference runs from "
                    f"{theirs.min():.3g} to {theirs.max():.3g}. Calibrate with inputs that reach such values"
                )
        if figures.cosine >= limits.min_cosine:
            what = f"it is {figures.gain:.3g} times as large as the reference"
        else:
            what = f"its cosine is {figures.cosine:.6g}, below {limits.min_cosine:g}"
        advice = [_SAME_MODEL] * (not scale or figures.cosine < _UNRELATED) + [_CALIBRATE] * bool(scale)
        return ". ".join([what, *advice])

    def result(self) -> dict[str, Any]:
        return {
            "name": self.name,
            **worst(self._comparisons)._asdict(),
            "step": self._tensor.scale,
            "passed": self.problem is None,
            "forgiven": self._forgiven and self.problem is None,
            "problem": self.problem,
        }


def _unseen(ours: NDArray[Any], theirs: NDArray[Any], step: float) -> str | None:
    """Gross faults that leave the cosine high: all lost but a common offset, or one class among many."""
    if not np.isfinite(theirs).all():
        return None
    ours, theirs, peak = ours.astype(np.float64), theirs.astype(np.float64), _peak(theirs)
    rounding = 4 * max(step, peak / 256)
    varies = theirs.size >= _FEWEST_VALUES and theirs.std() > rounding
    if varies and (cosine := compare(ours - ours.mean(), theirs - theirs.mean()).cosine) < _UNRELATED:
        return f"it has the reference's mean, but does not vary with it: around the mean its cosine is {cosine:.2f}"
    if theirs.ndim > 1 and theirs.size and theirs.size == len(theirs) * theirs.shape[1]:
        for got, wanted in zip(ours.reshape(len(ours), -1), theirs.reshape(len(theirs), -1)):
            if wanted.max() - wanted[got.argmax()] > max(rounding, peak / 4):
                return f"its highest value is number {got.argmax()}, and the reference's is clearly {wanted.argmax()}"
    return None


def _peak(values: NDArray[Any]) -> float:
    return float(np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=0))


def _could_be_probabilities(values: NDArray[Any]) -> bool:
    return bool(values.min(initial=0) >= 0 and values.max(initial=0) <= 1)


def show(verdict: dict[str, Any]) -> None:
    rows = [
        (
            plain(output["name"], "cyan"),
            f"{output['cosine']:.6f}",
            f"{output['max_error']:.4g}",
            f"{output['gain']:.3f}",
            plain("ok, within rounding" if output["forgiven"] else "ok", "green")
            if output["passed"]
            else plain("differs", "bold red"),
        )
        for output in verdict["outputs"]
    ]
    print_table(("output", ">cosine", ">largest error", ">gain", ""), rows, indent=2)
    if (boxes := verdict["boxes"]) and boxes["mean_iou"] is not None:
        say(
            f"  boxes: {boxes['found']} found, {boxes['expected']} expected, {boxes['lost']} lost, "
            f"{boxes['invented']} invented; mean IoU {boxes['mean_iou']:.3f}, "
            f"scores within {boxes['max_score_error']:.3f}"
        )
    say()
    if verdict["passed"]:
        same = "the boxes agree, and " if boxes and boxes["expected"] else ""
        cosine = f"a cosine of {verdict['min_cosine']:g} or more"
        but = ", but for rounding" * any(output["forgiven"] for output in verdict["outputs"])
        say(plain("Passed", "bold green"), f": {same}every output has {cosine} and a gain near 1{but}.")
    for problem in verdict["problems"]:
        say(plain("Failed", "bold red"), f": {problem}")
