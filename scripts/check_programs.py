#!/usr/bin/env python3
"""Run other people's programs through the drop-ins on the mock, and compare their answers with those on ONNX.

It installs the programs from PyPI, with PyTorch for the detectors, and fetches MiniLM from Hugging Face.
RKNNZERO_TOOLKIT names a Python that has the vendor's toolkit. Compiled models are kept in .cache/programs.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

from _environment import CACHE, PIP_INSTALL, ROOT, environment, run_or_exit

HERE = Path(__file__).resolve().parent / "programs"
LIGHT = ("venv-programs", ".[mock]", "rapidocr-onnxruntime==1.4.4", "tokenizers<1", "huggingface_hub")
FRIGATES = ("pydantic", "ruamel.yaml", "peewee", "unidecode", "py3nvml", "titlecase")
WITH_TORCH = ("venv-programs-torch", ".[mock]", "ultralytics", "onnxslim", *FRIGATES)
# By name: its environment, and the options that it needs.
PROGRAMS = {
    "silero": (LIGHT, ["zoo"]),
    "minilm": (LIGHT, []),
    "rapidocr": (LIGHT, []),
    "zoo_ocr": (LIGHT, ["zoo"]),
    "zoo_yolov8": (WITH_TORCH, ["zoo", "weights", "picture"]),
    "ultralytics": (WITH_TORCH, ["weights", "picture"]),
    "frigate": (WITH_TORCH, ["frigate", "weights", "picture"]),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of {', '.join(PROGRAMS)}")
    parser.add_argument("--zoo", type=Path, help="a checkout of airockchip/rknn_model_zoo, in a folder of that name")
    parser.add_argument("--frigate", type=Path, help="a checkout of blakeblackshear/frigate")
    parser.add_argument("--weights", type=Path, help="an Ultralytics YOLOv8 detector, such as yolov8n.pt")
    parser.add_argument("--picture", type=Path, help="one in which that detector finds something")
    parser.add_argument("--python", type=Path, help="a Python that has the programs already")
    options = parser.parse_args()
    names = options.names or list(PROGRAMS)
    for name in names:
        if name not in PROGRAMS:
            parser.error(f"there is no program {name!r}")
        for option in PROGRAMS[name][1]:
            if not (getattr(options, option) and getattr(options, option).exists()):
                parser.error(f"{name} needs --{option}, with a path that exists")
    if not os.environ.get("RKNNZERO_TOOLKIT"):
        parser.error("set RKNNZERO_TOOLKIT")
    work = CACHE / "programs"
    work.mkdir(parents=True, exist_ok=True)
    settings = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT / "bindings")]),
        "RKNNZERO_BACKEND": "mock",
        "YOLO_OFFLINE": "True",
        "YOLO_AUTOINSTALL": "False",
        "YOLO_CONFIG_DIR": str(work),
    }
    failed = []
    for name in names:
        print(f"== {name}", flush=True)
        python = options.python.absolute() if options.python else environment(*PROGRAMS[name][0])
        if name == "silero" and not options.python:  # only its model is used, which needs no PyTorch
            run_or_exit([python, *PIP_INSTALL, "--no-deps", "silero-vad==6.3"], "Could not install silero-vad.")
        arguments = [getattr(options, option).resolve() for option in PROGRAMS[name][1]]
        if subprocess.run([python, HERE / f"try_{name}.py", *arguments], cwd=work, env=settings).returncode:
            failed.append(name)
    print(f"FAILED: {', '.join(failed)}" if failed else f"Passed: {', '.join(names)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
