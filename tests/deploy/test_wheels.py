"""Gathering with the real pip, from a folder of made-up wheels and no registry."""

import io
import os
import re
import subprocess
import sys
import zipfile

import pytest
from packaging.markers import default_environment
from packaging.requirements import Requirement

from deploy import rig
from rknnzero.deploy import DeployError, _own_wheel, _wheels
from rknnzero.deploy._application import Application

pytestmark = pytest.mark.host

BOARD = {
    "platform_machine": "aarch64",
    "sys_platform": "linux",
    "python_version": "3.9",
    "python_full_version": "3.9.2",
}
FACTS = {
    "architecture": "aarch64",
    "glibc": "2.31",
    "python": [3, 9, 2],
    "abi": "cp39",
    "markers": {**default_environment(), **BOARD},
}


@pytest.fixture
def index(tmp_path, monkeypatch):
    folder = tmp_path / "index"
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    settings = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": folder, "PIP_CONFIG_FILE": os.devnull, "XDG_CACHE_HOME": tmp_path}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    for requirement in map(Requirement, _own_wheel.read_metadata().requirements):
        if not requirement.marker:
            rig.make_wheel(folder, requirement.name, version="99")
    rig.make_wheel(folder, "rknnzero", version="99")  # a stranger's
    on_board = ["arm; platform_machine == 'aarch64'", "old; python_version < '3.10'", "rknnzero"]
    rig.make_wheel(folder, "tool", requires=[*on_board, "absent; platform_machine != 'aarch64'"])
    rig.make_wheel(folder, "old")
    for version, tag in enumerate(["manylinux_2_28_aarch64", "manylinux_2_34_aarch64", "manylinux2014_x86_64"]):
        rig.make_wheel(folder, "arm", version=str(version), tag=f"cp39-cp39-{tag}")
    return folder


def gathered(project, refresh=False, **keys):
    wheels = _wheels.Wheelhouse(refresh).gather(Application(project.write(**keys)), FACTS)
    return {wheel.path.name: wheel.path for wheel in wheels if "-99-" not in wheel.path.name}


@pytest.mark.slow
def test_wheels_are_the_boards_and_are_remembered(project, index):
    first = gathered(project, requirements=["tool"])
    arm = "arm-0-cp39-cp39-manylinux_2_28_aarch64.whl"
    assert set(first) == {_own_wheel.FILE_NAME, arm, "old-1.0-py3-none-any.whl", "tool-1.0-py3-none-any.whl"}
    rig.make_wheel(index, "old", version="2.0")
    assert set(gathered(project)) == set(first)
    assert "old-2.0-py3-none-any.whl" in gathered(project, refresh=True)
    first[arm].write_bytes(b"damaged")
    assert gathered(project)[arm].read_bytes() == (index / arm).read_bytes()


@pytest.mark.slow
def test_a_package_with_no_wheel_is_named_and_can_come_from_a_folder(project, index):
    with pytest.raises(DeployError, match=r"(?s)Python 3\.9 on aarch64 with glibc 2\.31.*homemade"):
        gathered(project, requirements=["homemade"])
    wheel = rig.make_wheel(project.folder / "my wheels", "homemade", tag="cp39-cp39-linux_aarch64")
    assert wheel.name in gathered(project, wheels="my wheels")


@pytest.mark.slow
def test_a_pip_that_uses_the_laptops_markers_is_noticed(project, index, monkeypatch):
    monkeypatch.setattr(_wheels, "_PIP", re.sub("markers.default_environment = .*", "", _wheels._PIP))
    monkeypatch.setitem(FACTS["markers"], "platform_release", "board")
    with pytest.raises(DeployError, match="no wheel for old"):
        gathered(project, requirements=["old; platform_release == 'board'"])


def test_the_own_wheel_has_every_package_that_the_project_ships():
    packages = _own_wheel.read_toml(rig.ROOT / "pyproject.toml")["tool"]["hatch"]["build"]["targets"]["wheel"]
    expected = {
        path.relative_to((rig.ROOT / package).parent).as_posix()
        for package in packages["packages"]
        for path in (rig.ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    names = zipfile.ZipFile(io.BytesIO(_own_wheel.build(_own_wheel.read_metadata()))).namelist()
    assert {name for name in names if not name.split("/")[0].endswith(".dist-info")} == expected


@pytest.mark.slow
@pytest.mark.parametrize("builder", ["ours", "hatchling"])
def test_an_installed_copy_makes_the_same_wheel_as_the_checkout(tmp_path, builder):
    wheel = tmp_path / _own_wheel.FILE_NAME
    wheel.write_bytes(_own_wheel.build(_own_wheel.read_metadata()))
    source = wheel if builder == "ours" else rig.ROOT
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", tmp_path, source], check=True)
    program = """
import os, sys
from rknnzero.deploy import _own_wheel as own
assert os.path.samefile(own._PACKAGE, "rknnzero")
sys.stdout.buffer.write(own.build(own.read_metadata()))
"""
    again = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout
    ours, theirs = zipfile.ZipFile(wheel), zipfile.ZipFile(io.BytesIO(again))
    assert [name for name in ours.namelist() if ours.read(name) != theirs.read(name)] == []
    assert again == wheel.read_bytes()
