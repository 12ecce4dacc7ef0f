#!/usr/bin/env python3
"""Compile the network of `rknnzero selftest` for each SoC, into the package's models.zip.

It needs what scripts/make_models.py needs, and this project with its dependencies.
"""

import os
import tempfile
import zipfile
from pathlib import Path

from make_models import UNIT, Input, Model, compile_model

from rknnzero.cli._selftest import _network as network


def build(form, soc):
    shapes = network.SHAPES[form]
    size = ["h", "w"] if len(shapes) > 1 else list(shapes[0])
    config = {"target_platform": soc}
    if len(shapes) > 1:
        config["dynamic_input"] = [[[1, 3, *shape]] for shape in shapes]
    if form == "cpu_batch":
        config["op_target"] = {"Conv": "cpu"}
    batch = network.BATCH if form.endswith("batch") else None
    count = 2 if form == "stack" else 1
    model = Model(form, [Input("image", [count, 3, *size], **UNIT)], True, config, batch)
    output = model.op("Conv", "image", model.const(network.WEIGHTS), out="map", kernel_shape=[3, 3], pads=[1] * 4)
    model.outputs[output] = [count, network.CHANNELS, *size]
    return model


def main():
    target = Path(network.__file__).with_name("models.zip")
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        os.chdir(scratch)  # the toolkit litters the working directory
        for soc in sorted(set(network.FAMILIES.values())):
            for form in network.SHAPES:
                compile_model(build(form, soc), f"{form}_{soc}")
                archive.write(f"{form}_{soc}.rknn")


if __name__ == "__main__":
    main()
