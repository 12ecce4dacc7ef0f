"""Which outputs of a classifier a list of labels belongs to."""

from collections.abc import Mapping
from pathlib import Path

import rknnzero as rz


def match_labels(path: Path, labels: list[str], classes: Mapping[str, int]) -> dict[str, list[str]]:
    """The labels of each output that has as many scores. `classes` is the number of scores by output."""
    # A blank line is a class without a name, unless the count says that it is only spacing.
    for reading in (labels, [label for label in labels if label]):
        if matched := {name: reading for name, number in classes.items() if number == len(reading)}:
            return matched
    if not classes:
        raise rz.InputError("no output of this model is a row of scores, so labels do not apply. Use --save instead")
    have = " and ".join(f"{name!r} has {number} scores" for name, number in classes.items())
    advice = "Give the labels that the model was trained with, one on each line"
    if len(labels) - 1 in classes.values():
        advice = f"If its first line, {labels[0]!r}, is a heading or a background class, remove it"
    elif len(labels) + 1 in classes.values():
        advice = "If the model has a background class, add a line for it, usually the first"
    raise rz.InputError(f"{path} has {len(labels)} labels, and output {have}. {advice}")
