"""`rknnzero deploy`, `status`, `logs` and `rollback`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Callable, Optional

import typer

import rknnzero as rz

from ._output import ExitCode, JsonOption, plain, print_json, print_table, printable, report, say

if TYPE_CHECKING:
    from rknnzero.deploy import Fleet, Manifest, Outcome

Hosts = Annotated[
    Optional[list[str]],
    typer.Argument(help="Boards, such as pi@board1.example:22. With --inventory, the hosts or groups to pick."),
]
ManifestOption = Annotated[Path, typer.Option("--manifest", "-m", help="The application's manifest.")]
InventoryOption = Annotated[Optional[Path], typer.Option("--inventory", "-i", help="A pyinfra inventory file.")]
SshConfigOption = Annotated[Optional[Path], typer.Option("--ssh-config", help="Read this instead of ~/.ssh/config.")]

_MANIFEST = Path("rknnzero.toml")
_HEADINGS = ("board", "result", "live", "previous", "other releases")
_STYLES = {"failed": "bold red", "skipped": "yellow"}
_STATE_STYLES = {"running": "green", "installed": "yellow"}
_DETAILS = ("state", "since", "restarts", "npu_load", "npu_hz", "npu_celsius")


def deploy(
    hosts: Hosts = None,
    manifest: ManifestOption = _MANIFEST,
    inventory: InventoryOption = None,
    ssh_config: SshConfigOption = None,
    batch: Annotated[int, typer.Option(min=1, help="Boards at a time. A batch with a failure ends the rollout.")] = 5,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the boards and show the plan only.")] = False,
    refresh: Annotated[bool, typer.Option("--refresh", help="Look for newer wheels than last time.")] = False,
    json: JsonOption = False,
) -> None:
    """Put an application on boards over SSH, prove that it works there, and switch over."""
    application, fleet = _open(manifest, hosts, inventory, ssh_config)
    _conclude(application, fleet.deploy(application, batch=batch, dry_run=dry_run, refresh=refresh), json)


def status(
    hosts: Hosts = None,
    manifest: ManifestOption = _MANIFEST,
    inventory: InventoryOption = None,
    ssh_config: SshConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Show which release each board has, whether it runs, and how busy the NPU is."""
    application, fleet = _open(manifest, hosts, inventory, ssh_config)
    boards = fleet.status(application)
    if json:
        fields = [{**board._asdict(), **{name: getattr(board, name) for name in _DETAILS}} for board in boards]
        print_json({"application": application.name, "boards": fields})
    else:
        states = [plain(board.state or "-", _STATE_STYLES.get(board.state or "", "red")) for board in boards]
        _show_findings(boards)
        print_table([*_HEADINGS, "state"], ([*_row(board), state] for board, state in zip(boards, states)))
    _exit_if_failed(boards)


def logs(
    hosts: Hosts = None,
    manifest: ManifestOption = _MANIFEST,
    inventory: InventoryOption = None,
    ssh_config: SshConfigOption = None,
    lines: Annotated[int, typer.Option("--lines", "-n", help="How many of each board's last lines.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on showing new lines until Ctrl-C.")] = False,
    timestamps: Annotated[bool, typer.Option("--timestamps", "-t", help="Start lines with the board's time.")] = False,
    json: JsonOption = False,
) -> None:
    """Show what the application's service has printed on each board."""
    if follow and json:
        raise rz.InputError("--json prints one object at the end, and --follow has no end. Leave one of them out")

    def show(host: str, line: str) -> None:
        named = inventory is not None or len(set(hosts or ())) > 1
        print(printable(f"{host} | " * named + line.expandtabs()))

    def show_loss(host: str, text: str) -> None:
        if text.startswith("lost: "):
            report(printable(host), text, "bold red")

    application, fleet = _open(manifest, hosts, inventory, ssh_config, show_loss)
    boards = fleet.logs(application, lines=lines, timestamps=timestamps, follow=show if follow else None)
    if json:
        print_json({"application": application.name, "boards": boards})
    elif not follow:
        for board in boards:
            for line in board.log:
                show(board.host, line)
            if board.error:
                report(printable(board.host), board.error, "bold red")
    _exit_if_failed(boards)


def rollback(
    hosts: Hosts = None,
    manifest: ManifestOption = _MANIFEST,
    inventory: InventoryOption = None,
    ssh_config: SshConfigOption = None,
    to: Annotated[Optional[str], typer.Option(help="A release's name or digest, instead of the previous one.")] = None,
    json: JsonOption = False,
) -> None:
    """Switch boards back to their previous release."""
    application, fleet = _open(manifest, hosts, inventory, ssh_config)
    _conclude(application, fleet.rollback(application, to=to), json)


def _show_progress(host: str, text: str) -> None:
    report(printable(host), text, "dim")


def _open(
    manifest: Path,
    hosts: Optional[list[str]],
    inventory: Optional[Path],
    ssh_config: Optional[Path],
    progress: Callable[[str, str], None] = _show_progress,
) -> "tuple[Manifest, Fleet]":
    from rknnzero.deploy import Fleet, read_manifest

    fleet = Fleet(hosts or (), inventory=inventory, ssh_config=ssh_config, progress=progress)
    return read_manifest(manifest), fleet


def _conclude(manifest: "Manifest", outcomes: "list[Outcome]", json: bool) -> None:
    if json:
        print_json({"application": manifest.name, "boards": outcomes})
    else:
        _show_findings(outcomes)
        print_table(_HEADINGS, map(_row, outcomes))
    _exit_if_failed(outcomes)


def _show_findings(outcomes: "Sequence[Outcome]") -> None:
    for outcome in outcomes:
        say(outcome.host, style="bold")
        for line in outcome.log:
            say("  ", line)
        for line in outcome.error.split("\n") if outcome.error else ():
            say("  ", line.expandtabs(), style="red")
    say()


def _exit_if_failed(outcomes: "Sequence[Outcome]") -> None:
    if any(outcome.error for outcome in outcomes):
        raise typer.Exit(ExitCode.FAILED)


def _row(outcome: "Outcome") -> list[object]:
    others = " ".join(name for name in outcome.releases if name not in (outcome.live, outcome.previous))
    result = plain(outcome.result, _STYLES.get(outcome.result, "green"))
    return [outcome.host, result, outcome.live or "-", outcome.previous or "-", others or "-"]
