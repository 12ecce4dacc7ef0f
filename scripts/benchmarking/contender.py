"""One contender on one model, in a process of its own on the board.

    contender.py NAME MODEL                 print its counts; then, for each number read, time that many frames
    contender.py NAME MODEL INPUT OUTPUT    run once on raw bytes, and write the first output's real values

Each function below loads the model and returns two others: one frame's work, and its first output afterwards.
"""

import ctypes
import functools
import json
import os
import sys
import time
import tracemalloc

import numpy as np

import rknnzero as rz

PASSING_SHARE = 0.001
EMULATED = hasattr(ctypes.CDLL(None), "npu_standin_requests")


def invoke(model, image):
    session = rz.Session(model, backend="rknn")
    session.inputs[0].write(image)
    return session.invoke, session.outputs[0].numpy


def plant(session, model, values):
    """Emulated NPU jobs write nothing, so what is put in an output stays. Says whether it did so.

    `values` gives int8 levels, and a float output gets them as scores from 0 to 1.
    """
    if planting := EMULATED and "cpu_only" not in model:
        for tensor in session.outputs:
            levels = values(tensor.array.shape)
            tensor.buffer.view(tensor.dtype, levels.shape)[...] = (
                levels if tensor.quantization else (levels + 128) / 256
            )
    return planting


def noise(shape):
    """The worst case for a lookup table."""
    return np.random.default_rng(0).integers(-128, 128, shape)


def by_plain_numpy(tensor):
    stored = tensor.array
    if tensor.layout == "NC1HWC2":
        count, channels, height, width = tensor.shape
        stored = stored.transpose(0, 1, 4, 2, 3).reshape(count, -1, height, width)[:, :channels]
    values, quantization = stored.reshape(tensor.shape).astype(np.float32), tensor.quantization
    return (values - np.float32(quantization.zero_point)) * np.float32(quantization.scale) if quantization else values


def require_equal(ours, plain):
    """The check model is too small to reach the code that converts large outputs."""
    if not np.array_equal(ours, plain):
        sys.exit("rknnzero's conversion differs from plain NumPy's.")


def run(model, image, **options):
    session = rz.Session(model, backend="rknn", **options)
    frame = functools.partial(session.run, image)
    if not options:
        plant(session, model, noise)
        for ours, tensor in zip(frame(), session.outputs):
            require_equal(ours, by_plain_numpy(tensor))
    return frame, lambda: frame()[0]


def drop_in(model, image):
    from rknnzero.compat import RKNNLite

    frame, first_output = lite(model, image, RKNNLite)
    frame()
    for session in frame.func.__self__._sessions._by_dtypes.values():
        plant(session, model, noise)
    return frame, first_output


def lite(model, image, kind=None, **options):
    if kind is None:
        from rknnlite.api import RKNNLite as kind
    runtime = kind()
    if runtime.load_rknn(model) or runtime.init_runtime():
        raise RuntimeError("it could not load the model")
    frame = functools.partial(runtime.inference, [image], **options)
    return frame, lambda: frame()[0]


def ez_session(model):
    import ztu_somemodelruntime_ez_rknn_async as ez

    return ez, ez.InferenceSession(model, provider_options={"layout": "nhwc"})


def ez_run(model, image):
    _, session = ez_session(model)
    frame = functools.partial(session.run, None, {session.get_inputs()[0].name: image})
    return frame, lambda: frame()[0]


def ez_binding(model, image):
    ez, session = ez_session(model)
    name, binding = session.get_inputs()[0].name, session.io_binding()
    value = ez.OrtValue.ortvalue_from_numpy(image, "rknpu2", session=session, name=name, io_kind="input")
    binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        binding.bind_output(output.name, "rknpu2")
    return functools.partial(session.run_with_iobinding, binding), lambda: binding.get_outputs()[0].numpy()


def thresholds(outputs):
    return [float(np.quantile(output, 1 - PASSING_SHARE, method="higher")) for output in outputs]


def invoke_above(model, image):
    session = rz.Session(model, backend="rknn")
    limits = thresholds(session.run(image))
    rng = np.random.default_rng(0)
    if plant(session, model, lambda shape: rng.integers(-128, 0, shape) + 128 * (rng.random(shape) < PASSING_SHARE)):
        scales = [tensor.quantization for tensor in session.outputs]
        limits = [(-0.5 - own.zero_point) * own.scale if own else 127.5 / 256 for own in scales]

    def frame():
        session.invoke()
        return [tensor.above(limit) for tensor, limit in zip(session.outputs, limits)]

    for (indices, values), tensor, limit in zip(frame(), session.outputs, limits):
        plain = by_plain_numpy(tensor)
        require_equal(indices, np.nonzero(plain > limit))
        require_equal(values, plain[plain > limit])
    return frame, lambda: session.outputs[0].above(-np.inf)[1]


def lite_threshold(model, image):
    """Its outputs are constant on the emulated board, so nothing passes: the cheapest case for it."""
    inference, first_output = lite(model, image)
    limits = thresholds(inference())

    def frame():
        hits = []
        for output, limit in zip(inference(), limits):
            positions = np.flatnonzero(output > limit)  # several times faster than np.nonzero on four axes
            hits.append((np.unravel_index(positions, output.shape), output.ravel()[positions]))
        return hits

    return frame, first_output


CONTENDERS = {
    "rknnzero invoke": invoke,
    "rknnzero run": run,
    "rknnzero run, float_outputs": functools.partial(run, float_outputs=True),
    "rknnzero drop-in": drop_in,
    "rknnzero invoke + above": invoke_above,
    "RKNNLite": lite,
    "RKNNLite, reuse_outputs": functools.partial(lite, reuse_outputs=True),
    "RKNNLite + threshold": lite_threshold,
    "ez-rknn-async run": ez_run,
    "ez-rknn-async I/O binding": ez_binding,
}


def counts(frame):
    found = {}
    if EMULATED:
        requests = ctypes.CDLL(None).npu_standin_requests
        before = requests()
        frame()
        found["driver_requests"] = requests() - before
    tracemalloc.start()
    frame()
    found["bytes_allocated"] = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return found


def main(name, model, input_file=None, output_file=None):
    answers = os.fdopen(os.dup(1), "w", buffering=1)  # the runtime prints on stdout
    os.dup2(2, 1)
    count, channels, *plane = rz.describe(model).inputs[0].shape
    shape = (count, *plane, channels)
    if input_file:
        image = np.fromfile(input_file, np.uint8 if plane else np.float32).reshape(shape)
    else:
        image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    frame, first_output = CONTENDERS[name](model, image)
    for _ in range(3):
        frame()
    if output_file:
        first_output().astype(np.float32).tofile(output_file)
        return
    print(json.dumps(counts(frame)), file=answers)
    for line in sys.stdin:
        frames = int(line)
        cpu, wall = time.process_time(), time.perf_counter()
        for _ in range(frames):
            frame()
        print(json.dumps([(time.process_time() - cpu) / frames, (time.perf_counter() - wall) / frames]), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
