"""Reading a head, the path from a camera's buffer to boxes, and watching many sources."""

import collections
import ctypes
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np
from probe import EMULATED, HERE, ROOT, WORK, Target, interleaved, ratio

import rknnzero as rz
from rknnzero import vision

MODEL = ROOT / "tests" / "vision" / "models" / "split_i8.rknn"
SIDE, CLASSES, BINS, STRIDES = 640, 80, 16, (8, 16, 32)
CONFIDENCE, IOU = 0.25, 0.45
OBJECTS = 11  # of nine passing cells each
RATES = (15, 25, 30, 60, 120)  # frames a second, of the live sources
JOB_SECONDS, CORES = 0.05, 3  # so the NPU can do 60 frames a second
EMULATOR_SLOWDOWN = 8  # of the sources and the NPU alike, since there Python is slower by still more
WATCH_SECONDS = 5


def scene():
    """The nine outputs, with noise in every cell."""
    rng, outputs = np.random.default_rng(0), []
    for scale, stride in enumerate(STRIDES):
        grid = SIDE // stride
        bins = rng.normal(0, 1, (4, BINS, grid, grid))
        classes = 0.1 * rng.random((1, CLASSES, grid, grid)) * (rng.random((1, CLASSES, grid, grid)) < 0.001)
        for number in range(scale, OBJECTS, len(STRIDES)):
            centre = rng.integers((6, grid * 3 // 8), (grid - 6, grid * 5 // 8))  # between a 16:9 picture's bars
            for rank, (right, down) in enumerate(itertools.product((-1, 0, 1), repeat=2)):
                x, y = centre[0] + right, centre[1] + down
                bins[range(4), [4 + right, 4 + down, 4 - right, 4 - down], y, x] = 10
                classes[0, 7 * number, y, x] = 0.95 - 0.01 * number - 0.05 * rank
        outputs += [bins.reshape(1, -1, grid, grid), classes, classes.sum(1, keepdims=True).clip(0, 1)]
    return [output.astype(np.float32) for output in outputs]


def numpy_decoder(every_cell):
    """Vectorised float32 code, with its grids made once. It takes the maps of boxes and of classes."""
    import cv2

    steps, centres = np.arange(BINS, dtype=np.float32), []
    for stride in STRIDES:
        y, x = np.mgrid[: SIDE // stride, : SIDE // stride].reshape(2, -1).astype(np.float32) + 0.5
        centres.append(np.stack((x, y)))

    def decode(box_maps, class_maps):
        parts = []
        for stride, centre, bins, classes in zip(STRIDES, centres, box_maps, class_maps):
            bins, classes = bins.reshape(4, BINS, -1), classes.reshape(CLASSES, -1)
            scores = classes.max(0)
            passing = np.flatnonzero(scores > CONFIDENCE)
            weights = np.exp(bins if every_cell else bins[..., passing])
            sides = steps @ weights / weights.sum(1)
            sides = sides[:, passing] if every_cell else sides
            rects = np.concatenate((centre[:, passing] - sides[:2], sides[:2] + sides[2:])).T * stride
            parts.append((rects, scores[passing], classes[:, passing].argmax(0)))
        rects, scores, class_id = map(np.concatenate, zip(*parts))
        apart = rects + np.outer(class_id, (4 * SIDE, 0, 0, 0))
        kept = rects[np.ravel(cv2.dnn.NMSBoxes(apart.tolist(), scores, 0, IOU))]
        return np.hstack((kept[:, :2], kept[:, :2] + kept[:, 2:]))

    return decode


def require_same(results, pixels):
    first, *others = (np.sort(xyxy, 0) for xyxy in results)
    if len(first) != OBJECTS or any(
        xyxy.shape != first.shape or np.abs(xyxy - first).max() > pixels for xyxy in others
    ):
        sys.exit("The contenders disagree about the boxes, so nothing was timed.")


def c_reader(tensors):
    class Map(ctypes.Structure):
        _fields_ = (("values", ctypes.c_void_p), ("scale", ctypes.c_float), ("zero", ctypes.c_int))

    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", WORK / "head.so", HERE / "head.c", "-lm"], check=True)
    read, found = ctypes.CDLL(str(WORK / "head.so")).read_head, np.empty((30000, 6), np.float32)
    maps = (Map * 9)(*((tensor.array.ctypes.data, *tensor.quantization) for tensor in tensors))
    arguments = maps, SIDE, CLASSES, ctypes.c_float(CONFIDENCE), ctypes.c_float(IOU), ctypes.c_void_p(found.ctypes.data)
    return lambda: found[: read(*arguments), :4]


def reading(rounds):
    mock, outputs, decode = rz.mock.MockRuntime(), scene(), numpy_decoder(every_cell=True)
    scales = {each.name: {"scale": each.scale, "zero_point": each.zero_point} for each in rz.describe(MODEL).outputs}
    mock.add_model(MODEL, function=lambda image: outputs, tensors=scales)
    with rz.Session(MODEL, backend=mock) as session:
        session.invoke()
        head, tensors = vision.Head(session), list(session.outputs)
        works = {
            "Head.read": lambda: head.read().xyxy,
            "NumPy": lambda: decode([each.numpy() for each in tensors[0::3]], [each.numpy() for each in tensors[1::3]]),
            "C": c_reader(tensors),
        }
        require_same([work() for work in works.values()], pixels=0.01)
        times = interleaved(works, 20, int(rounds))
        for classes in (*outputs[1::3], *outputs[2::3]):
            classes[...] = np.random.default_rng(0).uniform(0.3, 1, classes.shape)
        session.invoke()
        return {**times, **interleaved({"Head.read, every cell passing": head.read}, 3, int(rounds))}


def planted_detector():
    """Emulated jobs write nothing, so what is put in each worker's outputs stays."""
    os.environ["NPU_RGA_NO_DRAWING"] = "1"  # the stand-in would draw with the CPU
    detector, outputs = vision.Detector(MODEL, backend="rknn", engine="rga"), scene()

    def plant(session):
        for tensor, values in zip(session.outputs, outputs):
            _, blocks, height, width, lanes = shape = tensor.array.shape
            levels = np.zeros((blocks * lanes, height, width))
            levels[: values.shape[1]] = np.rint(values[0] / tensor.quantization.scale + tensor.quantization.zero_point)
            blocked = levels.clip(-128, 127).reshape(blocks, lanes, height, width).transpose(0, 2, 3, 1)
            tensor.buffer.view(np.int8, shape)[...] = blocked
        everyone.wait()

    if EMULATED:
        everyone = threading.Barrier(detector.pool.workers)
        for future in [detector.pool.call(plant) for _ in range(detector.pool.workers)]:
            future.result()
    return detector


def camera_buffer():
    buffer = rz.memory.default_source("rknn").allocate(1920 * 1080 * 3 // 2)
    return buffer, lambda: vision.Frame.from_fd(buffer.fd, width=1920, height=1080, format="nv12")


def whole_path(rounds):
    import cv2
    from rknnlite.api import RKNNLite

    cv2.setNumThreads(1)  # idle threads that spin would count against it
    (buffer, new_frame), lite, planted = camera_buffer(), RKNNLite(), scene()
    if lite.load_rknn(str(MODEL)) or lite.init_runtime():
        sys.exit("RKNNLite could not load the model.")
    nv12, picture = buffer.view(np.uint8, (1620, 1920)), np.full((1, SIDE, SIDE, 3), 114, np.uint8)

    def usual(decode):
        picture[0, 140:500] = cv2.resize(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12), (640, 360))
        outputs = lite.inference([picture])
        outputs = planted if EMULATED else outputs
        xyxy = ((decode(outputs[0::3], outputs[1::3]) - (0, 140, 0, 140)) * 3).clip(0, (1920, 1080) * 2)
        return xyxy[xyxy[:, 3] > xyxy[:, 1]]

    def ours():
        with new_frame() as frame:
            return detector.detect(frame).xyxy

    decoders = numpy_decoder(every_cell=True), numpy_decoder(every_cell=False)
    with planted_detector() as detector:
        works = {
            "Detector.detect": ours,
            "OpenCV, RKNNLite and NumPy": lambda: usual(decoders[0]),
            "the same, decoding only cells that pass": lambda: usual(decoders[1]),
        }
        if EMULATED:
            require_same([work() for work in works.values()], pixels=1)
        interleaved({"warming": ours}, 30, 1)
        return interleaved(works, 3, int(rounds))


def many_sources(rounds):
    """Microseconds for each frame, once the sources are open."""
    _buffer, new_frame = camera_buffer()

    def cost(sources):
        with detector.watch([iter(new_frame, None) for _ in range(sources)]) as watch:
            for _ in range(32):
                next(watch)
            start = time.process_time()
            for _ in range(64):
                next(watch)
            return (time.process_time() - start) / 64 * 1e6

    with planted_detector() as detector:
        costs = np.median([(cost(1), cost(16)) for _ in range(int(rounds))], 0)
    return dict(zip(("one source", "sixteen sources"), costs.tolist()))


def overload(detector, new_frame, slowdown=1):
    def camera(rate):
        while True:
            time.sleep(-time.monotonic() % (slowdown / rate))
            yield new_frame()

    with detector, detector.watch(list(map(camera, RATES)), live=True) as watch:
        for _ in range(15):
            next(watch)
        served, start = collections.Counter(), time.monotonic()
        while (seconds := time.monotonic() - start) < WATCH_SECONDS * slowdown:
            served[next(watch).source] += 1
    frames = [served[source] for source in range(len(RATES))]
    return {"frames": frames, "busy": sum(frames) * JOB_SECONDS * slowdown / (CORES * seconds)}


def overload_on_the_mock():
    model, picture = MODEL.with_name("colours_i8.rknn"), np.zeros((360, 640, 3), np.uint8)
    mock, outputs = (
        rz.mock.MockRuntime(job_time=JOB_SECONDS),
        [np.zeros(each.shape) for each in rz.describe(model).outputs],
    )
    mock.add_model(model, function=lambda image: outputs)
    return overload(vision.Detector(model, backend=mock), lambda: vision.Frame.from_array(picture))


def overload_on_the_runtime():
    (_buffer, new_frame), detector = camera_buffer(), planted_detector()
    if not EMULATED:  # a real job's time is not known
        return {**overload(detector, new_frame), "busy": None}
    with tempfile.NamedTemporaryFile("r") as trace, new_frame() as frame:
        os.environ["NPU_TRACE_FILE"] = trace.name
        detector.detect(frame)
        del os.environ["NPU_TRACE_FILE"]
        jobs = sum(line.startswith("submit ") for line in trace)  # layers on the CPU cut a run into several
    os.environ["NPU_JOB_US"] = str(round(JOB_SECONDS * EMULATOR_SLOWDOWN * 1e6 / jobs))
    return overload(detector, new_frame, EMULATOR_SLOWDOWN)


def measure(machine):
    rounds = str(machine.rounds)
    return {
        "reading": machine.probe(reading, rounds, native=True),
        "whole path": machine.probe(whole_path, rounds),
        "sources": machine.probe(many_sources, rounds),
        "overload": {
            "mock": machine.probe(overload_on_the_mock, native=True),
            "runtime": machine.probe(overload_on_the_runtime),
        },
    }


def table(figures):
    where = {"reading": "A head, natively", "whole path": "A 1080p dma-buf to boxes", "sources": "A frame of `watch`"}
    rows = [f"| {what} | {name} | {cpu:,.0f} |" for part, what in where.items() for name, cpu in figures[part].items()]
    return "\n".join(["| Work | By | CPU µs |", "|---|---|--:|", *rows])


def targets(figures):
    head, path, sources, overloaded = (figures[name] for name in ("reading", "whole path", "sources", "overload"))
    usual = path["OpenCV, RKNNLite and NumPy"]
    found = [
        Target("NumPy on every cell / Head.read", head["NumPy"] / head["Head.read"], ">=", 10),
        Target("Head.read / C, a further goal", head["Head.read"] / head["C"], "<=", 2),
        Target("OpenCV, RKNNLite and NumPy / Detector.detect", usual / path["Detector.detect"], ">=", 10),
        Target("a frame of 16 sources / of one", sources["sixteen sources"] / sources["one source"], "<=", 1),
    ]
    for where, run in overloaded.items():
        fairness = ratio(min(run["frames"]), max(run["frames"]))
        found.append(Target(f"least / most served of five live sources, {where}", fairness, ">=", 0.85))
        found.append(Target(f"the NPU's busy share with them, {where}", run["busy"], ">=", 0.9))
    return found
