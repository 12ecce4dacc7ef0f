"""TOML from a file that a person saved, within limits, and tables whose mistakes name their key."""

from __future__ import annotations

import difflib
import json
import re
import stat
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .. import InputError, UnsupportedError

MAX_BYTES = 64 << 10
MAX_NESTING = 8

# Each alternative also takes an unclosed string, which keeps the scan linear. The parser then reports it.
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:[^\\]|\\.?)*?(?:"{3,5}|\Z)|"(?:[^"\\\n]|\\.?)*"?|''' + r"""'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?|#[^\n]*""",
    re.DOTALL,
)
_KINDS = {str: "a string", int: "a whole number", float: "a number", bool: "true or false", list: "a list"}
_REQUIRED: Any = object()


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib
    except ImportError:
        raise UnsupportedError("reading TOML before Python 3.11 needs tomli. Run: pip install tomli") from None

    text = _read_text(path)
    if _nesting(text) > MAX_NESTING:
        raise InputError(f"{path} nests lists, tables or dotted keys deeper than the limit of {MAX_NESTING}")
    try:
        return dict(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        hint = ". Write straight quotes, not curly ones" if re.search("[\u2018\u2019\u201c\u201d]", text) else ""
        hint += ". Replace its no-break spaces with plain ones" if "\xa0" in text else ""
        raise InputError(f"{path} is not valid TOML: {str(error)[:200]}{hint}") from None


def _read_text(path: Path) -> str:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for its writer
            raise OSError("it is a folder, a pipe or a device")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read ({reason}). Give the path of a manifest") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 10} KiB. List folders, not each file")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8") from None
    return re.sub(r"\r+\n?", "\n", text)


def _nesting(text: str) -> int:
    """Measured before parsing, which takes gigabytes and half a minute for one key of 64 KiB that is all dots."""
    depth, parts, deepest = 0, 1, 0
    for mark in re.findall(r"[][{}.=,\n]", _STRING_OR_COMMENT.sub("", text)):
        depth = max(0, depth + (mark in "[{") - (mark in "]}"))
        parts = parts + 1 if mark == "." else 1
        deepest = max(deepest, depth, parts)
    return deepest


def mistake(file: Path, key: str, reason: str) -> InputError:
    return InputError(f"{file}: {key}: {reason}")


def child_key(parent: str, name: str) -> str:
    written = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)
    return f"{parent}.{written}" if parent else written


class Table:
    def __init__(self, file: Path, values: dict[str, Any], key: str = "") -> None:
        self.file = file
        self.values = values
        self.key = key

    def mistake(self, name: str, reason: str) -> InputError:
        return mistake(self.file, child_key(self.key, name), reason)

    def allow_only(self, names: Iterable[str]) -> None:
        known = sorted(names)
        for name in self.values:
            if name not in known:
                close = difflib.get_close_matches(name[:100], known, 1)
                hint = f"Did you mean {close[0]}?" if close else f"The keys here are: {', '.join(known) or 'none'}"
                if self.key and not close:
                    hint += ". Top-level keys go above the first [table]"
                raise self.mistake(name, f"unknown key. {hint}")

    def get(self, name: str, kind: type, default: Any = _REQUIRED) -> Any:
        wanted = _KINDS.get(kind, "a table")
        if name not in self.values:
            if default is _REQUIRED:
                raise self.mistake(name, f"is missing. Add it, as {wanted}")
            return default
        value = self.values[name]
        if type(value) is not kind and (type(value), kind) != (int, float):
            found = "a table" if isinstance(value, dict) else _KINDS.get(type(value), "a date or time")
            raise self.mistake(name, f"must be {wanted}, not {found}")
        return value

    def number(self, name: str, kind: type, low: float, high: float, default: Any = _REQUIRED) -> Any:
        value = self.get(name, kind, default)
        if not low <= value <= high:
            raise self.mistake(name, f"must be from {low:g} to {high:g}")
        return kind(value)

    def text(self, name: str, default: Any = _REQUIRED) -> Any:
        value = self.get(name, str, default)
        if name in self.values and (not value or "\0" in value):
            raise self.mistake(name, "must not be empty or hold a NUL character")
        return value

    def texts(self, name: str, *, required: bool = False) -> tuple[str, ...]:
        values = self.get(name, list, _REQUIRED if required else [])
        if required and not values:
            raise self.mistake(name, "must not be empty")
        for position, value in enumerate(values, 1):
            if not isinstance(value, str) or "\0" in value:
                raise self.mistake(name, f"item {position} must be a string with no NUL character")
        return tuple(values)

    def table(self, name: str, default: Any = _REQUIRED) -> Table:
        return Table(self.file, self.get(name, dict, default), child_key(self.key, name))

    def tables(self, name: str) -> list[Table]:
        values = self.values.get(name)
        if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
            raise self.mistake(name, f"must be one or more [[{name}]] tables")
        return [Table(self.file, value, f"{name}[{position}]") for position, value in enumerate(values, 1)]
