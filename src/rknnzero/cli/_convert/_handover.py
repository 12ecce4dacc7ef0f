"""What `deploy` needs: a sample with its answers, and a manifest."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import rknnzero as rz

from .._inputs import Arrays
from ._plan import Plan
from ._request import Request

MANIFEST = "rknnzero.toml"
_MOST_NAME_BYTES = 48  # of an application


class Handover:
    """It knows its files' names before the work starts, so that a clash is found at once."""

    def __init__(self, request: Request, plan: Plan, stem: str, picture: Path | None) -> None:
        self._request, self._plan, self._stem, self._picture = request, plan, stem, picture
        self._inputs = [f"samples/input{k}.npy" for k in range(len(plan.graph.inputs))]
        self._outputs = [f"samples/output{k}.npy" for k in range(len(plan.graph.outputs))]
        self.picture = (
            f"samples/picture{picture.suffix.lower() if picture else '.png'}" if picture or plan.head else None
        )
        self.labels = "labels.txt" if plan.labels and not (plan.head and plan.labels_recorded) else None
        if odd := [source for source in request.sources if re.search("[\ud800-\udfff]", source)]:
            raise rz.InputError(f"--source {odd[0]!r} is not UTF-8, as a manifest needs. Rename it")
        self._clips = {source: f"samples/{Path(source).name}" for source in request.sources if os.path.isfile(source)}
        if len(set(self._clips.values())) < len(self._clips):
            raise rz.InputError("two --source files have one name. Rename one")
        extras = [*filter(None, (self.picture, self.labels)), *self._clips.values()]
        self.files = list(dict.fromkeys([*self._inputs, *self._outputs, *extras, MANIFEST]))

    def write(self, folder: Path, builds: Mapping[str, str], inputs: Arrays, outputs: Arrays, tolerance: float) -> None:
        (folder / "samples").mkdir()
        for name, array in zip([*self._inputs, *self._outputs], [*inputs.values(), *outputs.values()]):
            np.save(folder / name, array)
        if self.picture and self._picture:
            shutil.copyfile(self._picture, folder / self.picture)
        elif self.picture:
            import cv2

            pixels = next(iter(inputs.values()))[0].clip(0, 255).astype(np.uint8)
            cv2.imencode(".png", pixels if self._request.bgr else pixels[..., 2::-1])[1].tofile(folder / self.picture)
        for source, name in self._clips.items():
            shutil.copyfile(source, folder / name)
        if self.labels:
            lines = [" ".join(label.split()) for label in self._plan.labels or ()]
            (folder / self.labels).write_text("\n".join(lines) + "\n", encoding="utf-8")
        dtypes = [array.dtype.name for array in inputs.values()]
        (folder / MANIFEST).write_text(self._manifest(builds, tolerance, dtypes), encoding="utf-8")

    def _manifest(self, builds: Mapping[str, str], tolerance: float, dtypes: Sequence[str]) -> str:
        model, sources = f"{self._stem}.rknn", [self._clips.get(each, each) for each in self._request.sources]
        name = re.sub(r"[^\w.-]+", "-", self._stem).encode()[:_MOST_NAME_BYTES].decode(errors="ignore").strip(".-")
        argument = f"./{model}" if model.startswith("-") else model
        if self._plan.head:
            files = list(self._clips.values()) if sources else [str(self.picture)]
            command = ["detect", argument, *(sources or files), *self._picture_options]
            command += ["--loop"] * bool(self._clips) + ["--wait"] * any("://" in source for source in sources)
        else:
            files = list(self._inputs)
            command = ["run", argument, *files, *["--float-inputs"] * ("float32" in dtypes)]
        if self.labels and (self._plan.head or self._classifies):
            files, command = [*files, self.labels], [*command, "--labels", self.labels]
        off = "" if sources else "# "
        lines = [
            "# Written by rknnzero convert. Deploy it with: rknnzero deploy USER@BOARD",
            "version = 1",
            f"name = {_toml(name or 'model')}",
            f"files = {_toml(files)}",
            f"command = {_toml(['rknnzero', *command])}",
            "",
            "# These need root, or sudo, on the board.",
            f"{off}service = true",
            *[f'{off}health_prints = "detecting"', f"{off}health_timeout = 300  # a first start is slow"]
            * bool(self._plan.head),
            '# device_group = "npu"',
            "",
            f"[models.{_toml(model)}]",
            *(f"{soc} = {_toml(file)}" for soc, file in builds.items()),
            "",
            "# Each board must give the ONNX graph's answer before it switches.",
            "[[samples]]",
            f"inputs = {_toml(self._inputs)}",
            f"input_dtypes = {_toml(dtypes)}",
            f"outputs = {_toml(self._outputs)}",
            f"tolerance = {float(f'{tolerance:.3g}')}  # twice the simulator's largest error, and two steps",
        ]
        return "\n".join(lines) + "\n"

    @property
    def _classifies(self) -> bool:
        shapes = [value.type.tensor_type.shape.dim for value in self._plan.graph.model.graph.output]
        return any(
            dim.dim_value == len(self._plan.labels or ()) for shape in shapes if len(shape) == 2 for dim in shape
        )

    @property
    def _picture_options(self) -> list[str]:
        """For `detect` to fit pictures as the calibration did."""
        return ["--fit", self._request.fit] * (self._request.fit != "letterbox") + ["--bgr"] * self._request.bgr


def _toml(value: Any) -> str:
    """JSON's strings and lists are TOML's, but for the one control character that it leaves alone."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
