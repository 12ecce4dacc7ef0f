"""The README's example and the command run once installed, outside the checkout, on the oldest and a new Python."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import models

pytestmark = [pytest.mark.slow, pytest.mark.host]

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd=None):
    """Run as a user would: nothing in the environment points at the checkout or picks a backend."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "RKNNZERO_"))}
    if sys.platform == "linux" and platform.machine().startswith(("arm", "aarch64")):
        env["RKNNZERO_BACKEND"] = "mock"  # ARM Linux never takes the mock unasked.
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}\n{result.stderr}"
    return result.stdout


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    conda = ROOT / ".cache" / f"python{version}"
    candidates = [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]
    for python in filter(None, [*candidates, shutil.which(conda / "bin" / "python")]):
        # A pyenv shim is on PATH even when its version is not selected, and Debian's Python may lack ensurepip.
        if subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            return python
    if shutil.which("micromamba"):
        run("micromamba", "create", "-y", "-p", conda, "--override-channels", "-c", "conda-forge", f"python={version}")
        return conda / "bin" / "python"
    give_up = pytest.fail if os.environ.get("RKNNZERO_TEST_REQUIRE_ALL") == "1" else pytest.skip
    return give_up(f"Python {version} is neither on PATH nor in pyenv. Install it, or micromamba to fetch it.")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (built,) = folder.iterdir()
    return built


def test_wheel_is_pure_python_typed_and_licensed(wheel):
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        info = wheel.name.replace("-py3-none-any.whl", ".dist-info")
        assert archive.read(f"{info}/licenses/LICENSE") == (ROOT / "LICENSE").read_bytes()
        assert "License-Expression: MIT" in archive.read(f"{info}/METADATA").decode()
        files = {name for name in archive.namelist() if not name.startswith(info)}
    sources = {
        path.relative_to(folder).as_posix()
        for folder in (ROOT / "src", ROOT / "bindings")
        for path in folder.rglob("*.py")
    }
    assert {"rknnzero/__init__.py", "rknnzero_sys/__init__.py"} <= sources
    assert {name for name in files if not name.endswith(".pyi")} == sources | {
        "rknnzero/cli/_selftest/models.zip",
        "rknnzero/compat/_path/lite/rknn_toolkit_lite2-2.5.0.dist-info/METADATA",
        "rknnzero/py.typed",
        "rknnzero_sys/py.typed",
    }


@pytest.mark.parametrize(
    ("source", "version", "numpy"),
    [
        ("wheel", "3.9", "numpy==1.21.*"),
        ("wheel", "3.13", "numpy>=2"),
        ("git", "3.9", "numpy>=2"),
        ("git", "3.13", "numpy>=2"),
    ],
)
def test_readme_example_runs_after_install(source, version, numpy, wheel, tmp_path):
    detecting, reading = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    detects = source == "git"
    run(find_python(version), "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    git_url = ROOT.as_uri().replace("file://", "git+file://localhost")  # Older pips want a host name.
    url = wheel.as_uri() if source == "wheel" else git_url
    run(python, "-m", "pip", "install", "--no-compile", f"rknnzero[mock{',video' * detects}] @ {url}", numpy)

    folder = shutil.copytree(ROOT / "examples" / "digits", tmp_path / "digits")
    (folder / "example.py").write_text(reading)
    assert run(python, "example.py", cwd=folder) == "7\n"
    if detects:
        assert "circle" in run(python, "-c", detecting, cwd=ROOT / "examples" / "shapes")
    where = "import sys, rknnzero; print('%d.%d' % sys.version_info[:2]); print(rknnzero.__file__)"
    ran_on, package = run(python, "-c", where, cwd=folder).splitlines()
    assert ran_on == version
    assert tmp_path in Path(package).parents


def check_the_command(command, backend, reference, folder):
    def answer(*arguments):
        return json.loads(run(command, *arguments, "--json", cwd=folder))

    for suffix in ("rknn", "onnx"):
        shutil.copy(models.FOLDER / f"cpu_only_image_i8.{suffix}", folder / f"model.{suffix}")
    (image,), expected = models.reference("cpu_only_image_i8")
    Image.fromarray(image[0]).save(folder / "image.png")

    assert "inspect" in run(command, "--help", cwd=folder)
    assert "tensors are zero-copy" in run(command, "doctor", "model.rknn", cwd=folder)
    assert answer("inspect", "model.rknn")["runtime"]["backend"] == backend
    assert "1x5x6x10" in run(command, "run", "model.rknn", "image.png", "--save", "out.npz", cwd=folder)
    with np.load(folder / "out.npz") as saved:
        models.assert_close([saved["y"]], expected)
    assert answer("bench", "model.rknn", "--seconds", "0.01", "--workers", "2")["settings"][-1]["workers"] == 2
    assert answer("verify", "model.rknn", "image.png", "--against", reference)["outputs"][0]["cosine"] > 0.999


@pytest.mark.parametrize(
    ("version", "pins"),
    [("3.9", ["numpy==1.21.*", "typer==0.16.0", "rich==13.8.0", "pillow==9.1.0"]), ("3.13", [])],
    ids=["oldest", "newest"],
)
def test_the_command_works_from_the_wheel_on_a_laptop(version, pins, wheel, tmp_path):
    run(find_python(version), "-m", "venv", tmp_path / "venv")
    scripts = tmp_path / "venv" / "bin"
    run(scripts / "python", "-m", "pip", "install", f"rknnzero[mock,pictures] @ {wheel.as_uri()}", *pins)
    check_the_command(scripts / "rknnzero", "mock", "model.onnx", tmp_path)


def test_the_command_works_from_the_wheel_on_the_emulated_board(wheel, tmp_path):
    if not (board := os.environ.get("RKNNZERO_TEST_BOARD")):
        give_up = pytest.fail if os.environ.get("RKNNZERO_TEST_REQUIRE_ALL") == "1" else pytest.skip
        give_up("RKNNZERO_TEST_BOARD names no emulated board.")
    # The board has the dependencies, and no pip of its own.
    run(Path(board, "usr/bin/python3"), "-m", "venv", "--without-pip", "--system-site-packages", tmp_path / "venv")
    scripts = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-index", wheel)
    check_the_command(scripts / "rknnzero", "rknn", "rknnlite", tmp_path)
