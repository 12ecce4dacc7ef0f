"""What `vision.fit` costs on each engine, against OpenCV by hand, and whether it leaks."""

import ctypes
import os

import numpy as np
from probe import EMULATED, MODELS, Target, interleaved, ratio

import rknnzero as rz
from rknnzero import memory, vision

FRAMES = 100_000
USUAL, SCALED_FIRST, PICKED, FIT = "convert, resize, copy", "resize, convert", "pick pixels, convert", "fit"
ON_THE_CPU = [("nv12", "1080"), ("bgr", "1080"), ("nv12", "1440"), ("bgr", "1440")]


def load(model, backend):
    facts = vision.rga_facts()
    low = backend == "rknn" and facts.needs_low_memory and "RGA3" not in facts.cores
    source = memory.DmaHeap(below_4gib=True) if low else memory.default_source(backend)
    return rz.Session(MODELS / model, backend=backend, allocator=source), source


def by_hand(format, picture, tensor, interpolation):
    """The least that OpenCV can do: scale first, into arrays that are kept, and convert straight into the input."""
    import cv2

    luma, chroma, bgr = (np.empty(shape, np.uint8) for shape in ((360, 640), (180, 320, 2), (360, 640, 3)))

    def from_nv12():
        height = len(picture) * 2 // 3
        cv2.resize(picture[:height], (640, 360), luma, 0, 0, interpolation)
        cv2.resize(picture[height:].reshape(height // 2, -1, 2), (320, 180), chroma, 0, 0, interpolation)
        cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2RGB_NV12, tensor.array[0, 140:500])

    def from_bgr():
        cv2.resize(picture, (640, 360), bgr, 0, 0, interpolation)
        cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, tensor.array[0, 140:500])

    return from_nv12 if format == "nv12" else from_bgr


def times(backend, engine, format, height, rounds):
    """To a letterboxed 640x640 input. The CPU reads arrays, since the mock's syncs copy every byte."""
    import cv2

    cv2.setNumThreads(1)  # idle workers would spin, and be counted
    height, width = int(height), int(height) * 16 // 9
    (session, source), (other, _) = (load("detector_i8.rknn", backend) for _ in range(2))
    ours, theirs = session.inputs[0], other.inputs[0]
    rows, columns = np.ogrid[: height * 3 // 2, :width]
    nv12 = (128 + 40 * np.sin(rows / 90 + columns / 140 + columns % 2 * (rows >= height))).astype(np.uint8)
    picture = nv12 if format == "nv12" else cv2.cvtColor(nv12, cv2.COLOR_YUV2BGR_NV12)
    conversion = cv2.COLOR_YUV2RGB_NV12 if format == "nv12" else cv2.COLOR_BGR2RGB
    with (buffer := source.allocate(picture.size)).cpu_access() as data:
        data[:] = picture.ravel()

    def usual():
        theirs.array[0, 140:500] = cv2.resize(cv2.cvtColor(picture, conversion), (640, 360))

    def by_rga():
        with vision.Frame.from_fd(buffer.fd, width=width, height=height, format=format) as frame:
            vision.fit(frame, ours, engine="rga")

    works = {USUAL: usual, FIT: by_rga}
    if engine == "cpu":
        works[FIT] = lambda: vision.fit(vision.Frame.from_array(picture, format), ours)
        works[SCALED_FIRST] = by_hand(format, picture, theirs, cv2.INTER_LINEAR)
        if height == 1080:  # at a third of the size, this gives the same pixels
            works[PICKED] = by_hand(format, picture, theirs, cv2.INTER_NEAREST_EXACT)
    usual()
    expected = theirs.numpy()[0, 140:500]
    for name, work in works.items():
        ours.array[...] = theirs.array[...] = 0
        work()
        if np.abs((ours if name == FIT else theirs).numpy()[0, 140:500] - expected).mean() > 2:
            raise RuntimeError(f"{name} draws another picture")
    os.environ["NPU_RGA_NO_DRAWING"] = "1"
    return interleaved(works, 5 if EMULATED else 30, int(rounds))


def growth(backend, engine):
    """What the process gains after the first tenth of the frames. Each thousand has a new ring, and regions vary."""
    os.environ["NPU_RGA_NO_DRAWING"] = "1"
    session, source = load("classifier_i8.rknn", backend)
    if backend == "mock":  # it frees its copies of cached buffers only now and then
        source = memory.DmaHeap(cached=False, backend=backend)

    def held():
        with open("/proc/self/statm") as sizes:
            megabytes = int(sizes.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
        imports = {"imports": ctypes.CDLL(None).npu_standin_rga_handles()} if EMULATED else {}
        return {"megabytes": megabytes, "fds": len(os.listdir("/proc/self/fd")), **imports}

    for count in range(FRAMES):
        if count % 1000 == 0:
            ring = [source.allocate(320 * 270) for _ in range(4)]
        with vision.Frame.from_fd(ring[count % 4], width=320, height=180, format="nv12") as frame:
            region = (count % 97, count % 89, 320, 180) if count % 10 == 0 else None
            vision.fit(frame, session.inputs[0], region=region, engine=engine)
        if count + 1 == FRAMES // 10:
            before = held()
    return {name: value - before[name] for name, value in held().items()}


def rga_problem():
    return vision.rga_facts().problem


def measure(machine):
    native, rounds = "mock" if machine.board else "rknn", str(machine.rounds)
    figures = {
        "cpu": {
            "{} {}p".format(*case): machine.probe(times, native, "cpu", *case, rounds, native=True)
            for case in ON_THE_CPU
        }
    }
    figures["cpu growth"] = machine.probe(growth, native, "cpu", native=True)
    if problem := machine.probe(rga_problem):
        return figures | {"rga": {}, "rga growth": {}, "not measured": problem}
    return figures | {
        "rga": machine.probe(times, "rknn", "rga", "nv12", "1080", rounds),
        "rga growth": machine.probe(growth, "rknn", "rga"),
    }


def table(figures):
    names = [USUAL, SCALED_FIRST, PICKED, FIT]
    rows = {f"{case}, by the CPU": taken for case, taken in figures["cpu"].items()} | {
        "nv12 1080p, by RGA": figures["rga"]
    }
    lines = [f"| µs | {' | '.join(names)} |", "|---" + "|--:" * len(names) + "|"]
    for case, taken in rows.items():
        lines.append(f"| {case} | {' | '.join(f'{taken[name]:,.0f}' if name in taken else '' for name in names)} |")
    return "\n".join(lines)


def targets(figures):
    rga = figures["rga"]
    rows = [Target("fit by RGA / OpenCV's convert, resize and copy", ratio(rga.get(FIT), rga.get(USUAL)), "<=", 0.1)]
    for case, taken in figures["cpu"].items():
        best = min(time for name, time in taken.items() if name != FIT)
        rows.append(Target(f"fit by the CPU / the best by hand, {case}", taken[FIT] / best, "<=", 1.2))
    for engine in ("cpu", "rga"):
        for name, gained in figures[f"{engine} growth"].items():
            rows.append(Target(f"{name} gained in {FRAMES:,} fits, {engine}", gained, "<=", int(name == "megabytes")))
    return rows
