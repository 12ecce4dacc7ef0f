"""NumPy's share of a frame, on the mock so that it can be timed with and without the emulator."""

import numpy as np
from contender import by_plain_numpy
from probe import MODELS, interleaved

import rknnzero as rz

DETECTORS = ("detector_i8", "detector_fp16")


def conversions(model):
    rng, mock = np.random.default_rng(0), rz.mock.MockRuntime()
    outputs = [rng.random(tensor.shape, np.float32) * 0.4 for tensor in rz.describe(model).outputs]
    for output in outputs:
        output[rng.random(output.shape) < 0.001] = 0.8
    mock.add_model(model, function=lambda image: outputs)
    with rz.Session(model, backend=mock) as session:
        session.invoke()
        image = rng.integers(0, 256, session.inputs[0].shape, np.uint8)
        works = {
            "write()": lambda: session.inputs[0].write(image),
            "numpy()": lambda: [tensor.numpy() for tensor in session.outputs],
            "above()": lambda: [tensor.above(0.5) for tensor in session.outputs],
            "plain NumPy's conversion": lambda: [by_plain_numpy(tensor) for tensor in session.outputs],
        }
        return interleaved(works, 3)


def measure(machine):
    places = {"native": True, **({"emulated": False} if machine.board else {})}
    return {
        f"{name}: {place} µs": machine.probe(conversions, MODELS / f"{name}.rknn", native=native)
        for name in DETECTORS
        for place, native in places.items()
    }


def table(columns):
    lines = [f"| | {' | '.join(columns)} |", "|---" + "|--:" * len(columns) + "|"]
    for row in next(iter(columns.values())):
        lines.append(f"| {row} | {' | '.join(f'{times[row]:,.0f}' for times in columns.values())} |")
    return "\n".join(lines)


def targets(figures):
    return []
