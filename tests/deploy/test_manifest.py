import dataclasses
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
from deploy import rig
from rknnzero.deploy import read_manifest
from rknnzero.deploy._application import Application

pytestmark = pytest.mark.host

VERSION_1 = Path(__file__).with_name("manifest-v1.toml")
TEXT = VERSION_1.read_text("utf-8")
SAMPLE = {"inputs": ["in.npy"], "outputs": ["out.npy"], "tolerance": 0.1}


def test_version_1_is_read():
    fields = dataclasses.asdict(read_manifest(VERSION_1))
    samples = [tuple(sample.values()) for sample in fields.pop("samples")]
    assert samples == [
        ("samples[1]", "detector.rknn", ("frame.npy",), ("boxes.npy", "scores.npy"), 0.05, ()),
        ("samples[2]", "nets/embedder.rknn", ("face.npy",), ("embedding.npy",), 1.0, ("float32",)),
    ]
    assert fields == {
        "file": VERSION_1,
        "name": "café counter",
        "files": ("app.py", "assets"),
        "requirements": ("pillow>=10", "smbus2; platform_machine == 'aarch64'"),
        "wheels": "wheels",
        "command": ("python", "app.py", "--label", "a # b"),
        "check": ("python", "app.py", "--self-test"),
        "environment": {"CAMERA": "/dev/video0"},
        "models": {
            "detector.rknn": {"rk3588": "build/detector-3588.rknn", "rk3568": "build/detector-3566.rknn"},
            "nets/embedder.rknn": {"rk3588": "../embedder.rknn"},
        },
        "library": "vendor/librknnrt.so",
        "path": "/srv/counter",
        "python": "python3.11",
        "keep": 4,
        "timeout": 60,
        "service": True,
        "device_group": "npu",
        "health": (),
        "health_prints": None,
        "health_timeout": 60,
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    (tmp_path / "m.toml").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert dataclasses.replace(read_manifest(tmp_path / "m.toml"), file=VERSION_1) == read_manifest(VERSION_1)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (TEXT.encode("cp1252"), r"not UTF-8 text \(line 3\)"),
        (b"#" * (64 * 1024 + 1), "limit of 64 KiB"),
        (b"a = " + b"[" * 9 + b"]" * 9, "limit of 8"),
        (b"a = " + b"{a=" * 5000, "limit of 8"),
        (b'"a".' * 8 + b"a = 1", "limit of 8"),
        (b"version = 1\nname = ", "not valid TOML"),
        ("name = “a”".encode(), "straight quotes"),
        ("version =\xa01".encode(), "no-break spaces"),
        (b"version = " + b"9" * 5000 + b"x", "not valid TOML"),
        (b'a = "' + b'\\"' * 30000, "not valid TOML"),
        (b"a = '[[[[[[[[[[' # {{{{{{{{{{\nb = '''\n[[[[[[[[[['''", "version: is missing"),
        (b"", "version: is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_files(tmp_path, data, reason):
    (tmp_path / "m.toml").write_bytes(data)
    with pytest.raises(rz.InputError, match=reason):
        read_manifest(tmp_path / "m.toml")


@pytest.mark.parametrize("path", ["absent.toml", ".", "a\0b", 3])
def test_paths_that_are_no_file(path):
    with pytest.raises(rz.InputError, match=r"path of a manifest|by its path"):
        read_manifest(path)


def test_a_newer_version_is_refused_before_its_keys_are(project):
    with pytest.raises(rz.UnsupportedError, match=r"version: .* up to version 1\. Upgrade"):
        project.write(version=2, novelty=True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"version": "1"}, "version: must be a whole number, not a string"),
        ({"version": 0}, "version: must be from 1 to 1"),
        ({"name": None}, "name: is missing"),
        ({"name": "../x"}, "name: must have at most"),
        ({"comand": []}, "comand: unknown key. Did you mean command?"),
        ({"command": "python app.py"}, "command: must be a list of words"),
        ({"command": ["python", 3]}, "command: item 2 must be a string"),
        ({"files": ["../secret"]}, "files: '../secret' must be a relative path"),
        ({"requirements": ["--index-url=x"]}, "requirements: '--index-url=x' is not a requirement"),
        ({"requirements": ["a @ https://a.invalid/a.whl"]}, "is a URL or file"),
        ({"requirements": ["a.tar.gz"]}, "is a URL or file"),
        ({"environment": {"RKNNZERO_BACKEND": "mock"}}, "environment.RKNNZERO_BACKEND: is set by the release"),
        ({"environment": {"PORT": 80}}, "environment.PORT: must be a string, not a whole number"),
        ({"path": "/"}, "path: must be a folder"),
        ({"path": "relative"}, "path: must be a folder"),
        ({"keep": 1}, "keep: must be from 2"),
        ({"keep": True}, "keep: must be a whole number, not true or false"),
        ({"device_group": 'a", RUN+="x'}, "device_group: must be a Unix group's name"),
        ({"models": {"model": {"rknn": {}}}}, 'Quote a name with a dot: [models."model.rknn"]'),
        ({"samples": []}, "samples: none is for 'model.rknn'"),
        ({"samples": [{**SAMPLE, "tolerance": -1}]}, "samples[1].tolerance: must be from 0"),
        ({"samples": [{**SAMPLE, "model": "x"}]}, "samples[1].model: 'x' is not one of the models"),
        ({"files": ["absent.py"]}, "absent.py does not exist"),
        (
            {"models": {"m.rknn": {"rk3566": "build.rknn"}}},
            'models."m.rknn".rk3566: build.rknn was compiled for rk3588',
        ),
        ({"models": {"m": {"rk3588": "app.py"}}}, "models.m.rk3588: "),
        ({"samples": [{**SAMPLE, "inputs": ["app.py"]}]}, "samples[1].inputs: app.py is not a whole .npy file"),
        ({"library": "app.py"}, "library: app.py is not a shared library"),
        ({"wheels": "absent"}, "absent is not a folder"),
    ],
)
def test_a_mistake_gets_its_key_and_reason(project, keys, message):
    with pytest.raises(rz.InputError, match=re.escape(message)):
        Application(project.write(**keys))


