#!/usr/bin/env python3
"""Compile the models of tests/cases, or those named. It needs what scripts/make_models.py needs."""

import os
import sys
import tempfile
from pathlib import Path

from modelling.cases import CASES
from modelling.compiling import build

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "cases"


def main(names):
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # the toolkit litters the working directory
        for name in names or CASES:
            model = CASES[name]()
            build(model, FOLDER / name, model.to_onnx()).release()


if __name__ == "__main__":
    main(sys.argv[1:])
