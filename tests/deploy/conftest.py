import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from deploy import rig
from deploy.laptop import APP, DATA, Laptop
from deploy.servers import SSHD, Servers
from rknnzero.deploy import _steps
from rknnzero.deploy._application import File
from rknnzero.deploy._wheels import Wheelhouse


@pytest.fixture
def project(tmp_path):
    return rig.Project(tmp_path / "project", "~/application")


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """What a cheap board is sent in place of gathered wheels. It borrows this machine's NumPy."""
    files = {"rknnzero.py": rig.DOUBLING_RKNNZERO, "host.pth": str(Path(np.__file__).parents[1])}
    paths = [rig.make_wheel(tmp_path / "wheels", "rknnzero", files)]
    monkeypatch.setattr(Wheelhouse, "gather", lambda *_: list(map(File.at, paths)))
    monkeypatch.setattr(_steps, "_SETTLE_SECONDS", 0)
    return paths


@pytest.fixture
def board(tmp_path, wheels):
    return rig.LocalBoard(tmp_path / "board")


@pytest.fixture
def deploy(project, board):
    def deploy(program=None, dry_run=False, **keys):
        return rig.fleet_of(board).deploy(project.write(program, **keys), dry_run=dry_run)[0]

    return deploy


@pytest.fixture
def servers(tmp_path):
    if sys.version_info < (3, 10):
        pytest.skip("pyinfra needs Python 3.10")
    if "RKNNZERO_TEST_REQUIRE_ALL" not in os.environ and not (os.getenv("RKNNZERO_TEST_BOARD") and shutil.which(SSHD)):
        pytest.skip("needs the emulated board and openssh-server: run scripts/test --emulated")
    servers = Servers(tmp_path / "ssh")
    yield servers
    servers.stop()


@pytest.fixture
def laptop(project, servers, tmp_path_factory):
    np.save(project.folder / "in.npy", DATA["input_0"])
    np.save(project.folder / "out.npy", DATA["ort_0"])
    project.write(APP.format(version=1), files=["app.py", "in.npy"])
    return Laptop(project, servers, tmp_path_factory.getbasetemp() / "wheel-cache")