@pytest.mark.parametrize("array", [np.array([{}], object), np.float32([np.nan]), np.float32([]), np.array(["a"])])
def test_samples_hold_only_numbers(project, array):
    np.save(project.folder / "out.npy", array)
    with pytest.raises(rz.InputError, match=r"samples\[1\].outputs: out.npy"):
        Application(project.write())


def test_folders_go_whole_but_for_hidden_files(project):
    for name in ("lib/a.py", "lib/deep/b", "lib/.env", "lib/__pycache__/a.pyc", "lib/.git/config", ".named"):
        (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (project.folder / name).touch()
    names = {name for name in Application(project.write(files=["lib", ".named"])).files if name.startswith("app/")}
    assert names == {"app/lib/a.py", "app/lib/deep/b", "app/.named"}
    (project.folder / "lib/deep/loop").symlink_to("..")
    with pytest.raises(rz.InputError, match="links back"):
        Application(project.write())


def test_the_example_passes_its_own_sample_and_check_on_the_mock(tmp_path):
    pytest.importorskip("onnxruntime")
    example = rig.ROOT / "scripts/deploy-example"
    application = Application(read_manifest(example / "rknnzero.toml"))
    assert application.model_for("digits.rknn", "rk3568").path.name == "digits_rk3566.rknn"
    model, (sample,) = application.model_for("digits.rknn", "rk3588").path, application.manifest.samples
    with rz.Session(model, backend="mock") as session:
        (logits,) = session.run(np.load(example / sample.inputs[0]))
    np.testing.assert_allclose(logits, np.load(example / sample.outputs[0]), atol=sample.tolerance)
    shutil.copytree(example, tmp_path, dirs_exist_ok=True)
    for source in (model, model.with_suffix(".onnx")):
        shutil.copy(source, tmp_path)
    command = [sys.executable, *application.manifest.check[1:]]
    result = subprocess.run(command, cwd=tmp_path, env={"RKNNZERO_BACKEND": "mock"}, capture_output=True, text=True)
    assert result.stdout == "seven.png: 7\n"


def test_without_pyinfra_manifests_are_read_and_the_command_says_what_to_install():
    program = f"""
import sys
sys.modules["pyinfra"] = None
from rknnzero.cli import main
from rknnzero.deploy import read_manifest
print(read_manifest({str(VERSION_1)!r}).keep, main(["deploy", "board.invalid", "-m", "absent.toml"]))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "4 3\n"
    assert ('pip install ".[deploy]"' if sys.version_info >= (3, 10) else "needs Python 3.10") in result.stderr
