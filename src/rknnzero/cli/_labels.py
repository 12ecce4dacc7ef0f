"""Labels files: one name on each line, in the order of the scores."""

import json
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import rknnzero as rz

# The first line end of UTF-16 text that has no BOM. A pair of zero bytes before it would mean UTF-32.
_UTF16_LINE_END = re.compile(rb"(?!\xff\xfe|\xfe\xff)(?:(?!\0\0)..){0,32768}?([\r\n]\0|\0[\r\n])", re.DOTALL)


def read_labels(path: Path) -> list[str]:
    data = path.read_bytes()
    # Without a BOM, json goes by the first character and takes it to be ASCII. A label need not be, but a line end is.
    line_end = _UTF16_LINE_END.match(data)
    try:
        text = data.decode(json.detect_encoding(line_end[1] if line_end else data))
    except UnicodeDecodeError as error:
        if b"\0\0\0" in data:
            raise _not_text(path) from None
        # The legacy code pages cannot be told apart, and a wrong guess would print wrong names.
        line, encoding = len(_lines(error.object[: error.start].decode(error.encoding))), error.encoding.upper()
        raise rz.InputError(f"line {line} of {path} is not {encoding} text. Save the file as UTF-8") from None
    if "\0" in text:
        raise _not_text(path)
    text = unicodedata.normalize("NFC", text).replace("\ufeff", "").rstrip().removesuffix("\x1a")
    if not text.strip():
        raise rz.InputError(f"{path} is empty. Give a file with one label on each line")
    return [line.strip() for line in _lines(text.rstrip())]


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


def _not_text(path: Path) -> rz.InputError:
    return rz.InputError(f"{path} is not a text file. Give a file with one label on each line")


def _lines(text: str) -> list[str]:
    return re.split(r"\r*\n|\r", text)
