"""Receiving, building and proving a release, beside the live one."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import signal
from pathlib import Path
from typing import Any

from .environment import create, install
from .layout import VERSION, Layout, digest_of, matches, objects_of, sha256_of, sync, write_durably
from .running import run_in
from .wire import Refusal, check_listener, read_file

_RUN = '#!/bin/sh\nhere=${0%/*}\nexec "$here/env/bin/python" -IS "$here/launch.py" "$@"\n'
_PASSED = "smoke test passed"


def _find(layout: Layout, digest: str) -> tuple[str | None, list[str]]:
    """A whole release with this digest, and what is wrong with any that was passed over."""
    live, damages = layout.live(), []
    for name in sorted(layout.proven(), key=lambda name: name != live):
        if digest_of(name) == digest:
            if not (damage := layout.damage(name)):
                return name, []
            damages.append(damage)
    return None, damages


def _missing(layout: Layout, recipe: dict[str, Any]) -> list[str]:
    return sorted(sha256 for sha256 in objects_of(recipe) if not matches(layout.store / sha256, sha256))


def _files(folder: Path) -> list[Path]:
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [path for path in paths if path.is_file() and not path.is_symlink()]


def compare(layout: Layout, recipe: dict[str, Any]) -> dict[str, Any]:
    release, damage = _find(layout, recipe["digest"])
    reclaimable = 0
    with contextlib.suppress(FileNotFoundError):  # another deploy may be sweeping
        for path in layout.leftovers(objects_of(recipe)):
            reclaimable += sum(file.stat().st_size for file in (_files(path) if path.is_dir() else [path]))
    missing = [] if release else _missing(layout, recipe)
    return {"release": release, "damage": damage, "missing": missing, "reclaimable": reclaimable}


def stage(layout: Layout, recipe: dict[str, Any], incoming: list[list[str]], timeout: float) -> dict[str, Any]:
    with layout.locked():
        layout.sweep(objects_of(recipe))
        try:
            for sha256, name in incoming:
                _receive(layout.store, sha256, name)
            release, _ = _find(layout, recipe["digest"])
            if release:
                return {"release": release, "proof": _prove(layout.releases / release, recipe, timeout)}
            if _missing(layout, recipe):
                raise Refusal("another deploy removed files that this one needs. Try again")
            folder = layout.releases / layout.next_name(recipe["digest"])
            _build(folder, layout.store, recipe)
            hashes = {path.relative_to(folder).as_posix(): sha256_of(path) for path in _files(folder)}
            proof = _prove(folder, recipe, timeout)
            _seal(folder, {"version": VERSION, "recipe": recipe, "sha256": hashes})
            return {"release": folder.name, "proof": proof}
        except Exception as error:
            # What arrived whole is kept for the next try, unless the disk is the trouble.
            layout.sweep(set() if isinstance(error, OSError) else objects_of(recipe))
            raise


def _receive(store: Path, sha256: str, name: str) -> None:
    partial, digest = store / "partial", hashlib.sha256()
    with partial.open("wb") as file:
        for chunk in read_file():
            file.write(chunk)
            digest.update(chunk)
    if digest.hexdigest() != sha256:
        raise Refusal(f"{name} arrived with another SHA-256: it changed during the deploy. Try again")
    partial.replace(store / sha256)  # No fsync: a stored file is hashed before each use.


def _build(folder: Path, store: Path, recipe: dict[str, Any]) -> None:
    create(folder / "env", recipe["interpreter"])
    for name, sha256 in recipe["wheels"].items():
        check_listener()
        install(folder / "env", store / sha256, name)
    for name, (sha256, executable) in recipe["files"].items():
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(store / sha256, target)  # not a link, through which one release could change another
        if executable:
            target.chmod(0o755)
    (folder / "settings.json").write_text(json.dumps(recipe["settings"]))
    (folder / "run").write_text(_RUN)
    (folder / "run").chmod(0o755)


def _seal(folder: Path, record: dict[str, Any]) -> None:
    for path in (*_files(folder), *(Path(parent) for parent, _, _ in os.walk(folder)), folder.parent):
        sync(path)
    write_durably(folder / "release.json", json.dumps(record))


def _prove(folder: Path, recipe: dict[str, Any], timeout: float) -> str:
    output = _run("the smoke test", folder, ["python", "-I", str(folder / "smoke.py")], timeout)
    proofs = [line for line in output.splitlines() if line.startswith(_PASSED)]
    if not proofs:
        raise Refusal(f"the smoke test ended without a result: {output[-1500:]}")
    if recipe["settings"]["check"]:
        _run("the manifest's check", folder, recipe["settings"]["check"], timeout)
    return proofs[-1]


def _run(what: str, folder: Path, command: list[str], timeout: float) -> str:
    result = run_in(folder, command, timeout)
    if result.code is None:
        raise Refusal(f"{what} did not end within {timeout:g} s. If it needs longer, raise `timeout`")
    if result.code:
        how = f"crashed ({signal.strsignal(-result.code)})" if result.code < 0 else "failed"
        raise Refusal(f"{what} {how}, so nothing was switched: {result.last_words}")
    return result.output
