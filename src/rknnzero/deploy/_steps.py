"""The steps of a deploy and a rollback on one board, in order, over any connection."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from . import _preflight, _system_files
from ._application import Application, File
from ._board.layout import VERSION
from ._errors import DeployError
from ._link import BOARD_SOURCES, Connection, call, stream
from ._manifest import Manifest
from ._preflight import megabytes
from ._text import log_lines
from ._wheels import Wheelhouse, unpacked_size

_SPARE_BYTES = 16 << 20  # for bytecode, and so that a deploy does not take the live application's last block
_SETTLE_SECONDS = 3.0
_LAST_LINES = 20
_JOURNAL_GROUPS = {"adm", "systemd-journal"}


class Board:
    """An application's folder on one board. `facts` is what the board last said, and `log` what was done."""

    def __init__(self, connection: Connection, manifest: Manifest) -> None:
        self.connection = connection
        self.manifest = manifest
        self.log: list[str] = []
        self.facts: dict[str, Any] = {}
        self._unit_name = _system_files.unit_name(manifest.name)

    def call(self, action: str, **arguments: Any) -> dict[str, Any]:
        return call(self.connection, self.manifest, action, **arguments)

    def call_as_root(self, action: str, **arguments: Any) -> dict[str, Any]:
        return self.call(action, sudo=self.facts["user_id"] != 0, **arguments)

    def survey(self, *, verify: bool = False, nodes: Sequence[str] = ()) -> None:
        unit = _system_files.unit_path(self.manifest.name)
        self.facts = self.call("survey", unit=unit, rule=_system_files.RULE, nodes=nodes, verify=verify)

    @property
    def nothing_started(self) -> str:
        return f"no service, so nothing was started: run {self.facts['root']}/current/run, or set service = true"

    @property
    def nothing_deployed(self) -> str:
        return f"nothing is deployed in {self.facts['root']}"

    def require_service(self) -> None:
        self.survey()
        if not self.facts["unit"] and not self.facts["live"]:
            raise DeployError(f"{self.nothing_deployed}. Deploy first, or check the manifest's `name`")
        if not self.facts["unit"]:
            raise DeployError("it has no service, so nothing was started or logged. Deploy with service = true")

    @property
    def _journal_needs_sudo(self) -> bool:
        return self.facts["user_id"] != 0 and not _JOURNAL_GROUPS & set(self.facts["groups"])

    def log_entries(self, count: int, invocation: str | None = None) -> list[Any]:
        sudo = self._journal_needs_sudo
        return list(self.call("logs", sudo=sudo, unit=self._unit_name, count=count, invocation=invocation)["entries"])

    def follow_log(self, count: int) -> Iterator[Any]:
        sudo = self._journal_needs_sudo
        if sudo:
            self.call_as_root("ping")  # asks for a password, which a stream cannot
        return stream(self.connection, self.manifest, "follow", sudo=sudo, unit=self._unit_name, count=count)

    @property
    def unit(self) -> str:
        return _system_files.unit(self.manifest.name, self.facts["root"], self.facts["user_id"])

    def needs_switch(self, release: str | None) -> bool:
        """Also true when an earlier deploy was cut off between its switch and its restart."""
        stale_unit = self.manifest.service and self.facts["unit"] != self.unit
        return release is None or stale_unit or not release == self.facts["live"] == self.facts["finished"]

    def switch(self, release: str) -> None:
        old = self.facts["live"]
        if self.manifest.service:
            self.call_as_root("ping")  # a refused sudo must come before the switch
        try:
            self.facts.update(self.call("switch", release=release, expected=old))
        except DeployError:
            self.facts = {}  # a lost answer leaves it unknown which release is live
            with contextlib.suppress(DeployError):
                self.survey()
            raise
        if release != old:
            self.log.append(f"switched to {release}")
        if not self.manifest.service:
            self.log.append(self.nothing_started)
        self._prove_or_go_back(release, self.facts["fallback"])
        self.facts.update(self.call("finish", release=release, keep=self.manifest.keep))
        self.log += [f"pruned {name}" for name in self.facts["pruned"]]

    def _restart(self) -> tuple[str | None, str | None]:
        """What went wrong, and systemd's id for the new run. Both are None without a service."""
        if not self.manifest.service:
            return None, None
        path = _system_files.unit_path(self.manifest.name)
        answer = self.call_as_root("restart", path=path, text=self.unit, settle=_SETTLE_SECONDS)
        if not answer["problem"]:
            self.log.append(f"restarted {self._unit_name}")
        return answer["problem"], answer["invocation"]

    def _health_problem(self, release: str, invocation: str | None) -> str | None:
        """The check is the release's own: the manifest's may name files that an older release lacks."""
        health, problem = self.facts["health"], None
        if not health:
            return None
        run = {"unit": self._unit_name, "invocation": invocation, "seconds": health["seconds"]}
        if health["prints"] and invocation:
            problem = self.call("await_text", sudo=self._journal_needs_sudo, text=health["prints"], **run)["problem"]
        if health["command"] and not problem:
            problem = self.call("await_success", release=release, command=health["command"], **run)["problem"]
        if not problem and (health["command"] or invocation):
            self.log.append("health check passed")
        return problem

    def _prove_or_go_back(self, release: str, old: str | None) -> None:
        problem, invocation = self._restart()
        if problem:
            headline, details = f"the service did not stay up on {release}: {problem}", []
        elif problem := self._health_problem(release, invocation):
            headline, details = f"release {release} failed its health check", [problem]
        else:
            return
        if self.manifest.service:
            details += self._last_lines(invocation)
        if old is None or old == release:
            ending = "There is no earlier release, so it stays live"
        else:
            ending = self._go_back(release, old)
        raise DeployError("\n".join([f"{headline}. {ending}", *details]))

    def _last_lines(self, invocation: str | None) -> list[str]:
        try:
            lines = log_lines(self.log_entries(_LAST_LINES, invocation))
        except DeployError as error:  # going back matters more
            return [f"its log could not be read: {error}"]
        return ["the service's last lines:", *(f"  {line}" for line in lines)] if lines else ["it printed nothing"]

    def _go_back(self, release: str, old: str) -> str:
        try:
            self.facts.update(self.call("switch", release=old, expected=release, undo=True))
        except DeployError as error:
            return f"Switching back failed: {error}"
        problem, _ = self._restart()
        if problem:
            return f"Switched back to {old}, which did not start either: {problem}"
        self.facts.update(self.call("finish", release=old, keep=self.manifest.keep))
        return f"Switched back to {old}"

    def rollback_target(self, wanted: str | None) -> str:
        self.survey()
        releases: list[str] = self.facts["releases"]
        if wanted is None:
            if self.facts["previous"] is None:
                raise DeployError("there is no previous release to go back to. Deploy the version that you want")
            return str(self.facts["previous"])
        matches = [name for name in releases if wanted in (name, name.partition("-")[2])]
        if not matches:
            raise DeployError(f"there is no release {wanted}. This board has: {', '.join(releases) or 'none'}")
        return matches[-1]


