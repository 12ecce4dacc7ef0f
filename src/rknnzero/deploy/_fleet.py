"""Many boards at once."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any, Callable

from .. import Error, InputError, UnsupportedError
from ._application import Application
from ._errors import DeployError
from ._manifest import Manifest
from ._outcome import Outcome, Status
from ._text import log_lines

_MOST_AT_ONCE = 20
_MOST_LINES = 100_000


class Fleet:
    """Boards reached over SSH, whose host keys must already be known.

    Making one imports pyinfra, which patches the whole process with gevent.

    Args:
        hosts: Each as `[user@]host[:port]` or an alias from the SSH configuration. With an inventory, the hosts
            and groups to pick from it.
        inventory: A pyinfra inventory file.
        ssh_config: A file to read instead of `~/.ssh/config`.
        progress: Called with a host's name and a short text as work goes on.
    """

    def __init__(
        self,
        hosts: Sequence[str] = (),
        *,
        inventory: str | os.PathLike[str] | None = None,
        ssh_config: str | os.PathLike[str] | None = None,
        progress: Callable[[str, str], None] | None = None,
    ) -> None:
        if isinstance(hosts, str) or not (hosts or inventory):
            raise InputError("name the boards: give a list of hosts, or an inventory")
        require_pyinfra()
        from . import _ssh

        self._connections = _ssh.connections(hosts, inventory, ssh_config)
        self._map = _ssh.in_parallel
        self._progress = progress or (lambda host, text: None)

    def deploy(
        self, manifest: Manifest, *, batch: int = 5, dry_run: bool = False, refresh: bool = False
    ) -> list[Outcome]:
        """Deploy to `batch` boards at a time, and skip all that follow a batch with a failure.

        `dry_run` only checks each board and plans. `refresh` looks for newer wheels than the remembered ones.
        """
        from ._steps import Deployment
        from ._wheels import Wheelhouse

        if not isinstance(batch, int) or batch < 1:
            raise InputError(f"batch must be a whole number of boards from 1 up, not {batch!r}")
        application, wheelhouse = Application(manifest), Wheelhouse(refresh)

        def work(board: Any) -> str:
            self._progress(board.connection.name, "checking the board and gathering wheels")
            deployment = Deployment(board, application, wheelhouse)
            if not (plan := deployment.plan()):
                return "unchanged"
            if dry_run:
                board.log += [f"would {step}" for step in plan]
                return "planned"
            self._progress(board.connection.name, ", ".join(plan))
            deployment.run()
            return "deployed"

        outcomes: list[Outcome] = []
        for start in range(0, len(self._connections), batch):
            connections = self._connections[start : start + batch]
            if not dry_run and any(outcome.error for outcome in outcomes):
                outcomes += [Outcome(each.name, "skipped", log=("an earlier batch failed",)) for each in connections]
            else:
                outcomes += self._visit(connections, manifest, work, batch)
        return outcomes

    def status(self, manifest: Manifest) -> list[Status]:
        """Each board's releases, service and NPU.

        It fails where the live release's files have changed, or its service is down or in a crash loop.
        """
        from ._status import detailed, judge

        boards = {}

        def work(board: Any) -> str:
            boards[board.connection.name] = board
            return judge(board)

        outcomes = self._visit(self._connections, manifest, work, _MOST_AT_ONCE)
        return [detailed(outcome, boards[outcome.host]) for outcome in outcomes]

    def logs(
        self,
        manifest: Manifest,
        *,
        lines: int = 50,
        timestamps: bool = False,
        follow: Callable[[str, str], None] | None = None,
    ) -> list[Outcome]:
        """The last `lines` lines of each board's service, as its outcome's `log`. They may hold control characters.

        With `follow`, that is called with the host's name and each line, old and new, until every board is lost.
        `progress` is told why a board was lost as soon as it is, in a text that starts with "lost: ".
        """
        if not isinstance(lines, int) or not 0 <= lines <= _MOST_LINES:
            raise InputError(f"lines must be a whole number from 0 to {_MOST_LINES}, not {lines!r}")
        if follow is not None and not callable(follow):
            raise InputError(f"follow must be a function of a host's name and a line, not {follow!r}")

        def read(board: Any) -> str:
            board.require_service()
            board.log += log_lines(board.log_entries(int(lines)), timestamps=timestamps)
            return "ok"

        if follow is None:
            return self._visit(self._connections, manifest, read, _MOST_AT_ONCE)

        def watch(board: Any) -> str:
            try:
                board.require_service()
                for entry in board.follow_log(int(lines)):
                    for line in log_lines([entry], timestamps=timestamps):
                        follow(board.connection.name, line)
            except DeployError as error:
                self._progress(board.connection.name, f"lost: {error}")
                raise
            return "ok"

        return self._visit(self._connections, manifest, watch, len(self._connections))

    def rollback(self, manifest: Manifest, *, to: str | None = None) -> list[Outcome]:
        """Switch every board to its previous release, or to the one with the name or digest `to`."""

        def work(board: Any) -> str:
            release = board.rollback_target(to)
            if not board.needs_switch(release):
                return "unchanged"
            try:
                board.switch(release)
            except DeployError as error:
                if to is not None or board.facts.get("live", release) != release:
                    raise
                headline, *details = str(error).split("\n")
                advice = f"Repeat it with --to {release}: a plain rollback could undo it"
                raise DeployError("\n".join([f"{headline}. {advice}", *details])) from None
            return "rolled back"

        return self._visit(self._connections, manifest, work, _MOST_AT_ONCE)

    def _visit(
        self, connections: Sequence[Any], manifest: Manifest, work: Callable[[Any], str], at_once: int
    ) -> list[Outcome]:
        from ._steps import Board

        if not isinstance(manifest, Manifest):
            raise InputError(f"expected what read_manifest returns, not a {type(manifest).__name__}")

        def visit(connection: Any) -> Outcome:
            board, error = Board(connection, manifest), None
            try:
                result = work(board)
            except Error as failure:
                result, error = "failed", str(failure)
            finally:
                connection.close()
            self._progress(connection.name, result)
            live, previous, releases = (board.facts.get(key) for key in ("live", "previous", "releases"))
            return Outcome(connection.name, result, live, previous, tuple(releases or ()), tuple(board.log), error)

        return self._map(visit, connections, at_once)


def require_pyinfra() -> None:
    from importlib.util import find_spec

    if sys.version_info < (3, 10):
        raise UnsupportedError("deploying needs Python 3.10 or later on this machine. The boards may keep 3.9")
    if missing := [name for name in ("pyinfra", "pip", "packaging") if find_spec(name) is None]:
        raise UnsupportedError(
            f"deploying needs {' and '.join(missing)}, from the deploy extra. "
            'In rknnzero\'s clone, run: pip install ".[deploy]"'
        )
