"""Getting a picture into a float16 model, which is most of such a model's CPU time."""

import numpy as np
from probe import MODELS, interleaved

import rknnzero as rz


def feeding(model):
    (about,) = rz.describe(model).inputs
    (mean,), (std,) = set(about.mean), set(about.std)
    table = ((np.arange(256) - mean) / std).astype(np.float16)
    with rz.Session(model, backend="rknn") as usual, rz.Session(model, backend="rknn", input_dtypes="native") as native:
        image = np.random.default_rng(0).integers(0, 256, usual.inputs[0].shape, np.uint8)
        target = native.inputs[0].array

        def by_runtime():
            usual.inputs[0].write(image)
            usual.invoke()

        def by_table():
            table.take(image, out=target, mode="clip")
            native.invoke()

        return interleaved({"The runtime converts": by_runtime, "A table, into a native input": by_table}, 2)


def measure(machine):
    return machine.probe(feeding, MODELS / "detector_fp16.rknn")


def table(times):
    rows = [f"| {way} | {time:,.0f} |" for way, time in times.items()]
    return "\n".join(["| A picture in, and `invoke` | µs |", "|---|--:|", *rows])


def targets(figures):
    return []
