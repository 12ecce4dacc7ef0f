"""The manifest. Reading one opens none of the files that it names, so a broken working copy can still roll back."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Optional, Union

from .. import InputError, UnsupportedError
from ._toml import Table, read_toml

VERSION = 1
MAX_NAME_BYTES = 48  # Escaped at four characters a byte, it still fits a unit's name.

_KEYS = (
    *("version", "name", "files", "requirements", "wheels", "command", "check", "environment", "models", "samples"),
    *("library", "path", "python", "keep", "timeout", "service", "device_group"),
    *("health", "health_prints", "health_timeout"),
)
_RESERVED_VARIABLES = ("RKNNZERO_BACKEND", "RKNNZERO_LIBRARY", "RKNNZERO_DATA", "PYTHONHOME")


@dataclass(frozen=True)
class Sample:
    key: str
    model: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tolerance: float
    input_dtypes: tuple[str, ...]


@dataclass(frozen=True)
class Manifest:
    """What `read_manifest` returns. Its attributes are the file's keys, with defaults filled in."""

    file: Path
    name: str
    files: tuple[str, ...]
    requirements: tuple[str, ...]
    wheels: Optional[str]
    command: tuple[str, ...]
    check: tuple[str, ...]
    environment: dict[str, str]
    models: dict[str, dict[str, str]]
    samples: tuple[Sample, ...]
    library: Optional[str]
    path: str
    python: str
    keep: int
    timeout: float
    service: bool
    device_group: Optional[str]
    # A manifest pickled by the first release lacks these. It gets the defaults, and keeps its repr.
    health: tuple[str, ...] = field(default=(), repr=False)
    health_prints: Optional[str] = field(default=None, repr=False)
    health_timeout: float = field(default=60.0, repr=False)


def read_manifest(path: Union[str, os.PathLike[str]]) -> Manifest:
    """Raises InputError with the key and the reason, or UnsupportedError for a manifest of a later version."""
    if not isinstance(path, (str, os.PathLike)):
        raise InputError(f"a manifest is given by its path, not by a {type(path).__name__}")
    file = Path(os.fsdecode(path))
    top = Table(file, read_toml(file))
    if "version" not in top.values:
        raise top.mistake("version", f"is missing. Start the manifest with: version = {VERSION}")
    if top.get("version", int) > VERSION:
        raise UnsupportedError(f"{file}: version: this rknnzero reads manifests up to version {VERSION}. Upgrade it")
    top.number("version", int, 1, VERSION)
    top.allow_only(_KEYS)
    name = _name(top)
    models = _models(top)
    return Manifest(
        file=file.absolute(),
        name=name,
        files=tuple(_inside(top, "files", entry) for entry in top.texts("files")),
        requirements=_requirements(top),
        wheels=top.text("wheels", None),
        command=_command(top, "command"),
        check=_command(top, "check") if "check" in top.values else (),
        environment=_environment(top.table("environment", {})),
        models=models,
        samples=_samples(top, list(models)),
        library=top.text("library", None),
        path=_path(top, name),
        python=top.text("python", "python3"),
        keep=top.number("keep", int, 2, 1000, 3),
        timeout=top.number("timeout", float, 1, 86400, 300),
        service=top.get("service", bool, False),
        device_group=_group(top),
        health=_command(top, "health") if "health" in top.values else (),
        health_prints=_health_prints(top),
        health_timeout=_health_timeout(top),
    )


def _name(top: Table) -> str:
    name: str = top.text("name")
    if name.startswith(".") or re.search("[/:]", name) or len(name.encode()) > MAX_NAME_BYTES:
        raise top.mistake("name", f"must have at most {MAX_NAME_BYTES} bytes, no / or :, and no dot at its start")
    return name


def _path(top: Table, name: str) -> str:
    path: str = top.text("path", f"~/rknnzero/{name}")
    parts = PurePosixPath(path).parts
    if not path.startswith(("/", "~/")) or len(parts) < 2 or ".." in parts:
        raise top.mistake("path", "must be a folder of the application's own that starts with / or ~/, without ..")
    if ":" in path:
        raise top.mistake("path", "must not hold a colon, which would split it in PATH")
    return path


def _inside(table: Table, key: str, entry: str) -> str:
    path = PurePosixPath(entry)
    if not entry or "\0" in entry or path.is_absolute() or ".." in path.parts:
        raise table.mistake(key, f"{entry!r} must be a relative path without .., as it is kept on the board")
    return str(path)


