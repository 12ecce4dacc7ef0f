"""The Ray Data example, on the mock. Opt-in: docs/cluster.md says what to install.

Ray asks cloud metadata addresses where it runs, even with usage statistics off. So the cluster gets a network namespace
with only loopback, and a process namespace, which ends every process of it.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parents[1]
DIGITS = TESTS.parent / "examples" / "digits"
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
GOOD = {f"{number}.png": 7 for number in range(200)} | {"inner/\udcff.png": 7, "two.png": 2}
BAD = {"cut.png", "empty.png", "gone.png", "notes.txt"}

pytestmark = [
    pytest.mark.host,
    pytest.mark.skipif(os.environ.get("RKNNZERO_TEST_RAY") != "1", reason="set RKNNZERO_TEST_RAY=1: docs/cluster.md"),
]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    from PIL import Image, ImageOps

    folder, seven = tmp_path_factory.mktemp("pictures"), (DIGITS / "seven.png").read_bytes()
    (folder / "inner").mkdir()
    for name in GOOD:
        (folder / name).write_bytes(seven)
    two = Image.open(DIGITS / "two.png").convert("L")
    two = ImageOps.autocontrast(ImageOps.invert(two) if two.getpixel((0, 0)) > 127 else two)
    two.crop(two.point(lambda level: level > 64).getbbox()).convert("RGB").save(folder / "two.png")
    (folder / "cut.png").write_bytes(seven[: len(seven) // 2])
    (folder / "empty.png").touch()
    (folder / "gone.png").symlink_to("nowhere")
    (folder / "notes.txt").write_text("no picture")

    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment.update(RKNNZERO_BACKEND="mock", RAY_USAGE_STATS_ENABLED="0")
    with tempfile.TemporaryDirectory() as scratch:  # short, because it holds Unix sockets
        environment["HOME"] = scratch  # for the token that the test makes
        command = [sys.executable, TESTS / "support" / "ray_cluster.py", DIGITS / "digits.rknn", folder, scratch]
        done = subprocess.run([*ISOLATED, *command], env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_both_boards_work_and_unreadable_files_lose_nothing(jobs):
    job = jobs["two boards"]
    rows = [json.loads(line) for line in job["out"].splitlines()]
    assert sorted(row["file"] for row in rows) == sorted([*GOOD, *BAD]), job["err"]
    assert {row["file"]: row["label"] for row in rows if "label" in row} == GOOD
    assert {row["file"] for row in rows if row.get("error")} == BAD
    assert len({row["node"] for row in rows}) == 2
    assert job["code"] == 1
    assert "Classified 202 of 206 files." in job["err"]


@pytest.mark.parametrize(("name", "message"), [("no boards", "has the resource `npu`"), ("no model", "is missing")])
def test_a_job_that_cannot_run_ends_with_the_reason(jobs, name, message):
    assert (jobs[name]["code"], jobs[name]["out"]) == (1, "")
    assert message in jobs[name]["err"]
