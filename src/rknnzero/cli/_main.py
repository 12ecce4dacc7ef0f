"""Runs a command, and turns whatever goes wrong into a message and an exit code."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

import rknnzero as rz


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `rknnzero` and return its exit code. Without `arguments` it takes over the process's stdout."""
    try:
        if arguments is None:
            _reserve_stdout()
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # recent versions of onnxruntime have it on
        with warnings.catch_warnings():
            code = _run(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:  # during the imports, or a second one
        return 130
    except OSError as error:  # stdout or stderr is gone or full
        with contextlib.suppress(OSError, ValueError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains when it exits
            if not isinstance(error, BrokenPipeError):
                print(f"error: the output cannot be written: {error.strerror}", file=sys.stderr)
        return 141 if isinstance(error, BrokenPipeError) else 2


def _reserve_stdout() -> None:
    """The runtime prints on descriptor 1. Point that at stderr, so that only `sys.stdout` reaches the reader."""
    for number, name in ((1, "stdout"), (2, "stderr")):
        if getattr(sys, name) is None:  # closed by the shell
            os.dup2(os.open(os.devnull, os.O_WRONLY), number)
            setattr(sys, name, os.fdopen(number, "w", closefd=False))
    sys.stdout.flush()
    # An ASCII locale is nearly always one that was never set up, as on a minimal board image.
    unset = sys.stdout.encoding == "ascii" and "PYTHONIOENCODING" not in os.environ
    encoding = "utf-8" if unset else sys.stdout.encoding
    sys.stdout = io.TextIOWrapper(os.fdopen(os.dup(1), "wb"), encoding, "backslashreplace", line_buffering=True)
    os.dup2(2, 1)


def _run(arguments: list[str]) -> int:
    import typer

    from ._app import app
    from ._output import ExitCode, print_json, report, warn

    def fail(code: int, kind: str, message: str) -> int:
        report("error", message, "bold red")
        if "--json" in (arguments[: arguments.index("--")] if "--" in arguments else arguments):
            print_json({"error": {"type": kind, "message": message}}, one_line=True)  # it may end a stream of lines
        return int(code)

    warnings.showwarning = lambda message, *_, **__: warn(str(message))
    warnings.filterwarnings("ignore", "this machine cannot have a Rockchip NPU")  # each command says who answers
    command = typer.main.get_command(app)
    try:
        with command.make_context("rknnzero", arguments or ["--help"]) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return int(stop.exit_code)
    except (KeyboardInterrupt, typer.Abort):
        return fail(ExitCode.INTERRUPTED, "Interrupted", "interrupted")
    except BrokenPipeError:
        raise
    except rz.Error as error:
        ours = isinstance(error, (rz.InputError, rz.ModelError))
        return fail(ExitCode.BAD_INPUT if ours else ExitCode.CANNOT_RUN, type(error).__name__, str(error))
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return fail(ExitCode.BAD_INPUT, "OSError", f"{where}{error.strerror or error}")
    except MemoryError:
        return fail(ExitCode.CANNOT_RUN, "MemoryError", "this machine ran out of memory")
    except Exception as error:
        # A usage error. Its class is Click's or Typer's own, depending on the version of Typer.
        if not hasattr(error, "format_message"):
            raise
        path = getattr(getattr(error, "ctx", None), "command_path", "rknnzero")
        return fail(ExitCode.BAD_INPUT, "UsageError", f"{error.format_message()} See `{path} --help`.")
    return int(ExitCode.OK)
