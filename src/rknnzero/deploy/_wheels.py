"""Wheels for a board's Python, gathered and cached on the laptop."""

from __future__ import annotations

import email
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import zipfile
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from . import _own_wheel
from ._application import Application, File
from ._board.layout import sha256_of
from ._errors import DeployError

# pip's --platform chooses wheels but evaluates markers for the laptop, and has no option for that.
# Should a later pip escape this replacement, `unmet` notices what is missing.
_PIP = """
import json, runpy, sys
from pip._vendor.packaging import markers
board = json.loads(sys.argv.pop(1))
markers.default_environment = lambda: dict(board)
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""


class Wheelhouse:
    """Remembers which wheels met a set of requirements, so that a new upload to a registry changes no release."""

    def __init__(self, refresh: bool = False) -> None:
        self._cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "rknnzero/wheels-1"
        self._refresh = refresh
        self._lock = threading.Lock()
        self._own: File | None = None
        self._gathered: dict[str, list[File]] = {}

    def gather(self, application: Application, facts: dict[str, Any]) -> list[File]:
        with self._lock:
            try:
                self._cache.mkdir(parents=True, exist_ok=True)
                return self._gather(application, facts)
            except (OSError, zipfile.BadZipFile) as error:
                raise DeployError(f"wheels could not be kept in {self._cache}: {error}") from None

    def _gather(self, application: Application, facts: dict[str, Any]) -> list[File]:
        own = self._own = self._own or self._keep(_own_wheel.FILE_NAME, _own_wheel.build(_own_wheel.read_metadata()))
        requirements, markers = ["rknnzero", *application.requirements], facts["markers"]
        local = sorted(map(sha256_of, application.wheels.glob("*.whl"))) if application.wheels else []
        question = [sorted(requirements), sorted(map(str, _read(own)[2])), _target(facts), local]
        key = hashlib.sha256(json.dumps(question).encode()).hexdigest()
        answer = self._cache / f"{key}.json"
        wheels = self._gathered.get(key) or (None if self._refresh else self._remembered(answer))
        if wheels is None or unmet(requirements, [own, *wheels], markers):
            wheels = self._download(own, application, facts)
            if missing := unmet(requirements, [own, *wheels], markers):
                raise DeployError(f"pip gathered no wheel for {missing}. Add that to the manifest's requirements")
            _replace(answer, json.dumps([[wheel.sha256, wheel.path.name] for wheel in wheels]).encode())
        self._gathered[key] = wheels
        return [own, *wheels]

    def _remembered(self, answer: Path) -> list[File] | None:
        try:
            wheels = [File.at(self._cache / sha256 / name) for sha256, name in json.loads(answer.read_bytes())]
        except (OSError, ValueError, TypeError):
            return None
        return wheels if all(wheel.sha256 == wheel.path.parent.name for wheel in wheels) else None

    def _download(self, own: File, application: Application, facts: dict[str, Any]) -> list[File]:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-c", _PIP, json.dumps(facts["markers"]), "download", "--quiet", "--no-input"]
            command += ["--disable-pip-version-check", "--only-binary=:all:", "--dest", folder, *_target(facts)]
            command += ["--find-links", application.wheels.as_uri()] if application.wheels else []
            # Naming our wheel's file makes it the only candidate, also for a package that requires rknnzero.
            command += [own.path.as_uri(), *application.requirements]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=folder)
            if result.returncode:
                raise DeployError(
                    f"pip found no set of wheels for Python {facts['markers']['python_version']} on "
                    f"{facts['architecture']} with glibc {facts['glibc']}. Change the requirements, or put wheels "
                    f"built for the board in the manifest's `wheels` folder. pip said: {result.stderr.strip()[-1000:]}"
                )
            paths = sorted(path for path in Path(folder).glob("*.whl") if not path.name.startswith("rknnzero-"))
            return [self._keep(path.name, path.read_bytes()) for path in paths]

    def _keep(self, name: str, data: bytes) -> File:
        sha256 = hashlib.sha256(data).hexdigest()
        path = self._cache / sha256 / name
        path.parent.mkdir(exist_ok=True)
        _replace(path, data)
        return File(path, sha256, len(data))


def _replace(path: Path, data: bytes) -> None:
    temporary = path.with_name(f"{path.name}.{os.getpid()}")
    temporary.write_bytes(data)
    temporary.replace(path)


def _target(facts: dict[str, Any]) -> list[str]:
    newest = int(facts["glibc"].split(".")[1])
    systems = [*(f"manylinux_2_{minor}" for minor in range(newest, 16, -1)), "manylinux2014", "linux"]
    platforms = [f"--platform={system}_{facts['architecture']}" for system in systems]
    version = ".".join(map(str, facts["python"]))
    return [f"--python-version={version}", "--implementation=cp", f"--abi={facts['abi']}", *platforms]


def _read(wheel: File) -> tuple[str, str, list[Requirement]]:
    with zipfile.ZipFile(wheel.path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA") and name.count("/") == 1]
        fields = email.message_from_string(archive.read(names[0]).decode(errors="replace"))
    try:
        requirements = [Requirement(text) for text in fields.get_all("Requires-Dist", [])]
    except ValueError as error:
        raise DeployError(f"{wheel.path.name} has an invalid requirement. Use another version: {error}") from None
    return canonicalize_name(fields["Name"]), fields["Version"], requirements


def unpacked_size(wheel: File) -> int:
    with zipfile.ZipFile(wheel.path) as archive:
        return sum(entry.file_size + 4096 for entry in archive.infolist())


def unmet(requirements: list[str], wheels: list[File], markers: dict[str, str]) -> str | None:
    """A requirement, direct or not, that applies on the board and that no wheel meets."""
    available = {name: (version, needs) for name, version, needs in map(_read, wheels)}
    waiting = [(Requirement(text), "") for text in requirements]
    seen = set()
    while waiting:
        requirement, extra = waiting.pop()
        if requirement.marker and not requirement.marker.evaluate({**markers, "extra": extra}):
            continue
        name = canonicalize_name(requirement.name)
        if name not in available or not requirement.specifier.contains(available[name][0], prereleases=True):
            return f"{requirement.name}{requirement.specifier}"
        for wanted in ("", *requirement.extras):
            if (name, wanted) not in seen:
                seen.add((name, wanted))
                waiting += [(need, wanted) for need in available[name][1]]
    return None
