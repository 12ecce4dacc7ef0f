"""rknnzero's own wheel, made from the running copy: a package of that name in a registry would be a stranger's."""

import base64
import hashlib
import importlib.metadata
import importlib.util
import io
import zipfile
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from .. import __version__
from ._errors import DeployError
from ._toml import read_toml

FILE_NAME = f"rknnzero-{__version__}-py3-none-any.whl"
_PACKAGES = ("rknnzero", "rknnzero_sys", "pytest_rknnzero")
_PACKAGE = Path(__file__).resolve().parent.parent


class Metadata(NamedTuple):
    requirements: list[str]
    entry_points: list[tuple[str, str, str]]
    license: str


def read_metadata() -> Metadata:
    """A checkout's own files come first, since what an editable install recorded can be stale."""
    checkout = _PACKAGE.parent.parent
    if _PACKAGE.parent.name == "src" and (checkout / "pyproject.toml").is_file():
        project = read_toml(checkout / "pyproject.toml").get("project", {})
        if project.get("name") == "rknnzero":
            extras = project.get("optional-dependencies", {})
            requirements = [_in_extra(text, extra) for extra, texts in extras.items() for text in texts]
            groups = {"console_scripts": project.get("scripts", {}), **project.get("entry-points", {})}
            points = [(group, name, value) for group, entries in groups.items() for name, value in entries.items()]
            return Metadata(project["dependencies"] + requirements, points, (checkout / "LICENSE").read_text("utf-8"))
    try:
        installed = importlib.metadata.distribution("rknnzero")
    except importlib.metadata.PackageNotFoundError:
        raise DeployError("this copy of rknnzero is neither installed nor a checkout. Install it with pip") from None
    points = [(point.group, point.name, point.value) for point in installed.entry_points]
    return Metadata(installed.requires or [], points, installed.read_text("licenses/LICENSE") or "")


def _in_extra(text: str, extra: str) -> str:
    requirement, _, marker = text.partition(";")
    return f"{requirement}; ({marker}) and extra == '{extra}'" if marker else f"{text}; extra == '{extra}'"


def _folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None or not Path(spec.origin).is_file():
        raise DeployError(f"this copy of rknnzero lacks the files of {package}. Install it again with pip")
    return Path(spec.origin).parent


def build(metadata: Metadata) -> bytes:
    """The same sources give the same bytes: fixed order, dates and modes, and no compressor to differ."""
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for package in map(_folder_of, _PACKAGES)
        for path in package.rglob("*")
        if path.is_file() and path.parent.name != "__pycache__" and not path.name.startswith(".")
    }
    info = f"rknnzero-{__version__}.dist-info"
    files.update({f"{info}/{name}": text.encode() for name, text in _info_files(metadata).items()})
    record = [f"{name},sha256={_record_hash(data)},{len(data)}\n" for name, data in sorted(files.items())]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, data)
    return wheel.getvalue()


def _info_files(metadata: Metadata) -> dict[str, str]:
    requirements = sorted(str(Requirement(text)) for text in metadata.requirements)
    extras = sorted({text.rpartition('extra == "')[2].rstrip('"') for text in requirements if 'extra == "' in text})
    lines = ["Metadata-Version: 2.1", "Name: rknnzero", f"Version: {__version__}", "Requires-Python: >=3.9"]
    lines += [f"Provides-Extra: {extra}" for extra in extras] + [f"Requires-Dist: {text}" for text in requirements]
    groups: dict[str, str] = {}
    for group, name, value in sorted(metadata.entry_points):
        groups[group] = groups.get(group, f"[{group}]\n") + f"{name} = {value}\n"
    return {
        "METADATA": "\n".join(lines) + "\n",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: rknnzero\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "\n".join(groups.values()),
        "licenses/LICENSE": metadata.license,
    }


def _record_hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
