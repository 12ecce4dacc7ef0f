"""What a model's custom string says of its head and labels. docs/detection.md has the format."""

from __future__ import annotations

import json
from typing import NamedTuple

from numpy.typing import ArrayLike

from ... import InputError, ModelError, UnsupportedError
from .._labels import Labels, labels_from
from .choice import checked_kind
from .family import Floats
from .options import checked_anchors, checked_logits

_VERSION = 1
_MOST_BYTES = 1023  # the toolkit's limit


class Notes(NamedTuple):
    kind: str | None = None
    labels: list[str] | None = None
    anchors: Floats | None = None
    logits: bool | None = None


def custom_string(
    kind: str | None, *, labels: Labels | None = None, anchors: ArrayLike | None = None, logits: bool | None = None
) -> str:
    """The text to give the toolkit as `custom_string`, so that `Head` needs none of these arguments for the model."""
    sizes = checked_anchors(anchors)
    fields = {
        "rknnzero": _VERSION,
        "head": None if kind is None else checked_kind(kind),
        "anchors": None if sizes is None else [float(f"{size:.6g}") for size in sizes],
        "logits": checked_logits(logits),
        "labels": None if labels is None else labels_from(labels),
    }
    present = {name: value for name, value in fields.items() if value is not None}
    text = json.dumps(present, ensure_ascii=False, separators=(",", ":"))
    if (size := len(text.encode())) > _MOST_BYTES:
        raise InputError(
            f"with these labels the custom string has {size} bytes, and a model holds {_MOST_BYTES}. Leave them out, "
            "and give them when the model is loaded"
        )
    return text


def read_notes(text: str) -> Notes:
    """A custom string of any other form is its author's own, and says nothing."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return Notes()
    if not isinstance(fields, dict) or "rknnzero" not in fields:
        return Notes()
    if fields["rknnzero"] != _VERSION:
        raise UnsupportedError(f"the model describes its head in format {fields['rknnzero']!r}. Update rknnzero")
    kind, labels = fields.get("head"), fields.get("labels")
    try:
        if isinstance(labels, str):  # never a path, since a model is not to choose files to read
            raise InputError("labels must be a list")
        return Notes(
            None if kind is None else checked_kind(kind),
            None if labels is None else labels_from(labels),
            checked_anchors(fields.get("anchors")),
            checked_logits(fields.get("logits")),
        )
    except InputError as error:
        raise ModelError(f"the model's custom string is wrong, or from a newer rknnzero: {error}") from None