class Deployment:
    """Making one is the preflight, which changes nothing on the board."""

    def __init__(self, board: Board, application: Application, wheelhouse: Wheelhouse) -> None:
        self.board = board
        self._application = application
        board.survey(nodes=_preflight.nodes_of(application))
        _preflight.check(board.facts, application, may_open_devices=bool(board.manifest.device_group))
        board.log += _preflight.describe_board(board.facts, application)
        wheels = wheelhouse.gather(application, board.facts)
        self._recipe, files = _recipe(application, wheels, board.facts)
        found = board.call("compare", recipe=self._recipe)
        self.release: str | None = found["release"]
        """The folder that holds this release whole, once there is one."""
        self._missing = [files[sha256] for sha256 in found["missing"]]
        board.log += found["damage"]
        if self.release is None:
            sizes = [file.size for file in (*files.values(), *self._missing)] + list(map(unpacked_size, wheels))
            needed, free = sum(sizes) + _SPARE_BYTES, board.facts["free"] + found["reclaimable"]
            if needed > free:
                raise DeployError(
                    f"preflight failed: the release needs {megabytes(needed)} in {board.facts['root']} and the disk "
                    f"has {megabytes(free)}: free some space, or change `path`"
                )

    @property
    def needs_devices(self) -> bool:
        facts, group = self.board.facts, self.board.manifest.device_group
        if not group:
            return False
        closed = facts["driver"] != "rknpu" or "denied" in facts["nodes"].values()
        return closed or facts["rule"] != _system_files.rule(group) or group not in facts["groups"]

    @property
    def needs_staging(self) -> bool:
        return self.release is None or self.release != self.board.facts["live"]

    @property
    def _sending(self) -> str:
        return f"{len(self._missing)} files ({megabytes(sum(file.size for file in self._missing))})"

    def plan(self) -> list[str]:
        manifest, steps = self.board.manifest, []
        if self.needs_devices:
            steps.append(f"open the devices to group {manifest.device_group} (as root)")
        if self.release is None:
            steps += [f"send {self._sending}", f"build release {self._recipe['digest']}"]
        if self.needs_staging:
            steps += ["run the smoke test", "switch"]
        if self.board.needs_switch(self.release):
            steps += [f"restart {_system_files.unit_name(manifest.name)} (as root)"] if manifest.service else []
            steps += [f"wait up to {manifest.health_timeout:g} s for the health check"] if _health(manifest) else []
            steps.append(f"keep at most {manifest.keep} releases")
        return steps

    def open_devices(self) -> None:
        board, group = self.board, self.board.manifest.device_group
        if group and self.needs_devices:
            rule = _system_files.rule(group)
            board.call_as_root(
                "open_devices", path=_system_files.RULE, text=rule, group=group, user=board.facts["user"]
            )
            board.log.append(f"opened the devices to group {group}")
            board.connection.reconnect()
            board.survey(nodes=_preflight.nodes_of(self._application))
            _preflight.check(board.facts, self._application, may_open_devices=False)
            notes = _preflight.slow_paths(board.facts, may_open_devices=False)
            board.log += [note for note in notes if note not in board.log]

    def stage(self) -> None:
        if self.needs_staging:
            staged = self.board.call(
                "stage",
                send=self._missing,
                recipe=self._recipe,
                incoming=[[file.sha256, file.path.name] for file in self._missing],
                timeout=self.board.manifest.timeout,
            )
            self.release = staged["release"]
            self.board.log += [f"sent {self._sending}", staged["proof"]]

    def switch(self) -> None:
        if self.release is None:
            raise DeployError("this release has not been staged on the board. Run the stage operation first")
        if self.board.needs_switch(self.release):
            self.board.switch(self.release)

    def run(self) -> None:
        self.open_devices()
        self.stage()
        self.switch()


