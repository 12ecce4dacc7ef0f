"""Calling the program in `_board` on a board. It and its request travel on stdin, so no shell reads a name."""

import base64
import functools
import json
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Callable, Protocol

from ._application import File
from ._board.wire import ANSWER
from ._errors import DeployError
from ._manifest import Manifest

BOARD_SOURCES = Path(__file__).parent / "_board"
_MODULES = ("wire", "layout", "facts", "environment", "staging", "system", "main")  # each imports only earlier ones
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
    request = {"action": action, "name": manifest.name, "path": manifest.path, "arguments": arguments}

    def lines() -> Iterator[str]:
        yield _program()
        yield json.dumps(request)
        for file in send:
            yield from _encoded(file)

    command = shlex.join([manifest.python, "-IBS", "-Xutf8", "-c", _START])
    timeout = 1800 + 2 * manifest.timeout if action == "stage" else 600
    output, errors = connection.run(command, lines, sudo=sudo, timeout=timeout)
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
