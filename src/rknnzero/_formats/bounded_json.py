"""JSON and Python literals from files, refused before parsing if they would take too much memory or stack."""

from __future__ import annotations

from typing import Any

# Real files nest 6 deep. `json` checks only the recursion limit, and crashes the process if a program has raised that.
MAX_NESTING = 32
# These bound what parsing allocates. A flat input of a million elements, with a mean and a std each, has 2M commas.
MAX_COMMAS = 8_000_000
MAX_QUOTES_AND_BRACKETS = 2_000_000

_AS_JSON = {"True": "true", "False": "false", "None": "null", "inf": "Infinity", "nan": "NaN", "(": "[", ")": "]"}


class BrokenStringError(Exception):
    """A Python string is not closed, or has an escape that `repr` does not write."""


def parse_json(text: str) -> Any:
    """Raises ValueError, which says what is wrong."""
    import json
    import re

    _check_counts(text, '"[]{}')
    depth = 0
    # Escapes are removed first: a pattern that skipped them would take memory for each character of a string.
    for match in re.finditer(r'"[^"]*"?|([\[{])|([]}])', text.replace("\\\\", "").replace('\\"', "")):
        depth += bool(match[1]) - bool(match[2])
        if depth > MAX_NESTING:
            raise ValueError(f"it nests deeper than the limit of {MAX_NESTING}")
    return json.loads(text)


def parse_literal(text: str) -> Any:
    """A Python literal, read as JSON: `ast` needs hundreds of bytes for each number, and fails on `inf`."""
    import json
    import re

    def translate(match: re.Match[str]) -> str:
        token = match.group()
        if token in _AS_JSON:
            return _AS_JSON[token]
        if len(token) < 2 or token[-1] != token[0] or re.search(r"\\[^nrtxuU]", token):
            raise BrokenStringError
        return json.dumps(token[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape"))

    _check_counts(text, "'\"[]{}()")
    text = text.replace("\\\\", r"\x5c").replace("\\'", r"\x27").replace('\\"', r"\x22")
    return parse_json(re.sub(r"""'[^']*'?|"[^"]*"?|True|False|None|inf|nan|[()]""", translate, text))


def _check_counts(text: str, quotes_and_brackets: str) -> None:
    if text.count(",") > MAX_COMMAS:
        raise ValueError(f"its commas are over the limit of {MAX_COMMAS}")
    if sum(map(text.count, quotes_and_brackets)) > MAX_QUOTES_AND_BRACKETS:
        raise ValueError(f"its quotes and brackets are over the limit of {MAX_QUOTES_AND_BRACKETS}")
