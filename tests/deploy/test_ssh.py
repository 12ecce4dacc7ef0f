"""The command itself, over real OpenSSH, to hosts whose Python is the emulated board's."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from deploy import rig
from deploy.laptop import APP, DATA, running_version
from deploy.servers import make_key

pytestmark = [pytest.mark.slow, pytest.mark.host]


def test_deploy_fail_upgrade_and_roll_back(project, servers, laptop):
    server = servers.start()
    root = server.home / rig.ODD
    project.write(path=f"~/{rig.ODD}")
    assert laptop.board("deploy", server.name, "--dry-run")["result"] == "planned"
    assert not list(server.home.iterdir())

    first = laptop.board("deploy", server.name)
    assert (first["result"], running_version(root)) == ("deployed", 1)
    before = rig.snapshot(root)
    assert laptop.board("deploy", server.name)["result"] == "unchanged"
    assert rig.snapshot(root) == before

    np.save(project.folder / "out.npy", DATA["ort_0"] + 0.5)
    project.write(APP.format(version=2))
    broken = laptop.board("deploy", server.name, code=1)
    assert "the smoke test failed" in broken["error"]
    assert "off by up to 0.5" in broken["error"]
    assert (broken["live"], running_version(root)) == (first["live"], 1)

    np.save(project.folder / "out.npy", DATA["ort_0"])
    library = Path(os.environ["RKNNZERO_TEST_BOARD"], "usr/lib/librknnrt.so")
    project.write(APP.format(version=3), library=str(library))
    upgraded = laptop.board("deploy", server.name)
    assert (upgraded["previous"], running_version(root)) == (first["live"], 3)
    assert any(line.startswith("sent 2 files") for line in upgraded["log"])

    assert laptop.board("rollback", server.name)["result"] == "rolled back"
    status = laptop.board("status", server.name)
    assert (status["live"], status["previous"], running_version(root)) == (first["live"], upgraded["live"], 1)
    assert os.listdir(server.home) == [rig.ODD]


def test_a_rollout_to_three_hosts_stops_at_the_one_that_fails(project, servers, laptop):
    good, bad, waiting = (servers.start() for _ in range(3))
    (bad.bin / "python3").unlink()
    (bad.bin / "python3").write_text("#!/bin/sh\necho 'Illegal instruction' >&2; exit 132\n")
    (bad.bin / "python3").chmod(0o755)
    (project.folder / "hosts.py").write_text(f"boards = {[server.name for server in servers.all]}")
    output = laptop.run("deploy", "--inventory", "hosts.py", "--batch", "2", code=1)
    assert "Illegal instruction" in output
    table = [line.split()[:2] for line in output.splitlines()[-4:]]
    assert table == [["board", "result"], [good.name, "deployed"], [bad.name, "failed"], [waiting.name, "skipped"]]
    assert running_version(good.home / "application") == 1
    assert not [*bad.home.iterdir(), *waiting.home.iterdir()]


def test_a_dropped_connection_and_a_killed_deploy_then_pyinfra_operations(project, servers, laptop):
    server = servers.start()
    root = server.home / "application"
    process = laptop.start("deploy", server.name)
    rig.wait_for(lambda: process.poll() is not None or any(root.glob("store/*")), 600)
    for session in server.sessions():
        children = Path(f"/proc/{session}/task/{session}/children").read_text().split() if os.geteuid() else []
        for pid in (session, *map(int, children)):  # for a user other than root, a child holds the connection
            os.kill(pid, signal.SIGKILL)
    assert "the connection dropped" in laptop.finish(process, 1)

    with laptop.start("deploy", server.name) as process:
        rig.wait_for(lambda: process.poll() is not None or any(root.glob("releases/*/env")), 600)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert laptop.board("status", server.name)["result"] == "empty"

    result = laptop.pyinfra(server, ["preflight", "open_devices", "stage", "switch"])
    assert result.returncode == 0, result.stderr
    assert running_version(root) == 1
    assert len(os.listdir(root / "releases")) == 1
    result = laptop.pyinfra(server, ["deploy", "rollback"])
    assert result.returncode == 1
    assert "no previous release" in result.stderr


def test_host_keys_are_verified_whatever_the_configuration_says(servers, laptop):
    server = servers.start()
    address = f"127.0.0.1:{server.port}"
    assert laptop.board("status", server.name)["result"] == "empty"
    result = laptop.pyinfra(server, ["deploy"], ssh_strict_host_key_checking="accept-new")
    assert result.returncode == 1
    assert "pyinfra accepts unknown host keys" in result.stderr
    changed = f"[127.0.0.1]:{server.port} {make_key(servers.folder / 'other_key')}\n"
    for known, message in (("", "No host key"), (changed, "does not match")):
        servers.known_hosts.write_text(known)
        assert message in laptop.board("deploy", address, code=1)["error"]
        assert servers.known_hosts.read_text() == known
    assert not list(server.home.iterdir())


def test_mistakes_in_reaching_a_board(project, servers, laptop):
    server = servers.start()
    assert "name the boards" in laptop.run("status", code=2)
    assert "is not a host" in laptop.run("status", "a b", code=2)
    (project.folder / "hosts.py").write_text("boards = [")
    assert "cannot be loaded: SyntaxError" in laptop.run("status", "-i", "hosts.py", code=2)
    slow = server.bin / "slow"
    slow.write_text('#!/bin/sh\ntouch "$HOME/started"; while echo; do sleep 0.001; done\n')
    slow.chmod(0o755)
    project.write(python="slow")
    process = laptop.start("status", server.name)
    rig.wait_for((server.home / "started").exists)
    process.send_signal(signal.SIGINT)
    laptop.finish(process, 130)
    project.write(python="python3.99")
    assert "python3.99: not found" in laptop.board("status", server.name, code=1)["error"]
    make_key(servers.folder / "other_key")
    (servers.folder / "other_key.pub").replace(servers.folder / "user_key.pub")
    assert "ssh-copy-id" in laptop.board("status", server.name, code=1)["error"]


@pytest.mark.parametrize(
    ("sudo", "expected"),
    [
        ('while [ "${1#-}" != "$1" ]; do shift; done; exec "$@"', "answered {}"),
        (
            "echo 'pi is not in the sudoers file' >&2; exit 1",
            "through sudo, which ended with: pi is not in the sudoers",
        ),
        ("echo 'sudo: a password is required' >&2; exit 1", "sudo wants a password"),
    ],
)
def test_a_request_through_sudo(servers, laptop, sudo, expected):
    server = servers.start()
    (server.bin / "sudo").write_text(f'#!/bin/sh\ntouch "$HOME/asked"\n{sudo}\n')
    (server.bin / "sudo").chmod(0o755)
    program = f"""
from rknnzero.deploy import _ssh, _link, read_manifest
(connection,) = _ssh.connections([{server.name!r}], None, {str(servers.config)!r})
print("answered", _link.call(connection, read_manifest("rknnzero.toml"), "ping", sudo=True))
"""
    result = subprocess.run([sys.executable, "-c", program], text=True, start_new_session=True, **laptop.options)
    assert expected in (result.stdout or result.stderr.splitlines()[-1])
    assert (server.home / "asked").exists()


def test_a_service_is_proven_shown_and_followed(project, servers, laptop):
    server = servers.start().add_systemd()
    serving = APP + "    import time\nwhile True: print('tick \\x1b[2J'); time.sleep(0.2)"
    project.write(serving.format(version=1), service=True, health_prints="tick", health_timeout=600)
    first = laptop.board("deploy", server.name)
    assert first["log"][-1] == "health check passed"
    assert laptop.board("status", server.name)["state"] == "running"

    with laptop.start("logs", server.name, "--follow", "--lines", "0") as process:
        lines = [process.stdout.readline() for _ in range(3)]
        process.send_signal(signal.SIGINT)
        laptop.finish(process, 130)
    assert lines == ["tick \\x1b[2J\n"] * 3
