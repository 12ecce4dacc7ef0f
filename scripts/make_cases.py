#!/usr/bin/env python3
"""Compile the models of tests/cases, or those named. It needs what scripts/make_models.py needs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from modelling.cases import CASES
from modelling.compiling import build
from modelling.networks import NETWORKS

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "cases"
MODELS = CASES | {make.__name__: make for make in NETWORKS}


def main(names):
    if len(names) != 1:  # the toolkit lists custom operators only in the first model that a process compiles
        for name in names or MODELS:
            subprocess.run([sys.executable, __file__, name], check=True)
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # the toolkit litters the working directory
        model = MODELS[names[0]]()
        build(model, FOLDER / names[0], model.to_onnx()).release()


if __name__ == "__main__":
    main(sys.argv[1:])
