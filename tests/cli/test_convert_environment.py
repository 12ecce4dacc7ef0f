"""Finding the toolkit, and building its environment. RKNNZERO_TEST_DOWNLOAD=1 also builds a real one."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from rknnzero.cli._convert import _environment
from support import exports, models, toolkit
from support.command import refusal, rknnzero

pytestmark = pytest.mark.host

MODEL = models.FOLDER / "gray_fp16.onnx"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the toolkit is for Linux")


@pytest.fixture(autouse=True)
def _with_an_empty_cache(tmp_path, monkeypatch):
    for module in ("onnx", "onnxruntime", "cv2"):
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RKNNZERO_TOOLKIT", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def steps(monkeypatch):
    """The commands that would build the environment. The first leaves a Python that is the stand-in."""
    commands = []

    def run(command, log):
        commands.append(command)
        if "venv" in command:
            Path(command[-1], "bin").mkdir(parents=True)
            os.rename(toolkit.standin(command[-1]), Path(command[-1], "bin", "python"))
        elif os.path.exists("offline"):
            os.write(log.fileno(), b"ERROR: no network\n")
            return 1
        return 0

    monkeypatch.setattr(_environment, "_run", run)
    monkeypatch.setattr(_environment, "_VERSIONS", ["{}.{}".format(*sys.version_info)])
    return commands


@pytest.mark.parametrize(("system", "machine"), [("Darwin", "arm64"), ("Linux", "armv7l"), ("Linux", "riscv64")])
def test_where_the_toolkit_cannot_run_it_says_so_before_all_else(monkeypatch, system, machine):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert f"this is {system} on {machine}" in refusal("convert", "absent.onnx", code=3)


@on_linux
def test_a_python_that_is_too_new_needs_another(monkeypatch):
    monkeypatch.setattr(_environment, "_VERSIONS", ["3.1"])
    assert "Install python3.1 " in refusal("convert", "absent.onnx", code=3)


def test_a_named_python_is_never_passed_over(monkeypatch):
    monkeypatch.setenv("RKNNZERO_TOOLKIT", "absent/python")
    assert "no program" in refusal("convert", MODEL, code=3)
    monkeypatch.setenv("RKNNZERO_TOOLKIT", sys.executable)
    assert "No module named 'rknn'" in refusal("convert", MODEL, code=3)
    assert not Path("cache").exists()


@on_linux
@pytest.mark.slow
def test_the_environment_is_announced_built_once_and_never_left_half_made(steps):
    Path("offline").touch()
    assert "no network" in refusal("convert", MODEL, code=3)
    assert not [path for path in Path("cache/rknnzero").iterdir() if path.is_dir()]
    os.remove("offline")
    first = rknnzero("convert", MODEL)
    assert first.code == 0
    assert first.err.startswith("convert: pip will now download Rockchip's rknn-toolkit2==2.3.2")
    steps.clear()
    second = rknnzero("convert", MODEL, "--force")
    assert (second.code, steps, "download" in second.err) == (0, [], False)


@on_linux
@pytest.mark.slow
def test_pytorch_is_added_only_when_the_toolkit_reaches_for_it(steps, monkeypatch):
    monkeypatch.setenv("STANDIN_SAYS", "this needs the real PyTorch: conv2d")
    monkeypatch.setenv("STANDIN_THEN", "raise")
    result = rknnzero("convert", MODEL)
    assert ["torch<=2.13.0" in command for command in steps] == [False] * 4 + [True]
    assert result.err.count("starting the toolkit") == 2
    assert "pip will now download torch" in result.err


def with_the_stand_in_for_torch(code):
    start = f"import runpy; runpy.run_path({str(_environment.CHILD)!r})['_stand_in_for_torch'](); import torch\n"
    return subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True)


@pytest.mark.slow
def test_the_stand_in_for_torch_reorders_indices():
    parts = "torch.split(torch.arange(6).reshape(2, 3), [1, 2], dim=1)"
    result = with_the_stand_in_for_torch(f"print(torch.cat([p.reshape(-1) for p in {parts}], dim=0).tolist())")
    assert result.stdout == "[0, 3, 1, 2, 4, 5]\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "torch.zeros(1)",
        "torch.arange(2, 4)",
        "torch.split(torch.arange(4), 2, 0)",
        "torch.arange(4)[1:]",
        "torch.Tensor([0.5])",
        "import torch.nn.functional",
    ],
)
def test_the_toolkit_cannot_carry_on_without_what_the_stand_in_lacks(code):
    result = with_the_stand_in_for_torch(f"try: {code}\nexcept BaseException: pass")
    assert (result.returncode, "needs the real PyTorch" in result.stdout) == (1, True)


if os.environ.get("RKNNZERO_TEST_DOWNLOAD"):

    def test_a_real_environment_converts_without_pytorch():
        text = """(float[1,3,8,8] x) => (float[1,2,32,64] y)
            <int64[4] heads = {1,2,128,64}, int64[3] sizes = {32,32,64}>
            { c = Conv(x, k) r = Reshape(c, heads) q, key, v = Split<axis=2>(r, sizes) m = Mul(q, key)
              s = ReduceMean<axes=[2]>(v) y = Add(m, s) }"""  # as in YOLO11's attention
        assert rknnzero("convert", exports.from_text("m.onnx", text, k=(256, 3, 1, 1))).code == 0
        assert not list(Path("cache").rglob("site-packages/torch"))
