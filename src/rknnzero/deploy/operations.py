"""The steps of `rknnzero deploy` as pyinfra operations. Each takes a manifest's path, and checks the board first."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, Callable

from pyinfra import logger
from pyinfra.api import FunctionCommand, operation
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.context import host

from .. import Error
from ._application import Application
from ._connection import HostConnection
from ._errors import DeployError
from ._manifest import read_manifest
from ._steps import Board, Deployment
from ._text import harmless
from ._wheels import Wheelhouse

__all__ = ["deploy", "open_devices", "preflight", "rollback", "stage", "switch"]

_wheelhouse = functools.cache(Wheelhouse)


@operation()
def preflight(manifest: str) -> Iterator[FunctionCommand]:
    """Fail on a board that cannot take the release. Changes nothing."""
    yield from _step(manifest, lambda deployment: False, Deployment.run)


@operation()
def open_devices(manifest: str) -> Iterator[FunctionCommand]:
    """Install the udev rule for the manifest's `device_group`, and put the user in that group."""
    yield from _step(manifest, lambda deployment: deployment.needs_devices, Deployment.open_devices)


@operation()
def stage(manifest: str) -> Iterator[FunctionCommand]:
    """Send, build and smoke-test the release beside the live one."""
    yield from _step(manifest, lambda deployment: deployment.needs_staging, Deployment.stage)


@operation()
def switch(manifest: str) -> Iterator[FunctionCommand]:
    """Make the staged release live, restart its service, and prune."""
    yield from _step(manifest, lambda deployment: deployment.board.needs_switch(deployment.release), Deployment.switch)


@operation()
def deploy(manifest: str) -> Iterator[FunctionCommand]:
    """All of the steps."""
    yield from _step(manifest, lambda deployment: bool(deployment.plan()), Deployment.run)


@operation(is_idempotent=False)
def rollback(manifest: str, to: str | None = None) -> Iterator[FunctionCommand]:
    """Switch to the previous release, or to the one with the name or digest `to`."""

    def work() -> None:
        board = _board(manifest)
        release = board.rollback_target(to)
        if board.needs_switch(release):
            board.switch(release)

    yield _command(work)


def _board(manifest: str) -> Board:
    if isinstance(host.connector, SSHConnector) and host.data.get("ssh_strict_host_key_checking") != "yes":
        raise DeployError('pyinfra accepts unknown host keys. Set "ssh_strict_host_key_checking": "yes" in host data')
    return Board(HostConnection(host), read_manifest(manifest))


def _step(
    manifest: str, needed: Callable[[Deployment], bool], action: Callable[[Deployment], None]
) -> Iterator[FunctionCommand]:
    try:
        board = _board(manifest)
        deployment = Deployment(board, Application(board.manifest), _wheelhouse())
    except Error as error:
        # Raising here would end the run for every host. A command that fails ends it for this one.
        _log(host, error)
        yield FunctionCommand(lambda state, host: False, (), {})
        return
    if needed(deployment):
        yield _command(lambda: action(deployment))


def _command(work: Callable[[], None]) -> FunctionCommand:
    def run(state: Any, host: Any) -> bool:
        try:
            work()
        except Error as error:
            _log(host, error)
            return False
        return True

    return FunctionCommand(run, (), {})


def _log(host: Any, error: Error) -> None:
    for line in str(error).split("\n"):
        logger.error("%s%s", host.print_prefix, harmless(line))
