"""An application's folder on a board: its lock, its releases, and the switch between them."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .wire import Refusal

VERSION = 1
LOCK_WAIT_SECONDS = 10.0
_RELEASE = re.compile(r"[0-9]+-[0-9a-f]{12}")


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def matches(path: Path, sha256: str) -> bool:
    try:
        return sha256_of(path) == sha256
    except OSError:
        return False


def sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def write_durably(path: Path, text: str) -> None:
    temporary = path.with_name(f"{path.name}.new")
    temporary.write_text(text, "utf-8")
    temporary.chmod(0o644)
    sync(temporary)
    temporary.replace(path)
    sync(path.parent)


def digest_of(release: str) -> str:
    return release.partition("-")[2]


def objects_of(recipe: dict[str, Any]) -> set[str]:
    return {sha256 for sha256, _ in recipe["files"].values()} | set(recipe["wheels"].values())


def _listed(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


class Layout:
    def __init__(self, name: str, path: str) -> None:
        self.name = name
        self.root = Path(path).expanduser()
        self.store = self.root / "store"
        self.releases = self.root / "releases"
        self._state_file = self.root / "layout.json"

    def state(self) -> dict[str, Any]:
        """Refuses a folder that is not this application's, since pruning deletes in it."""
        others = set(_listed(self.root)) - {"lock", "layout.json.new", "lost+found", "data"}
        if not others:
            return {"version": VERSION, "name": self.name, "history": [], "finished": None}
        if "layout.json" not in others:
            raise Refusal(f"{self.root} holds files that rknnzero did not put there. Give `path` an empty folder")
        state = self._read(self._state_file)
        if not state or not {"name", "history", "finished"} <= set(state):
            raise Refusal(f"{self._state_file} is damaged. Deploy to another `path`, or move the folder away")
        if state["name"] != self.name:
            raise Refusal(f"{self.root} belongs to the application {state['name']!r}. Give `path` another folder")
        return state

    def _read(self, path: Path) -> dict[str, Any] | None:
        try:
            fields: dict[str, Any] = json.loads(path.read_bytes())
            newer = fields["version"] > VERSION
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None
        if newer:
            raise Refusal(f"{path} has version {fields['version']}, and this rknnzero reads {VERSION}. Upgrade it")
        return fields

    def _save(self, **changes: Any) -> None:
        write_durably(self._state_file, json.dumps({**self.state(), **changes}))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The kernel drops this lock with its process, however that ends."""
        self.state()
        self.root.mkdir(parents=True, exist_ok=True)
        with open(self.root / "lock", "a") as lock:
            deadline = time.monotonic() + LOCK_WAIT_SECONDS
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise Refusal(f"another deploy is at work in {self.root}. Try again when it ends") from None
                    time.sleep(0.1)
            if not self._state_file.exists():
                self._save()
                sync(self.root.parent)
            for folder in (self.store, self.releases, self.root / "data"):
                folder.mkdir(exist_ok=True)
            yield

    def record(self, release: str) -> dict[str, Any] | None:
        """Written last, so only a release that passed its smoke test has one."""
        return self._read(self.releases / release / "release.json")

    def _folders(self) -> list[str]:
        return sorted(filter(_RELEASE.fullmatch, _listed(self.releases)), key=lambda name: int(name.split("-")[0]))

    def proven(self) -> list[str]:
        return [name for name in self._folders() if self.record(name)]

    def next_name(self, digest: str) -> str:
        numbers = [int(name.split("-")[0]) for name in self._folders()]
        return f"{max(numbers, default=0) + 1}-{digest}"

    def live(self) -> str | None:
        link = self.root / "current"
        return os.path.basename(os.readlink(link)) if link.is_symlink() else None

    def _earlier(self) -> list[str]:
        """Releases that were live before, the latest first. A damaged twin of the live one is no way back."""
        live, proven = digest_of(self.live() or ""), self.proven()
        return [name for name in reversed(self.state()["history"]) if name in proven and digest_of(name) != live]

    def summary(self) -> dict[str, Any]:
        finished, previous, live = self.state()["finished"], next(iter(self._earlier()), None), self.live()
        record = self.record(live) if live else None
        health = record["recipe"].get("settings", {}).get("health") if record else None
        return {"live": live, "previous": previous, "releases": self.proven(), "finished": finished, "health": health}

    def damage(self, release: str) -> str | None:
        record, folder = self.record(release), self.releases / release
        if record is None:
            return f"release {release} is gone or incomplete"
        if not (folder / "env/bin/python").exists():
            return f"release {release} has lost its Python, {record['recipe']['interpreter']}"
        for name, sha256 in record["sha256"].items():
            if not matches(folder / name, sha256):
                return f"release {release} is damaged: {name} does not match its SHA-256"
        return None

    def switch(self, release: str, expected: str | None, undo: bool = False) -> dict[str, Any]:
        with self.locked():
            live = self.live()
            if live not in (expected, release):
                raise Refusal(f"another deploy made {live} live meanwhile, and it stays. Try again to replace it")
            if live == release:
                fallback = self.state().get("fallback")  # left by a deploy that was cut off before its restart
                self._save(finished=None)  # its service is about to restart
            else:
                fallback = None if undo else live
                if damage := self.damage(release):
                    raise Refusal(f"{damage}, so {live} stays live. Deploy the version that you want")
                # The history first: `previous` skips the live release, so it is right on both sides of the rename.
                history = self.state()["history"]
                if live and not undo:  # an undone rollback leaves its target in the history, and so unpruned
                    history = [*(name for name in history if name != live), live]
                self._save(history=history, finished=None, fallback=fallback)
                link = self.root / "current.new"
                link.unlink(missing_ok=True)
                link.symlink_to(f"releases/{release}")
                link.replace(self.root / "current")
                sync(self.root)
            return {**self.summary(), "fallback": fallback}

    def finish(self, release: str, keep: int) -> dict[str, Any]:
        with self.locked():
            if self.live() != release:  # another deploy has switched since, and will finish for itself
                return {**self.summary(), "pruned": []}
            earlier = self._earlier()[: max(keep - 1, 1)]
            kept = [release, *earlier, *self.state()["history"][-1:]]  # a program may still run from the last one
            pruned = [name for name in self.proven() if name not in kept]
            for name in pruned:
                (self.releases / name / "release.json").unlink()
            self.sweep(set())
            self._save(history=earlier[::-1], finished=release, fallback=None)
            return {**self.summary(), "pruned": pruned}

    def leftovers(self, wanted: set[str]) -> list[Path]:
        """Unfinished releases, and stored files that no release is made from."""
        records = {name: self.record(name) for name in self._folders()}
        used = wanted.union(*(objects_of(record["recipe"]) for record in records.values() if record))
        unfinished = [self.releases / name for name, record in records.items() if not record and name != self.live()]
        return unfinished + [self.store / name for name in _listed(self.store) if name not in used]

    def sweep(self, wanted: set[str]) -> None:
        for path in self.leftovers(wanted):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()
