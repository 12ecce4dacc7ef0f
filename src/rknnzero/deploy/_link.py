"""Calling the program in `_board` on a board. It and its request travel on stdin, so no shell reads a name."""

import base64
import functools
import json
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Callable, Protocol

from ._application import File
from ._board.wire import ANSWER, ITEM
from ._errors import DeployError
from ._manifest import Manifest

BOARD_SOURCES = Path(__file__).parent / "_board"
_MODULES = (  # each imports only earlier ones
    *("wire", "layout", "facts", "sensors", "environment", "running", "staging"),
    *("system", "service", "journal", "health", "main"),
)
_CHUNK = 48 << 10

# Python 3.4 and later can run this much, and so can say that they are too old.
_START = "import json,sys;exec(json.loads(sys.stdin.buffer.readline().decode()))"
_LOADER = """
import types
if sys.version_info < (3, 9):
    problem = "its Python is %d.%d: install 3.9 or later, and name it in the manifest's `python`" % sys.version_info[:2]
    print("\\n" + ANSWER + json.dumps({"error": "preflight failed: " + problem}))
    sys.exit()
sys.modules["board"] = types.ModuleType("board")
for name, source in SOURCES:
    module = sys.modules["board." + name] = types.ModuleType("board." + name)
    module.__package__ = "board"
    exec(compile(source, name + ".py", "exec"), module.__dict__)
module.main()
"""


class Connection(Protocol):
    name: str

    def run(self, command: str, lines: Callable[[], Iterator[str]], *, sudo: bool, timeout: float) -> tuple[str, str]:
        """Feed `lines()` to a shell command, and return its stdout and stderr. Raises DeployError."""

    def stream(self, command: str, lines: Sequence[str], *, sudo: bool) -> Iterator[str]:
        """Feed `lines` to a shell command that `run` has run before, and yield its output as it comes."""

    def reconnect(self) -> None:
        """Log in again, which is when a new group counts."""


@functools.cache
def _program() -> str:
    sources = [(name, (BOARD_SOURCES / f"{name}.py").read_text("utf-8")) for name in _MODULES]
    return json.dumps(f"ANSWER = {ANSWER!a}\nSOURCES = {sources!a}\n{_LOADER}")


def call(
    connection: Connection,
    manifest: Manifest,
    action: str,
    *,
    send: Sequence[File] = (),
    sudo: bool = False,
    **arguments: Any,
) -> dict[str, Any]:
    def lines() -> Iterator[str]:
        yield from _request(manifest, action, arguments)
        for file in send:
            yield from _encoded(file)

    timeout = 1800 + 2 * manifest.timeout if action == "stage" else 600 + arguments.get("seconds", 0)
    output, errors = connection.run(_command(manifest), lines, sudo=sudo, timeout=timeout)
    return _answer(manifest, action, sudo, output, errors)


def stream(connection: Connection, manifest: Manifest, action: str, *, sudo: bool, **arguments: Any) -> Iterator[Any]:
    """The items of an action that goes on until the caller leaves."""
    for line in connection.stream(_command(manifest), _request(manifest, action, arguments), sudo=sudo):
        if line.startswith(ITEM) and line.endswith("\n"):  # a dropped connection may leave half a line
            yield json.loads(line[len(ITEM) :])
        elif line.startswith(ANSWER):
            _answer(manifest, action, sudo, line, "")
    raise DeployError("the connection dropped. Try again")


def _command(manifest: Manifest) -> str:
    return shlex.join([manifest.python, "-IBS", "-Xutf8", "-c", _START])


def _request(manifest: Manifest, action: str, arguments: dict[str, Any]) -> list[str]:
    request = {"action": action, "name": manifest.name, "path": manifest.path, "arguments": arguments}
    return [_program(), json.dumps(request)]


def _answer(manifest: Manifest, action: str, sudo: bool, output: str, errors: str) -> dict[str, Any]:
    answers = [line[len(ANSWER) :] for line in output.splitlines() if line.startswith(ANSWER)]
    try:
        answer: dict[str, Any] = json.loads(answers[-1])
    except (IndexError, ValueError):
        if not errors.strip():
            raise DeployError(f"the connection dropped during the step '{action}'. Try again") from None
        needs = f"{manifest.python} through sudo" if sudo else f"{manifest.python} (the manifest's `python`)"
        raise DeployError(f"the step '{action}' needs {needs}, which ended with: {errors.strip()[-500:]}") from None
    if "error" in answer:
        raise DeployError(answer["error"])
    return answer


def _encoded(file: File) -> Iterator[str]:
    try:
        with file.path.open("rb") as stream:
            while chunk := stream.read(_CHUNK):
                yield base64.b64encode(chunk).decode()
    except OSError:
        pass  # The board finds the file short, and names it.
    yield "."
