"""NumPy's share of a frame, on the mock so that it can be timed with no emulator."""

import numpy as np
from probe import MODELS, interleaved

import rknnzero as rz


def conversions(model):
    rng, mock = np.random.default_rng(0), rz.mock.MockRuntime()
    outputs = [rng.random(tensor.shape, np.float32) * 0.4 for tensor in rz.describe(model).outputs]
    for output in outputs:
        output[rng.random(output.shape) < 0.001] = 0.8
    mock.add_model(model, function=lambda image: outputs)
    with rz.Session(model, backend=mock) as session:
        session.invoke()
        works = {
            "numpy()": lambda: [tensor.numpy() for tensor in session.outputs],
            "above()": lambda: [tensor.above(0.5) for tensor in session.outputs],
        }
        return interleaved(works, 5)


def measure(machine):
    return {"detector_i8": machine.probe(conversions, MODELS / "detector_i8.rknn", native=True)}


def targets(figures):
    return []