def _command(top: Table, key: str) -> tuple[str, ...]:
    if isinstance(top.values.get(key), str):
        raise top.mistake(key, 'must be a list of words, such as ["python", "app.py"]: no shell reads it')
    command = top.texts(key, required=True)
    if not command[0]:
        raise top.mistake(key, "must start with a program")
    return command


def _requirements(top: Table) -> tuple[str, ...]:
    texts = top.texts("requirements")
    try:
        from packaging.requirements import Requirement
    except ImportError:
        raise UnsupportedError("reading a manifest needs packaging. Run: pip install packaging") from None
    for text in texts:
        try:
            url = Requirement(text).url
        except (ValueError, SyntaxError, RecursionError):
            raise top.mistake("requirements", f'{text[:100]!r} is not a requirement such as "pillow>=10"') from None
        if url or re.match(r"[^;]*\.(whl|zip|tar|t[gbxl]z|gz|bz2|xz|lz|lzma)\s*(\[|;|$)", text, re.IGNORECASE):
            raise top.mistake("requirements", f"{text!r} is a URL or file. Name the package, and set `wheels`")
    return texts


def _environment(table: Table) -> dict[str, str]:
    for name in table.values:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise table.mistake(name, "a variable's name has only letters, digits and underscores")
        if name in _RESERVED_VARIABLES:
            raise table.mistake(name, "is set by the release itself. Remove it")
        if "\0" in table.get(name, str):
            raise table.mistake(name, "must not hold a NUL character")
    return dict(table.values)


def _models(top: Table) -> dict[str, dict[str, str]]:
    table = top.table("models", {})
    if not table.values:
        raise top.mistake("models", 'is missing. Add a table such as [models."model.rknn"] with rk3588 = "FILE"')
    models = {}
    for name in table.values:
        if _inside(table, name, name) != name or name == ".":
            raise table.mistake(name, "must be the plain path under which the application opens the model")
        builds = table.table(name)
        if not builds.values:
            raise table.mistake(name, 'names no file. Add one for each SoC, such as rk3588 = "FILE"')
        for soc in builds.values:
            if not re.fullmatch(r"r[kv][0-9]{4}b?", soc):
                hint = f'Quote a name with a dot: [models."{name}.rknn"]' if soc == "rknn" else "Write one like rk3588"
                raise builds.mistake(soc, f"is not an SoC. {hint}")
        models[name] = {soc: builds.text(soc) for soc in builds.values}
    return models


def _samples(top: Table, models: list[str]) -> tuple[Sample, ...]:
    samples = []
    for table in top.tables("samples"):
        table.allow_only(("model", "inputs", "outputs", "tolerance", "input_dtypes"))
        model = table.text("model", models[0]) if len(models) == 1 else table.text("model")
        if model not in models:
            raise table.mistake("model", f"{model!r} is not one of the models: {', '.join(models)}")
        inputs, outputs = table.texts("inputs", required=True), table.texts("outputs", required=True)
        tolerance = table.number("tolerance", float, 0, 1e30)
        samples.append(Sample(table.key, model, inputs, outputs, tolerance, table.texts("input_dtypes")))
    for model in models:
        if all(sample.model != model for sample in samples):
            raise top.mistake("samples", f"none is for {model!r}, so nothing would prove that it works. Add one")
    return tuple(samples)


def _group(top: Table) -> Optional[str]:
    group: Optional[str] = top.text("device_group", None)
    if group is not None and not re.fullmatch(r"[a-z_][a-z0-9_-]{0,31}", group):
        raise top.mistake("device_group", "must be a Unix group's name: up to 32 of a-z, 0-9, _ and -")
    return group


def _health_prints(top: Table) -> Optional[str]:
    text: Optional[str] = top.text("health_prints", None)
    if text and not top.get("service", bool, False):
        raise top.mistake("health_prints", "is looked for in the service's log. Set service = true")
    if text and "\n" in text:
        raise top.mistake("health_prints", "must be a part of one line")
    return text


def _health_timeout(top: Table) -> float:
    if "health_timeout" in top.values and not {"health", "health_prints"} & set(top.values):
        raise top.mistake("health_timeout", "has nothing to wait for. Add `health` or `health_prints`")
    seconds: float = top.number("health_timeout", float, 1, 3600, Manifest.health_timeout)
    return seconds
