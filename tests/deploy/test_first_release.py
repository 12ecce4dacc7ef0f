"""A board that the first release, db49c2f, deployed to.

board-v1.tar.xz is what its two deploys of `rig.Project`, with a service and a device group, left on a `LocalBoard` in
/srv/v1/board: never make it again. first_release_over_ssh.py runs that release itself.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from deploy import rig
from rknnzero.deploy import _system_files

pytestmark = [pytest.mark.host, pytest.mark.slow]

ONE, TWO = "1-a14f64138195", "2-304ad9c93251"


def test_it_shows_its_status_upgrades_and_rolls_back(project, board, deploy):
    subprocess.run(["tar", "xf", Path(__file__).with_name("board-v1.tar.xz")], cwd=board.home, check=True)
    for link in board.root.glob("releases/*/env/bin/python*"):
        link.unlink()
        link.symlink_to(os.path.realpath(sys.executable))
    unit = board.system / _system_files.unit_path("demo")
    unit.write_text(unit.read_text().replace("/srv/v1/board", str(board.home)))
    board.facts["groups"] = ["npu"]
    fleet, manifest = rig.fleet_of(board), project.write(service=True, device_group="npu")

    (status,) = fleet.status(manifest)
    assert (status.result, status.state, status.live, status.previous, board.says()) == (
        "ok",
        "running",
        TWO,
        ONE,
        "two",
    )
    board.logs("two")
    assert fleet.logs(manifest)[0].log == ("two",)

    upgraded = deploy("print('three')", health=["grep", "three", "app.py"])
    assert (upgraded.result, upgraded.previous, board.says()) == ("deployed", TWO, "three")
    assert (board.system / _system_files.RULE).read_text() == _system_files.rule("npu")
    assert (fleet.rollback(project.write())[0][1:3], board.says()) == (("rolled back", TWO), "two")
    assert (fleet.rollback(project.write(), to=ONE)[0][1:3], board.says()) == (("rolled back", ONE), "one")
    assert fleet.status(project.write())[0].result == "ok"
