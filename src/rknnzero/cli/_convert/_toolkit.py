"""Running the toolkit in a child process, and reading its log."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import rknnzero as rz

from .._output import progress, report
from ._environment import CHILD, Python, add_torch
from ._graph import Graph, too_new, unsupported
from ._toolkit_child import MARK, NEEDS_TORCH

_SETTINGS = {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_BAR = re.compile(r"I (\w[\w -]*?)[ \d/]*: +(\d+)%\|")
_CPU_LAYER = re.compile(r"^D RKNN: \[[^]]*\] \d+ +(\w+) +\w+ +CPU .* (\S+) *$", re.M)
_UNSUPPORTED = re.compile(
    r"Unsupport(?:ed)? CPU op: (\w+)|No lowering found for: .*?node type = (\w+)"
    r"|No Op registered for (\w+)"
)


def compile_job(python: Python, folder: Path, job: dict[str, Any], log: Path) -> int:
    """Returns the child's exit status. It works in `folder` under plain names, since paths end up in the model."""
    status = _attempt(python, folder, job, log)
    if status and python.is_ours and NEEDS_TORCH in log.read_text(encoding="utf-8"):
        add_torch(python)
        status = _attempt(python, folder, job, log)
    return status


def _attempt(python: Python, folder: Path, job: dict[str, Any], log: Path) -> int:
    soc = job["config"]["target_platform"]
    (folder / "job.json").write_text(json.dumps(job))
    environment = {**python.environment, **_SETTINGS, "TMPDIR": str(folder)}
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as bar:
        kept = stack.enter_context(log.open("w", encoding="utf-8"))
        try:
            child = subprocess.Popen(
                [python.path, str(CHILD)],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
        except OSError as error:
            raise rz.UnsupportedError(
                f"the toolkit's Python, {python.path}, cannot be started: {error.strerror}"
            ) from None
        stack.enter_context(child)
        stack.callback(_end, child)
        task, done = "", 0
        for line in child.stdout or ():
            line = _COLOUR.sub("", line)
            if percent := _BAR.match(line):
                if percent[1] != task or int(percent[2]) < done:
                    bar.close()
                    task, done, advance = percent[1], 0, bar.enter_context(progress(f"{soc}: {percent[1]}", 100))
                advance(int(percent[2]) - done)
                done = int(percent[2])
            elif line.strip():
                kept.write(line)
                if line.startswith(MARK) and (step := line[len(MARK) :].strip()) != "done":
                    bar.close()
                    task, _ = "", bar.enter_context(progress(f"{soc}: {step}"))
                    if not sys.stderr.isatty():
                        report(soc, step, "bold")
        return child.wait()


def _end(child: subprocess.Popen[str]) -> None:
    if child.poll() is None:
        os.killpg(child.pid, signal.SIGKILL)


def cpu_layers(log: str) -> list[dict[str, str]]:
    layers = dict.fromkeys(layer for layer in _CPU_LAYER.findall(log) if not layer[0].endswith("putOperator"))
    return [{"operator": operator, "name": name.partition(":")[2] or name} for operator, name in layers]


def failure(log: str, status: int, graph: Graph, python: Python, where: Path) -> rz.Error | None:
    """The cause and the fix, or None if all went well. The toolkit also ends well on a model that no runtime loads."""
    steps = re.findall(f"^{MARK}(.*)", log, re.M)
    see = f"The toolkit's log is {where}"
    if found := _UNSUPPORTED.search(log):
        return rz.InputError(f"{unsupported(found[found.lastindex or 0], graph.path)}. {see}")
    if steps[-1:] == ["done"]:
        return None
    if found := re.search(r"Unsupport onnx opset \d+, need <= (\d+)", log):
        return rz.InputError(f"{too_new(graph.opset, int(found[1]), graph.path)}. {see}")
    if found := re.search(r"input \d+ of (\w+)\('(.*)'\) need to be constant", log):
        return rz.InputError(
            f"in {graph.path}, the shape that the operator {found[1]} gives at {found[2]!r} depends on the data, which "
            f"the toolkit does not support. End the graph before it, and do the rest in NumPy. {see}"
        )
    if found := re.search(r"target_platform\((\w+)\) not support do_quantization = False", log):
        return rz.InputError(f"{found[1]} runs only int8 models. Add --calibration with a folder of pictures or arrays")
    if NEEDS_TORCH in log:
        command = shlex.join([python.path, "-m", "pip", "install", "torch"])
        return rz.UnsupportedError(f"for this model the toolkit needs PyTorch; a CPU build will do. Run: {command}")
    lines = log.splitlines()
    errors = [line for line in lines if re.match(r"E \w+:|[\w.]*(Error|Exception)\b", line) and "Traceback" not in line]
    last = {line.partition(": ")[2] or line: line for line in (errors or lines)[-4:]}  # it says each thing twice
    said = "".join(f"\n  {line[:800]}" for line in last.values())
    if status < 0:
        hint = (
            "Probably memory ran out"
            if status == -signal.SIGKILL
            else "Try --set optimization_level=1, or another opset"
        )
        doing = steps[-1] if steps else "starting"
        return rz.DeviceError(f"the toolkit crashed ({signal.strsignal(-status)}) while {doing}. {hint}. {see}{said}")
    if len(steps) < 2:
        return rz.UnsupportedError(
            f"{python.path} cannot import the toolkit. Unset RKNNZERO_TOOLKIT to have one built, or install "
            f"rknn-toolkit2 there. {see}{said}"
        )
    if "E config:" in log:
        return rz.InputError(f"the toolkit refuses its configuration. Check --set and --soc. {see}{said}")
    return rz.InputError(f"the toolkit failed on {graph.path} while {steps[-1]}. {see}{said}")
