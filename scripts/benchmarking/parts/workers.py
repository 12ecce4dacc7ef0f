"""How full a pool keeps the cores, and the memory that its workers take."""

import importlib.util
import os
import statistics
import tempfile
import time

import numpy as np
from probe import EMULATED, LARGE_MODELS, MODELS, Target, ratio

import rknnzero as rz

JOB_SECONDS = 0.01


def traced(work):
    """The sizes of the memory that the runtime asked the driver for."""
    with tempfile.NamedTemporaryFile("r") as trace:
        os.environ["NPU_TRACE_FILE"] = trace.name
        result = work()
        del os.environ["NPU_TRACE_FILE"]
        return result, [int(line.split("size=")[1].split()[0]) for line in trace if line.startswith("create ")]


def throughput(model):
    def rate(work, frames):
        start = time.perf_counter()
        work(frames)
        return frames / (time.perf_counter() - start)

    with rz.Session(model, backend="rknn") as session, rz.Pool(model, backend="rknn") as pool:
        image = np.zeros(session.inputs[0].shape, np.uint8)
        list(pool.map([image] * 30))
        if EMULATED:
            os.environ["NPU_JOB_US"] = str(int(JOB_SECONDS * 1e6))
        one = rate(lambda frames: [session.run(image) for _ in range(frames)], 100)
        rates = [rate(lambda frames: list(pool.map([image] * frames)), 600) for _ in range(5)]
    cores = pool.workers // 2
    return {
        "session": one,
        "pool": statistics.median(rates),
        "cores": cores,
        "limit": cores / JOB_SECONDS if EMULATED else None,
    }


def status_megabytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) * 1024 / 1e6


def six_workers(kind, model):
    count, channels, height, width = rz.describe(model).inputs[0].shape
    image = np.zeros((count, height, width, channels), np.uint8)
    if kind == "RKNNLite":
        from rknnlite.api import RKNNLite

    def load():
        if kind == "rknnzero":
            pool = rz.Pool(model, backend="rknn", workers=6)
            list(pool.map([image] * 24))
            return pool
        runtimes = [RKNNLite() for _ in range(6)]
        for runtime in runtimes:
            if runtime.load_rknn(model) or runtime.init_runtime() or runtime.inference([image]) is None:
                raise RuntimeError("RKNNLite could not run the model")
        return runtimes

    before = status_megabytes("VmRSS")
    _loaded, sizes = traced(load)
    return {
        "model_mb": os.path.getsize(model) / 1e6,
        "peak_mb": status_megabytes("VmHWM") - before,
        "lasting_mb": status_megabytes("VmRSS") - before,
        "weight_allocations": sum(size > os.path.getsize(model) / 2 for size in sizes) if EMULATED else None,
    }


def has_rknnlite():
    return importlib.util.find_spec("rknnlite") is not None


def measure(machine):
    large = LARGE_MODELS / "large_i8.rknn"
    kinds = ["rknnzero", *(["RKNNLite"] if machine.probe(has_rknnlite) else [])] if large.exists() else []
    return {
        "throughput": machine.probe(throughput, MODELS / "one_image_i8.rknn"),
        "six_workers": {kind: machine.probe(six_workers, kind, large) for kind in kinds},
    }


def table(figures):
    rates = figures["throughput"]
    allowed = f", of the {rates['limit']:.0f} that the cores allow" if rates["limit"] else ""
    lines = [f"One session does {rates['session']:.0f} jobs a second, and a pool {rates['pool']:.0f}{allowed}."]
    if figures["six_workers"]:
        lines += ["", "| Six workers | Model | Peak | Afterwards | Copies of the weights |", "|---|--:|--:|--:|--:|"]
    for kind, memory in figures["six_workers"].items():
        sizes = " | ".join(f"{memory[key]:.0f} MB" for key in ("model_mb", "peak_mb", "lasting_mb"))
        lines.append(f"| {kind} | {sizes} | {memory['weight_allocations'] or ''} |")
    return "\n".join(lines)


def targets(figures):
    rates, copies = figures["throughput"], figures["six_workers"].get("rknnzero", {}).get("weight_allocations")
    return [
        Target("pool / what the cores allow", ratio(rates["pool"], rates["limit"]), ">=", 0.95),
        Target("copies of the weights for six workers", copies, "<=", 1),
    ]
