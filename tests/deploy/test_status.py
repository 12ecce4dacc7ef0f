"""`status` and `logs`, on a board whose systemd is a stand-in. scripts/check-systemd tries a real one."""

import datetime
import json
import pickle

import pytest

from deploy import rig
from rknnzero import InputError
from rknnzero.deploy import Outcome
from support.command import rknnzero

pytestmark = [pytest.mark.host, pytest.mark.slow]


@pytest.fixture
def status(project, board):
    return lambda **keys: rig.fleet_of(board).status(project.write(**keys))[0]


@pytest.fixture
def command(project, board, monkeypatch):
    def fleet(hosts, progress, **_):
        return rig.fleet_of(board, progress=progress)

    monkeypatch.setattr("rknnzero.deploy.Fleet", fleet)
    return lambda *arguments: rknnzero(*arguments, "--manifest", project.file)


def test_without_a_service_nothing_was_started(board, deploy, status, command):
    assert (status().result, status().state) == ("empty", None)
    assert status().log == (f"nothing is deployed in {board.root}",)
    assert any("nothing was started" in line for line in deploy().log)
    found = status()
    assert (found.result, found.state, found.since, found.restarts) == ("ok", "installed", None, None)
    assert f"no service, so nothing was started: run {board.root}/current/run, or set service = true" in found.log
    assert command("status", "local").out.split()[-1] == "installed"
    logs = command("logs", "local")
    assert (logs.code, logs.out) == (1, "")
    assert "it has no service" in logs.err
    assert "nothing was started. Deploy again" in status(service=True).error


def test_each_state_of_a_service(board, deploy, status):
    deploy(service=True)
    board.shows(uptime=3600, NRestarts=2)
    found = status()
    assert (found.result, found.state, found.restarts) == ("ok", "running", 2)
    age = datetime.datetime.now(datetime.timezone.utc) - datetime.datetime.fromisoformat(found.since)
    assert 3600 <= age.total_seconds() < 3700
    assert any(line.startswith(f"service active since {found.since}") for line in found.log)

    for shown, state, error in [
        ({"NRestarts": 1}, "running", None),
        ({"NRestarts": 500, "uptime": 601}, "running", None),
        ({"NRestarts": 7, "uptime": 2}, "crashing", "crash loop: 7 restarts"),  # active, between two crashes
        ({"ActiveState": "activating", "SubState": "auto-restart"}, "crashing", "crash loop"),
        ({"ActiveState": "inactive"}, "stopped", "`systemctl restart rknnzero-demo.service`"),
        ({"ActiveState": "failed"}, "stopped", "the service is failed. See why with `rknnzero logs`"),
    ]:
        board.shows(**shown)
        found = status()
        assert (found.state, found.result) == (state, "failed" if error else "ok"), shown
        assert not error or error in found.error

    board.put("bin/systemctl", "#!/bin/sh\necho 'Failed to connect to bus' >&2; exit 1")
    assert status().state == "unknown"
    assert "Failed to connect to bus" in status().error


def test_a_service_of_the_same_name_in_another_folder_is_not_this_one(deploy, status):
    deploy(service=True)
    deploy(path="~/other")
    assert (status().state, status(path="~/application").state) == ("running", "installed")


def test_the_npu_is_shown_as_far_as_it_can_be_read(board, deploy, status, command):
    deploy(service=True)
    assert (status().npu_load, status().npu_hz, status().npu_celsius) == (None, None, None)
    board.put("sys/kernel/debug/rknpu/load", "NPU load:  Core0: 71%, Core1:  0%, Core2:  5%,\n")
    board.put("sys/class/devfreq/fb000000.gpu/cur_freq", "300000000\n")
    board.put("sys/class/devfreq/fdab0000.npu/cur_freq", "1000000000\n")
    for number, (kind, temperature) in enumerate([("soc-thermal", 40000), ("npu-thermal", 47153)]):
        board.put(f"sys/class/thermal/thermal_zone{number}/type", f"{kind}\n")
        board.put(f"sys/class/thermal/thermal_zone{number}/temp", f"{temperature}\n")
    assert "NPU load 71% 0% 5%, 1000 MHz, 47 °C" in command("status", "local").out
    (fields,) = json.loads(command("status", "local", "--json").out)["boards"]
    assert list(fields)[:7] == list(Outcome._fields)
    assert [fields[key] for key in ("state", "npu_load", "npu_hz")] == ["running", [71, 0, 5], 10**9]
    assert pickle.loads(pickle.dumps(status())).npu_celsius == 47.153


def test_logs_are_plain_text(project, board, deploy, command):
    deploy(service=True)
    board.logs("[bold]café[/bold]\tx", list(b"\x1b]0;title\x07 \xff"), "a\u2028b", "two\nlines", None)
    board.logs("Main process exited", pid=1)
    result = command("logs", "local")
    assert (result.code, result.err) == (0, "")
    assert result.out.split("\n") == [
        *("[bold]café[/bold]       x", r"\x1b]0;title\x07 \xff", r"a\u2028b", "two", "lines", ""),
        *("systemd: Main process exited", ""),
    ]
    assert command("logs", "local", "other", "-t", "-n", "7").out.startswith("local | 1970-01-02T00:00:01Z [bold]")
    assert (board.system / "commands").read_text().endswith("--lines=7 --unit=rknnzero-demo.service\n")
    assert json.loads(command("logs", "local", "--json").out)["boards"][0]["log"][2] == "a\u2028b"
    assert command("logs", "local", "--json", "--follow").code == 2
    for lines in (-1, 10**9, "5"):
        with pytest.raises(InputError, match="lines must be"):
            rig.fleet_of(board).logs(project.write(), lines=lines)


@pytest.mark.parametrize(("groups", "sudo"), [(["pi"], True), (["pi", "adm"], False)])
def test_the_journal_is_read_through_sudo_only_where_it_must_be(board, deploy, command, groups, sudo):
    deploy(service=True)
    board.facts["groups"] = groups
    command("logs", "local")
    assert board.actions[-1] == ("logs", sudo)


def test_following_shows_old_and_new_lines_and_ends_on_the_board_with_its_reader(project, board, deploy):
    deploy(service=True)
    board.logs("old")
    seen = []

    def show(host, line):
        seen.append((host, line))
        if line != "old":
            raise KeyboardInterrupt
        board.logs("new " * 50_000)

    with pytest.raises(KeyboardInterrupt):
        rig.fleet_of(board).logs(project.write(), follow=show)
    assert seen == [("local", "old"), ("local", "new " * 50_000)]
    rig.wait_for(lambda: board.process.poll() is not None)


def test_a_board_that_is_lost_while_following_says_why(board, deploy, command):
    deploy(service=True)
    board.put("bin/journalctl", "#!/bin/sh\nexit 4")
    result = command("logs", "local", "--follow")
    assert (result.code, result.err) == (1, "local: lost: journalctl ended with code 4. Try it on the board\n")
