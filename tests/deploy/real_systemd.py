"""What scripts/check-systemd runs in its virtual machine. Only the NPU and the wheels are stand-ins."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from deploy import guest, rig
from rknnzero.deploy import Fleet, _preflight, _steps, _system_files, read_manifest
from rknnzero.deploy._application import File
from rknnzero.deploy._wheels import Wheelhouse

FOLDER = Path("/check")
NAME = "café gate"
UNIT = _system_files.unit_name(NAME)
DATA = Path("/home/pi/a 100% 'odd' $HOME/data")
SERVICE = """
import os, time
print("{0} is ready \\x1b[31m")
while not os.path.exists(os.environ["RKNNZERO_DATA"] + "/poison"):
    time.sleep(1)
raise SystemExit("{0} was poisoned")
"""


def connect():
    files = {"rknnzero.py": rig.DOUBLING_RKNNZERO, "cv2.py": "", "host.pth": str(Path(np.__file__).parents[1])}
    wheel = File.at(rig.make_wheel(FOLDER / "wheels", "rknnzero", files))
    Wheelhouse.gather = lambda *_: [wheel]
    _preflight._platform = lambda facts: []  # the guest is no ARM
    _steps._SETTLE_SECONDS = 15  # Python may take three to start here
    return Fleet(inventory=FOLDER / "inventory.py", ssh_config=FOLDER / "config")


def shown(what, outcomes):
    (outcome,) = outcomes
    print(f"\n== {what}: {outcome.result}", *outcome.log, outcome.error or "", sep="\n")
    return outcome


def systemctl(*arguments):
    return subprocess.run(["systemctl", *arguments, UNIT], capture_output=True, text=True, check=True).stdout.strip()


def opened_by(user):
    nodes = ("rknpu", "rga", "mpp_service", "video0")
    return [node for node in nodes if not subprocess.call(["runuser", "-u", user, "--", "test", "-w", f"/dev/{node}"])]


def upgrade_from_the_first_release(fleet, project):
    project.write(SERVICE.format("one"), name=NAME, service=True, device_group="npu")
    first_release = {**os.environ, "PYTHONPATH": "/shared/first/src:/shared/first/bindings:tests"}
    subprocess.run([sys.executable, "-um", __spec__.name, project.file], env=first_release, check=True)
    first = shown("status of the first release's deploy", fleet.status(project.write()))
    assert (first.result, first.state, first.restarts) == ("ok", "running", 0)
    assert (opened_by("pi"), opened_by("viewer")) == (["rknpu"], ["rknpu", "rga", "video0"])

    vision = {"requirements": ["rknnzero[vision]"], "environment": {"CAMERA": "/dev/video0"}}
    health = {"health_prints": "is ready", "health": ["test", "-w", "/dev/video0"], "health_timeout": 120}
    second = shown("upgrade", fleet.deploy(project.write(SERVICE.format("two"), **vision, **health)))
    assert (second.result, second.previous, systemctl("is-enabled")) == ("deployed", first.live, "enabled")
    assert "health check passed" in second.log
    assert shown("the same again", fleet.deploy(project.write())).result == "unchanged"
    return first.live, second.live


def check_devices():
    for action in ("change", "add"):  # `add` is what a boot sends
        subprocess.run(["udevadm", "trigger", "--settle", f"--action={action}", "-s", "cuse", "-s", "video4linux"])
        assert opened_by("pi") == ["rknpu", "rga", "mpp_service", "video0"]
        assert (opened_by("viewer"), opened_by("nobody")) == (["rknpu", "rga", "video0"], ["rknpu"])
    groups = Path(f"/proc/{systemctl('show', '--value', '--property=MainPID')}/status").read_text()
    assert str(os.stat("/dev/mpp_service").st_gid) in groups.partition("Groups:")[2].split("\n")[0].split()
    print("\n== the devices are open to the service, and still to the group video")


def check_bad_releases(fleet, project, live):
    dies = shown("a service that dies", fleet.deploy(project.write("print('three starts'); {}['camera']")))
    assert (dies.result, dies.live) == ("failed", live)
    assert "  three starts\n" in dies.error
    assert "  KeyError: 'camera'\n" in dies.error
    assert "status=1/FAILURE" in dies.error
    assert "two is ready" not in dies.error
    silent = project.write("import time; print('no frames'); time.sleep(9999)", health_timeout=10)
    unhealthy = shown("a service that is never ready", fleet.deploy(silent))
    assert (unhealthy.result, unhealthy.live) == ("failed", live)
    assert "did not print 'is ready'" in unhealthy.error
    assert "  no frames" in unhealthy.error


def check_crash_loop(fleet, manifest):
    lines = []

    def follow(host, line):
        print(ascii(line))
        lines.append(line)
        (DATA / "poison").touch()
        if lines.count("two was poisoned") == 3:
            raise BrokenPipeError  # as under `| head`

    print("\n== following a crash loop")
    with contextlib.suppress(BrokenPipeError):
        shown("lost", fleet.logs(manifest, lines=1, follow=follow))
    assert lines.count("two was poisoned") == 3
    assert any(line.startswith("systemd: ") and "status=1/FAILURE" in line for line in lines)
    commands = lambda: subprocess.run(["/busybox", "ps"], capture_output=True, text=True).stdout  # noqa: E731
    rig.wait_for(lambda: "journalctl" not in commands())
    status = shown("status in a crash loop", fleet.status(manifest))
    assert (status.result, status.state) == ("failed", "crashing")
    assert status.restarts >= 2
    assert "two is ready \x1b[31m" in fleet.logs(manifest)[0].log


def check_rollback(fleet, manifest, first):
    (DATA / "poison").unlink()
    started = time.monotonic()
    assert shown("rollback", fleet.rollback(manifest))[1:3] == ("rolled back", first)
    status = shown("status", fleet.status(manifest))
    assert (status.result, status.state, status.restarts) == ("ok", "running", 0)
    since = time.mktime(time.strptime(status.since[:19], "%Y-%m-%dT%H:%M:%S"))
    assert 15 <= time.time() - since <= time.monotonic() - started + 1
    subprocess.run(["usermod", "--append", "--groups", "systemd-journal", "pi"], check=True)
    Path("/etc/sudoers.d/pi").unlink()
    assert "one is ready \x1b[31m" in shown("logs with no sudo", fleet.logs(manifest, lines=5)).log
    systemctl("stop")
    assert shown("status when stopped", fleet.status(manifest)).state == "stopped"


def main():
    if sys.argv[1:]:
        assert not hasattr(Fleet, "logs"), "this is not the first release"
        assert shown("deploy by the first release", connect().deploy(read_manifest(sys.argv[1]))).result == "deployed"
        return
    subprocess.run([sys.executable, "-I", guest.__file__], check=True)
    fleet, project = connect(), rig.Project(FOLDER / "project", DATA.parent)
    first, second = upgrade_from_the_first_release(fleet, project)
    check_devices()
    check_bad_releases(fleet, project, second)
    check_crash_loop(fleet, project.write())
    check_rollback(fleet, project.write(), first)
    print("\nAll checks passed.")


if __name__ == "__main__":
    main()
