"""The toolkit that `convert` gets in a test."""

import os
import shlex
import sys
from pathlib import Path

REAL = os.environ.get("RKNNZERO_TOOLKIT")


def standin(folder):
    """A program to name in RKNNZERO_TOOLKIT."""
    path = os.pathsep.join([str(Path(__file__).with_name("standin_toolkit")), *filter(None, sys.path)])
    program = Path(folder, "standin-python")
    program.write_text(f'#!/bin/sh\nPYTHONPATH={shlex.quote(path)} exec {shlex.quote(sys.executable)} "$@"\n')
    program.chmod(0o755)
    return str(program)