def _health(manifest: Manifest) -> dict[str, Any] | None:
    if not manifest.health and not manifest.health_prints:
        return None
    return {"command": manifest.health, "prints": manifest.health_prints, "seconds": manifest.health_timeout}


def _recipe(
    application: Application, wheels: list[File], facts: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, File]]:
    """All that makes a release what it is, and its files by SHA-256."""
    manifest = application.manifest
    files = dict(application.files)
    for name in application.models:
        model = application.model_for(name, facts["soc"])
        assert model, "the preflight checked it"
        files[f"app/{name}"] = model
    files.update({name: File.at(BOARD_SOURCES / name) for name in ("launch.py", "smoke.py")})
    recipe = {
        "version": VERSION,
        "interpreter": facts["interpreter"],
        "abi": facts["abi"],
        "files": {name: [file.sha256, file.executable] for name, file in files.items()},
        "wheels": {wheel.path.name: wheel.sha256 for wheel in wheels},
        "settings": {
            "command": manifest.command,
            "check": manifest.check,
            "environment": manifest.environment,
            "samples": application.samples,
            "imports": application.vision.imports if application.vision else [],
            "health": _health(manifest),
        },
    }
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:12]
    return {**recipe, "digest": digest}, {file.sha256: file for file in (*files.values(), *wheels)}
