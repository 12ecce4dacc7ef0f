"""The Python that has the vendor's toolkit: the one that RKNNZERO_TOOLKIT names, or one built in the cache."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import rknnzero as rz

from .._output import progress, report

CHILD = Path(__file__).with_name("_toolkit_child.py")

_TOOLKIT = "rknn-toolkit2==2.3.2"
# The toolkit's own list would bring PyTorch with CUDA, an OpenCV that needs a display, and an onnx that it fails on.
_NEEDS = (
    *("numpy==1.26.4", "onnx==1.16.1", "onnxruntime<1.27", "protobuf==4.25.4", "opencv-python-headless<4.12"),
    *("setuptools<80", "psutil", "ruamel.yaml", "scipy", "tqdm", "fast-histogram"),
)
_TORCH = "torch<=2.13.0"
_INSTALL = ("-I", "-m", "pip", "install", "--no-input", "--only-binary", ":all:", "--no-warn-conflicts")
_VERSIONS = ("3.12", "3.11", "3.10", "3.9")  # that have wheels of all these
_NAME_ONE = "set RKNNZERO_TOOLKIT to a Python that has rknn-toolkit2"


def check_machine() -> None:
    """Raises at once where the toolkit cannot run."""
    if _named():
        return
    system, machine = platform.system(), platform.machine()
    if (
        system != "Linux"
        or machine not in ("x86_64", "aarch64")
        or sys.maxsize < 2**32
        or platform.libc_ver()[0] != "glibc"
    ):
        raise rz.UnsupportedError(
            f"Rockchip's toolkit runs only on 64-bit Linux with glibc, for x86-64 or ARM, and this is {system} on "
            f"{machine}. Convert in a Debian or Ubuntu container or on another machine, and copy the folder"
        )
    if not (_folder() / "ready").exists():
        _base_python()


class Python(NamedTuple):
    path: str
    environment: dict[str, str]
    is_ours: bool


def toolkit_python() -> Python:
    if named := _named():
        return Python(named, dict(os.environ), False)
    folder = _folder()
    python = folder / "bin" / "python"
    with _locked(folder):
        if not ((folder / "ready").exists() and python.exists()):  # the link breaks when its Python is removed
            _build(folder, python)
    return Python(
        str(python), {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}, True
    )


def _named() -> str | None:
    if not (name := os.path.expanduser(os.environ.get("RKNNZERO_TOOLKIT", ""))):
        return None
    if found := shutil.which(os.path.join(name, "bin", "python") if os.path.isdir(name) else name):
        return os.path.abspath(found)  # not resolved: a virtual environment's Python is a link
    raise rz.UnsupportedError(f"RKNNZERO_TOOLKIT is {name!r}, which is no program. Unset it, or {_NAME_ONE}")


def _folder() -> Path:
    pins = hashlib.sha256(" ".join((_TOOLKIT, *_NEEDS, platform.machine())).encode()).hexdigest()[:8]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "rknnzero" / f"toolkit-{pins}"


def _base_python() -> str:
    if "{}.{}".format(*sys.version_info) in _VERSIONS:
        return sys.executable
    for version in _VERSIONS:
        found = shutil.which(f"python{version}")
        if found and not subprocess.run([found, "-c", ""], capture_output=True).returncode:  # pyenv's may be idle
            return found
    raise rz.UnsupportedError(
        f"Rockchip's toolkit needs Python {_VERSIONS[-1]} to {_VERSIONS[0]}, and there is none on PATH. Install "
        f"python{_VERSIONS[0]} beside this one, or {_NAME_ONE}"
    )


def _build(folder: Path, python: Path) -> None:
    base = _base_python()
    report(
        "convert",
        f"pip will now download Rockchip's {_TOOLKIT}, under Rockchip's licence, with {', '.join(_NEEDS)}: about "
        f"200 MB, once. They take 650 MB in {folder}. To use a toolkit of your own instead, {_NAME_ONE}.",
        "bold",
    )
    steps = {
        "Making an environment": [base, "-I", "-m", "venv", "--clear", str(folder)],
        "Installing the toolkit": [str(python), *_INSTALL, "--no-deps", _TOOLKIT],
        "Installing what it needs": [str(python), *_INSTALL, *_NEEDS],
        "Trying the toolkit": [str(python), "-I", str(CHILD), "import"],
    }
    with _changing(folder):
        _take(steps, folder)


def add_torch(python: Python) -> None:
    report(
        "convert",
        f"for this model the toolkit needs PyTorch, so pip will now download {_TORCH}, once. On x86-64 that is about "
        "3 GB with its CUDA, unless PIP_EXTRA_INDEX_URL names PyTorch's index of CPU builds.",
        "bold",
    )
    with _locked(folder := _folder()), _changing(folder):
        _take({"Installing PyTorch": [python.path, *_INSTALL, _TORCH, *_NEEDS]}, folder)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            report("convert", f"waiting for another convert, which is building {folder}", "bold")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def _changing(folder: Path) -> Iterator[None]:
    """An environment that pip did not finish with is never used."""
    (folder / "ready").unlink(missing_ok=True)
    try:
        yield
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    (folder / "ready").touch()


def _take(steps: Mapping[str, Sequence[str]], folder: Path) -> None:
    with (log := Path(f"{folder}.log")).open("wb") as output:
        for step, command in steps.items():
            with progress(step):
                failed = _run(command, output)
            if failed:
                said = log.read_text(errors="replace").strip().splitlines()[-5:]
                advice = f"The whole log is {log}. Run convert again, or {_NAME_ONE}"
                raise rz.UnsupportedError("\n  ".join([f"{step[0].lower()}{step[1:]} failed. {advice}.", *said]))


def _run(command: Sequence[str], log: IO[bytes]) -> int:
    return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log).returncode
