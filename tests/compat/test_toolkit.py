"""`rknn.api.RKNN`, and the ways to put the drop-ins under someone else's program."""

import os
import subprocess
import sys

import pytest

import rknnzero as rz
from rknnzero.compat import RKNN
from support import models, process

IMAGE = "cpu_only_image_i8"
(PIXELS,), EXPECTED = models.reference(IMAGE)


@pytest.fixture
def loaded(backend, monkeypatch):
    monkeypatch.setenv("RKNNZERO_BACKEND", "mock" if isinstance(backend, rz.mock.MockRuntime) else "rknn")
    rknn = RKNN(verbose=True)
    assert rknn.load_rknn(models.path(IMAGE)) == 0
    yield rknn
    rknn.release()


def test_the_model_zoos_calls(loaded):
    assert loaded.init_runtime(target="rk3588", device_id=None) == 0
    models.assert_close(loaded.inference(inputs=[PIXELS[0]]), EXPECTED)
    models.assert_close(loaded.inference([PIXELS.transpose(0, 3, 1, 2)], "NCHW"), EXPECTED)
    assert "Total Operator Elapsed" in loaded.eval_perf(is_print=False)
    sizes = loaded.eval_memory(is_print=False)
    assert sizes["total_memory"] >= sizes["weight_memory"] + sizes["internal_memory"] > 0


def test_another_board_is_not_taken_for_this_one(loaded, caplog):
    assert loaded.init_runtime("rk3588", "192.0.2.1:5555") == -1
    assert loaded.eval_perf() is None
    assert "RKNN.init_runtime failed: remote boards" in caplog.text


@pytest.mark.parametrize("method", ["config", "load_onnx", "build", "export_rknn"])
def test_converting_says_to_use_the_toolkit(method):
    with pytest.raises(rz.UnsupportedError, match="pip install rknn-toolkit2"):
        getattr(RKNN(), method)("anything", target_platform="rk3588")
    assert not hasattr(RKNN(), "convert")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


TOOLKIT = {"rknn/__init__.py": "", "rknn/api/__init__.py": "class RKNN: pass"}
WHOSE = "from rknn.api import RKNN; print(RKNN.__module__)"


@pytest.mark.parametrize(
    ("files", "arguments", "code", "printed"),
    [
        ({}, "", WHOSE, "rknnzero.compat"),
        (TOOLKIT, "", WHOSE, "rknn.api"),
        ({"rknn/api/__init__.py": "class RKNN: pass"}, "", WHOSE, "rknn.api"),
        (TOOLKIT, "replace_toolkit=True", WHOSE, "rknnzero.compat"),
        ({"rknn.py": "print('own')"}, "", "import rknn", "own"),
        ({"rknn/boxes.py": ""}, "", f"import rknn.boxes; {WHOSE}", "rknnzero.compat"),
    ],
)
def test_install_takes_nothing_from_the_toolkit_or_the_program(tmp_path, files, arguments, code, printed):
    program = f"from rknnzero.compat import install; install({arguments}); install({arguments}); {code}"
    done = process.python(program, PYTHONPATH=write(tmp_path, files))
    assert done.stdout.strip() == printed, done.stderr


def launch(*arguments, path):
    command = [sys.executable, "-m", "rknnzero.compat", *map(str, arguments)]
    return subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)


PROGRAM = """
import importlib.metadata, subprocess, sys
from rknn.api import RKNN
print(__name__, sys.argv[1:], RKNN.__module__, importlib.metadata.version("rknn-toolkit-lite2"), flush=True)
subprocess.run([sys.executable, "-c", "from rknnlite.api import RKNNLite; print(RKNNLite.__module__)"])
sys.exit(3)
"""


@pytest.mark.slow
def test_an_unchanged_program_and_its_children_get_the_drop_ins(tmp_path):
    done = launch(tmp_path / "app.py", "--help", "a b", path=write(tmp_path, {"app.py": PROGRAM}))
    assert done.stdout == "__main__ ['--help', 'a b'] rknnzero.compat 2.5.0\nrknnzero.compat\n", done.stderr
    assert done.returncode == 3


@pytest.mark.slow
def test_the_launcher_replaces_the_toolkit_only_if_asked(tmp_path):
    path = write(tmp_path, TOOLKIT)
    assert launch("-c", WHOSE, path=path).stdout == "rknn.api\n"
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {WHOSE!r}], cwd={str(tmp_path)!r})"
    assert launch("-c", child, path=os.environ.get("PYTHONPATH", "")).stdout == "rknn.api\n"
    assert launch("--replace-toolkit", "-c", WHOSE, path=path).stdout == "rknnzero.compat\n"


def test_a_program_that_asks_before_importing_finds_them():
    code = "from importlib.util import find_spec as f; print(f('rknnlite.api').name, f('rknn.api').name); " + WHOSE
    done = launch("-c", code, path=os.environ.get("PYTHONPATH", ""))
    assert done.stdout == "rknnlite.api rknn.api\nrknnzero.compat\n", done.stderr
