"""The commands of docs/walkthrough.md, as they stand there, from the ONNX file to three emulated boards.

The toolkit is the real one where RKNNZERO_TOOLKIT names it. Otherwise walkthrough-toolkit.tar.xz replays what that one
wrote. After a change to the example, run this with the real toolkit, and copy the file from the test's folder.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from deploy import rig
from deploy.laptop import Laptop
from support import toolkit

pytestmark = [pytest.mark.slow, pytest.mark.host]

EXAMPLE = rig.ROOT / "examples/shapes"
RECORDED = Path(__file__).with_name("walkthrough-toolkit.tar.xz")
BOARDS = ["board1.invalid", "board2.invalid", "board3.invalid"]
BOX = re.compile(r"(?:(\S+) \| )?\S*clip\.mp4 frame (\d+): (\w+) [\d.]+ at (\(.*\))")


def commands():
    lines = (rig.ROOT / "docs/walkthrough.md").read_text().replace("\\\n", " ").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("rknnzero ")]


def toolkit_program(folder):
    replay = f"tar xf {shlex.quote(str(RECORDED))} && echo 'rknnzero step: done'"
    archive = shlex.quote(str(folder / RECORDED.name))
    record = f'{shlex.quote(toolkit.REAL or "")} "$@" && tar cJf {archive} model.rknn simulated*.npz'
    program = folder / "toolkit"
    program.write_text(f"#!/bin/sh\n{record if toolkit.REAL else replay}\n")
    program.chmod(0o755)
    return str(program)


def true_boxes_by_board(output, *, live=False):
    """Each line must be a shape that the clip really has in that frame, or in any if a busy board may skip some."""
    clip, labels = json.loads((EXAMPLE / "clip.json").read_text()), (EXAMPLE / "labels.txt").read_text().split()
    boards = []
    for line in output.splitlines():
        board, frame, label, box = BOX.fullmatch(line).groups()
        shapes = np.concatenate(clip) if live else np.array(clip[int(frame)])
        errors = np.abs(shapes[:, :4] - json.loads(f"[{box[1:-1]}]")).max(axis=1)
        assert errors[shapes[:, 4] == labels.index(label)].min() < 12, line  # of 640 by 360 pixels
        boards.append(board)
    return boards


@pytest.fixture
def folder(servers, tmp_path):
    """The example, and the inventory of a fleet that runs."""
    folder = shutil.copytree(EXAMPLE, tmp_path / "shapes")
    script = [rig.ROOT / "scripts/emulated-fleet", folder / "boards.py", "--board", os.environ["RKNNZERO_TEST_BOARD"]]
    with subprocess.Popen([sys.executable, *script], stdout=subprocess.PIPE, text=True) as fleet:
        try:
            assert ", ".join(BOARDS) in fleet.stdout.readline()
            yield folder
        finally:
            fleet.send_signal(signal.SIGINT)
    assert (fleet.returncode, (folder / "boards.py").exists()) == (0, False)


def test_from_onnx_to_boxes_in_three_logs(folder, project, servers, tmp_path, tmp_path_factory):
    options = Laptop(project, servers, tmp_path_factory.getbasetemp() / "wheel-cache").options
    options["env"].update(RKNNZERO_TOOLKIT=toolkit_program(tmp_path), RKNNZERO_BACKEND="mock")
    printed = {}
    for arguments in commands():
        done = subprocess.run([sys.executable, "-m", "rknnzero", *arguments], text=True, **{**options, "cwd": folder})
        assert done.returncode == 0, done.stdout + done.stderr
        printed[arguments[0]] = done.stdout

    assert list(printed) == ["convert", "verify", "detect", "deploy", "status", "logs"]
    assert "5 found, 5 expected" in printed["verify"]
    assert len(true_boxes_by_board(printed["detect"])) == 5
    assert (
        printed["deploy"].count("smoke test passed on librknnrt") == printed["deploy"].count("health check passed") == 3
    )
    assert [line.split()[-1] for line in printed["status"].splitlines()[-3:]] == ["running"] * 3
    assert true_boxes_by_board(printed["logs"], live=True) == BOARDS
