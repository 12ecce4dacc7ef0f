"""What must hold after the switch, on a board whose systemd is a stand-in."""

import pytest

from deploy import rig
from rknnzero import InputError

pytestmark = pytest.mark.host
slow = pytest.mark.slow

THIRD_TRY = ["sh", "-c", 'echo >> "$RKNNZERO_DATA/tries"; [ $(wc -l < "$RKNNZERO_DATA/tries") -ge 3 ]']


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"health": "curl localhost"}, "health: must be a list of words"),
        ({"health": []}, "health: "),
        ({"health_prints": "ready"}, "health_prints: .*Set service = true"),
        ({"health_prints": "", "service": True}, "health_prints: "),
        ({"health_prints": "a\nb", "service": True}, "health_prints: must be a part of one line"),
        ({"health_timeout": 5}, "health_timeout: has nothing to wait for"),
        ({"health": ["true"], "health_timeout": 0}, "health_timeout: "),
    ],
)
def test_mistakes(project, keys, message):
    with pytest.raises(InputError, match=message):
        project.write(**keys)


@slow
def test_a_command_is_repeated_until_it_succeeds(board, deploy):
    assert "would wait up to 60 s for the health check" in deploy(dry_run=True, service=True, health=THIRD_TRY).log
    outcome = deploy()
    assert (outcome.result, outcome.log[-1]) == ("deployed", "health check passed")
    assert (board.root / "data/tries").read_text() == "\n" * 3
    assert ("await_success", False) in board.actions  # the user's command never runs as root


@slow
@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"health": ["sh", "-c", "echo no frames; exit 7"], "health_timeout": 4}, "ended with code 7: no frames"),
        ({"health": ["sleep", "600"], "health_timeout": 1}, "did not succeed within 1 s. It did not end"),
        ({"health_prints": "ready", "health_timeout": 1}, "did not print 'ready' within 1 s. If it needs longer"),
    ],
)
def test_a_failed_check_takes_the_board_back(project, board, deploy, keys, reason):
    one = deploy(service=True).live
    board.logs("opening the camera")
    board.logs("Started the application ready", pid=1)  # what systemd says is not the service's word
    outcome = deploy("print('two')", **keys)
    assert f"failed its health check. Switched back to {one}" in outcome.error
    assert reason in outcome.error
    assert "last lines:\n  opening the camera" in outcome.error
    assert (outcome.live, outcome.releases, board.says()) == (one, (one,), "one")
    assert rig.fleet_of(board).status(project.write())[0].result == "ok"


@slow
def test_a_text_counts_only_from_this_run_and_while_it_lasts(board, deploy):
    board.logs("camera ready")
    one = deploy(service=True, health_prints="ready")
    assert one.log[-1] == "health check passed"
    assert "_SYSTEMD_INVOCATION_ID=1d" in (board.system / "commands").read_text()
    board.before["await_text"] = lambda: board.shows(InvocationID="2e")
    error = deploy("print('two')").error
    assert f"Switched back to {one.live}\nthe service ended meanwhile" in error


@slow
def test_a_first_release_that_fails_stays_and_is_never_called_ok(project, board, deploy):
    check = ["sh", "-c", 'test -e "$RKNNZERO_DATA/well"']
    assert "no earlier release, so it stays live" in deploy(health=check, health_timeout=1).error
    assert "has not passed its health check" in rig.fleet_of(board).status(project.write())[0].error


@slow
def test_a_deploy_cut_off_in_its_check_is_checked_by_the_next(board, deploy):
    one = deploy(service=True).live
    board.before["await_success"] = lambda: setattr(board, "prefix", "exit; ")
    assert "dropped" in deploy("print('two')", health=["false"], health_timeout=1).error
    board.prefix = ""
    assert f"Switched back to {one}" in deploy().error


@slow
def test_a_rollback_runs_the_check_of_its_release_and_not_the_manifests(project, board, deploy):
    one = deploy(service=True, health=["sh", "-c", 'touch "$RKNNZERO_DATA/one"']).live
    deploy("print('two')", health=["true"])
    (board.root / "data/one").unlink()
    (outcome,) = rig.fleet_of(board).rollback(project.write(health=["false"]))
    assert (outcome.result, outcome.live) == ("rolled back", one)
    assert (board.root / "data/one").exists()


@slow
def test_a_service_that_dies_shows_its_last_lines(project, board, deploy):
    deploy(service=True)
    (project.folder / "crashes").touch()
    board.logs("Traceback (most recent call last):", "KeyError: 'camera'")
    error = deploy(files=["app.py", "crashes"]).error
    assert error.endswith("last lines:\n  Traceback (most recent call last):\n  KeyError: 'camera'")
    board.put("bin/journalctl", "#!/bin/sh\necho 'No journal files' >&2; exit 1")
    error = deploy().error
    assert "Switched back" in error
    assert "its log could not be read" in error
