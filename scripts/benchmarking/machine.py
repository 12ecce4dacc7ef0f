"""The board: this machine, or the emulated one."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

from probe import HERE, ROOT, WORK


class Machine:
    def __init__(self, board: Path | None, rounds: int) -> None:
        self.python = board / "usr/bin/python3" if board else Path(sys.executable)
        self.board = board
        self.rounds = rounds
        paths = [ROOT / "src", ROOT / "bindings", *([WORK / "peers"] if board else [])]
        self.environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
        finder = "import rknnzero_sys; library = rknnzero_sys.load(); print(library.path, library.has('rknn_mem_sync'))"
        self.library, has_sync = self.output([self.python, "-c", finder]).rsplit(maxsplit=1)
        self.has_sync = has_sync == "True"

    def output(self, command: list) -> str:
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        return done.stdout.strip()

    def probe(self, function, *arguments, native=False):
        """A part's function, called with strings in a fresh process on the board, or with no emulator if `native`."""
        command = [sys.executable if native else self.python, HERE / "probe.py", function.__module__, function.__name__]
        return json.loads(self.output([*command, *arguments]).splitlines()[-1])
