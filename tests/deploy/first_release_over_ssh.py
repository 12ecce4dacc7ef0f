"""The first release's own command and today's take turns on one emulated board.

It needs that commit in the clone, so pytest runs it only when given this file's name.
"""

import copy
import subprocess

import pytest

from deploy import rig
from deploy.laptop import APP, running_version

pytestmark = [pytest.mark.slow, pytest.mark.host]


def test_upgrade_and_roll_back(project, servers, laptop, tmp_path):
    archive = subprocess.run(["git", "archive", "db49c2f"], cwd=rig.ROOT, stdout=subprocess.PIPE, check=True).stdout
    (source := tmp_path / "first").mkdir()
    subprocess.run(["tar", "x"], input=archive, cwd=source, check=True)
    old_laptop = copy.deepcopy(laptop)
    old_laptop.options["env"]["PYTHONPATH"] = f"{source}/src:{source}/bindings"
    server = servers.start()
    root = server.home / "application"

    assert "No such command" in old_laptop.run("logs", server.name, code=2)
    first = old_laptop.board("deploy", server.name)["live"]
    old_status, status = old_laptop.board("status", server.name), laptop.board("status", server.name)
    assert [key for key in old_status if status[key] != old_status[key]] == ["log"]

    project.write(APP.format(version=2), health=["python", "app.py"], health_timeout=600)
    upgraded = laptop.board("deploy", server.name)
    assert (upgraded["previous"], upgraded["log"][-1], running_version(root)) == (first, "health check passed", 2)
    assert (laptop.board("rollback", server.name)["live"], running_version(root)) == (first, 1)

    project.write(health=None, health_timeout=None)  # keys that the first release refuses
    assert (old_laptop.board("rollback", server.name)["live"], running_version(root)) == (upgraded["live"], 2)
