"""The steps that need root, under a scratch root with stand-ins for the system's commands."""

import os
import subprocess

import pytest

from deploy import rig
from rknnzero.deploy import _system_files

pytestmark = [pytest.mark.host, pytest.mark.slow]


def commands(board):
    lines = (board.system / "commands").read_text().splitlines()
    board.put("commands", "")
    return [line for line in lines if " show " not in line]


def test_the_unit_and_the_rule_are_installed_once_and_alone_need_root(project, board, deploy):
    board.facts.update(driver=None, denied=["/dev/rknpu"], groups=[])
    board.before["open_devices"] = lambda: board.facts.update(driver="rknpu", groups=["npu"])
    assert deploy(service=True, device_group="npu").result == "deployed"
    assert commands(board) == [
        "groupadd --force --system npu",
        "usermod --append --groups npu -- pi",
        "udevadm control --reload",
        "udevadm trigger --subsystem-match=drm --subsystem-match=dma_heap --subsystem-match=video4linux"
        " --subsystem-match=media",
        "udevadm trigger --sysname-match=rknpu --sysname-match=rga --sysname-match=mpp_service",
        "udevadm settle",
        "systemctl daemon-reload",
        "systemctl enable rknnzero-demo.service",
        "systemctl restart rknnzero-demo.service",
        "systemctl reset-failed rknnzero-demo.service",
    ]
    assert {action for action, sudo in board.actions if sudo} == {"open_devices", "ping", "restart"}
    assert board.actions.index(("reconnect", False)) < board.actions.index(("stage", False))
    unit = (board.system / "etc/systemd/system/rknnzero-demo.service").read_text()
    assert f'ExecStart=/bin/sh "{board.root}/current/run"\n' in unit
    assert "User=1000\n" in unit
    assert (board.system / _system_files.RULE).read_text() == _system_files.rule("npu")
    assert (deploy().result, commands(board)) == ("unchanged", [])
    assert rig.fleet_of(board).status(project.write())[0].state == "running"


def test_a_service_that_does_not_stay_up_is_switched_back(project, board, deploy):
    one, two = deploy(service=True).live, deploy("print('two')").live
    (project.folder / "crashes").touch()
    commands(board)
    outcome = deploy("print('three')", files=["app.py", "crashes"])
    assert f"Switched back to {two}" in outcome.error
    assert (outcome.live, outcome.previous, outcome.releases, board.says()) == (two, one, (one, two), "two")
    assert commands(board).count("systemctl restart rknnzero-demo.service") == 2
    assert rig.fleet_of(board).rollback(project.write())[0].live == one
    assert commands(board)[-2] == "systemctl restart rknnzero-demo.service"


def test_a_new_unit_that_fails_is_tried_again(project, deploy):
    (project.folder / "crashes").touch()
    deploy(files=["app.py", "crashes"])
    assert "did not stay up" in deploy(service=True).error
    assert "did not stay up" in deploy().error


def test_a_refused_sudo_comes_before_the_switch(board, deploy):
    deploy()
    board.before["ping"] = lambda: setattr(board, "prefix", "echo 'pi is not in the sudoers file' >&2; exit 1; ")
    error = deploy("print('two')", service=True).error
    assert "through sudo, which ended with: pi is not in the sudoers file" in error
    assert board.says() == "one"


@pytest.mark.parametrize("name", ["demo", rig.ODD[:20] + "\n\\", "é" * 24])
def test_systemd_accepts_the_unit_and_reads_its_path_as_text(tmp_path, name):
    root = f"/srv/{rig.ODD} ${{HOME}}"
    unit = tmp_path / _system_files.unit_name(name)
    unit.write_text(_system_files.unit(name, root, 1000))
    verify = ["systemd-analyze", "verify", "--man=no", unit]
    result = subprocess.run(verify, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")

    dump = subprocess.run(verify, capture_output=True, text=True, env={**os.environ, "SYSTEMD_LOG_LEVEL": "debug"})
    (parsed,) = (line.split("Command Line: ")[1] for line in dump.stdout.splitlines() if "Command Line: " in line)
    # systemd prints words quoted as a shell would. It halves each $$ when it starts the service.
    quoted = "".join(f"\\{letter}" if letter in '"\\`$' else letter for letter in root.replace("$", "$$"))
    assert parsed == f'/bin/sh "{quoted}/current/run"'.replace("\n", "\\n")


def drop(board, action):
    board.before[action] = lambda: setattr(board, "prefix", "exit; ")


def test_a_rollback_whose_service_fails_loses_no_release(project, board, deploy):
    one, two = deploy(service=True).live, deploy("print('two')").live
    (board.root / "releases" / one / "app/crashes").touch()
    (outcome,) = rig.fleet_of(board).rollback(project.write())
    assert f"Switched back to {two}" in outcome.error
    assert "--to" not in outcome.error
    assert (outcome.live, outcome.previous, outcome.releases) == (two, one, (one, two))


def test_a_deploy_cut_off_before_its_restart_still_has_its_way_back(project, board, deploy):
    one = deploy(service=True).live
    (project.folder / "crashes").touch()
    drop(board, "restart")
    assert "dropped" in deploy("print('two')", files=["app.py", "crashes"]).error
    board.prefix = ""
    assert f"Switched back to {one}" in deploy().error
    assert board.says() == "one"


def test_a_failed_service_is_reported_even_with_no_way_back(project, board, deploy):
    one = deploy(service=True).live
    (board.root / "current/app/app.py").write_text("print('bad')")
    (project.folder / "crashes").touch()
    error = deploy("print('two')", files=["app.py", "crashes"]).error
    assert "did not stay up" in error
    assert f"release {one} is damaged" in error


def test_a_rollback_that_is_cut_off_says_how_to_repeat_it(project, board, deploy):
    one, _ = deploy(service=True).live, deploy("print('two')")
    drop(board, "restart")
    assert f"--to {one}" in rig.fleet_of(board).rollback(project.write())[0].error
    board.prefix = ""
    commands(board)
    assert rig.fleet_of(board).rollback(project.write(), to=one)[0][1:3] == ("rolled back", one)
    assert commands(board)[-2] == "systemctl restart rknnzero-demo.service"
