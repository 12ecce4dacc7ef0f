"""What commands print: results on stdout, as text or JSON, and everything else on stderr.

No string that passes through here is read as markup or can drive the terminal. To fail, raise an `rz.Error`;
to end with a verdict, `raise typer.Exit(ExitCode.FAILED)`.
"""

from __future__ import annotations

import contextlib
import enum
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

JSON_VERSION = 1

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object, for programs.")]

# Control characters, lone surrogates, line separators, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class ExitCode(enum.IntEnum):
    OK = 0
    FAILED = 1  # the command worked, and its verdict is no
    BAD_INPUT = 2  # an argument or a file is wrong
    CANNOT_RUN = 3  # the machine, the runtime or the NPU lacks something or failed
    INTERRUPTED = 130


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, which is a verdict here


def console(stderr: bool = False) -> Console:
    # Into a file or a pipe, lines are never folded, so that grep finds them.
    folds = (sys.stderr if stderr else sys.stdout).isatty() or "COLUMNS" in os.environ
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if folds else 10_000)


def printable(value: object) -> str:
    """One line, with control characters spelt out."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))


def plain(value: object, style: str = "") -> Text:
    """A value as styled text of one line. A `Text` passes unchanged."""
    return value if isinstance(value, Text) else Text(printable(value), style)


def say(*parts: object, style: str = "") -> None:
    """Print one line of the result. Style a part with `plain(part, style)`."""
    console().print(Text.assemble(*map(plain, parts), style=style))


def report(kind: str, message: str, style: str) -> None:
    """Print a message of one or more lines on stderr."""
    lines = "\n".join(map(printable, message.split("\n")))
    console(stderr=True).print(Text.assemble((f"{kind}: ", style), lines), soft_wrap=True)


def warn(message: str) -> None:
    report("warning", message, "bold yellow")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], indent: int = 0) -> None:
    """Print columns. A heading that starts with ">" is aligned right; if all are empty, none is shown."""
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(h.lstrip(">") for h in headings))
    for heading in headings:
        table.add_column(plain(heading.lstrip(">")), justify="right" if heading[:1] == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    out = console()
    for segments in out.render_lines(table, out.options.update_width(max(1, out.width - indent)), pad=False):
        line = Text.assemble(" " * indent, *((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.print(line, soft_wrap=True)


def print_json(result: Mapping[str, Any], one_line: bool = False) -> None:
    """Print a command's whole result. Named tuples become objects, and NaN and infinities null."""
    print(json.dumps(_jsonable({"version": JSON_VERSION, **result}), indent=None if one_line else 2, allow_nan=False))


def _jsonable(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@contextlib.contextmanager
def progress(description: str, total: float | None = None, counted: bool = False) -> Iterator[Callable[..., None]]:
    """Show a bar on stderr, if that is a terminal. Yields `advance(amount=1)`. Print results after the block."""
    if not sys.stderr.isatty():
        yield lambda amount=1: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    done = MofNCompleteColumn() if counted else TaskProgressColumn()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), done, TimeElapsedColumn()
    with Progress(
        *columns, console=console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda amount=1: bar.advance(task, amount)
