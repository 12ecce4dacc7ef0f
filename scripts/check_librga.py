#!/usr/bin/env python3
"""Give random jobs to fit's encoder and to Rockchip's librga, and compare what each sends to the driver.

    PYTHONPATH=src:bindings:tests BOARD/usr/bin/python3 scripts/check_librga.py LIBRGA_SO

It runs on an arm64 emulated board. NPU_RGA_SOC and NPU_RGA_DRIVER choose the chip and the driver's version.
"""

import collections
import os
import random
import sys

import cffi

from rknnzero import memory
from rknnzero.vision._layout import FORMATS
from rknnzero.vision._rga import device, limits, task
from support import driver

JOBS = 1000
CODES = {"rgba": 0, "rgb": 2, "bgra": 3, "bgr": 7, "nv16": 8, "nv12": 10, "i420": 11, "nv21": 14, "gray": 21}
CODES |= {"yuyv": 28, "uyvy": 30}

ffi = cffi.FFI()
ffi.cdef("""
    typedef struct { void *addresses[2]; int before[6], conversion, after[13]; } picture;
    typedef struct { int x, y, width, height; } rect;
    picture wrapbuffer_handle_t(uint32_t handle, int width, int height, int stride, int rows, int format);
    int improcess(picture, picture, picture, rect, rect, rect, int usage);
""")


def random_image(rng, format):
    step = 2 if FORMATS[format].is_yuv or format == "gray" else 1
    width, height = (step * int(2 ** rng.uniform(1, 11.5) / step + 1) for _ in range(2))
    x, y = (step * rng.choice([0, rng.randrange(50)]) for _ in range(2))
    stride = -(-(x + width) // 16) * 16 + rng.choice([0, 0, 0, 4, 16])
    return task.Image(format, stride, y + height + rng.choice([0, 8]), x, y, width, height)


def random_job(rng, kinds):
    while True:
        source = random_image(rng, rng.choice(list(FORMATS)))
        target = random_image(rng, rng.choice(["rgb", "bgr", "rgba", "bgra", "gray"]))
        if rng.random() < 0.1:
            target = source._replace(format=target.format)
        try:
            job = task.Job(
                source, target, limits.conversion(source.format, rng.choice(list(task.TO_RGB)), target.format)
            )
            limits.able(kinds, job)
        except limits.Refusal:
            continue
        # Where there is RGA3, librga holds all jobs to its rows of 16 bytes. The driver lets RGA2 take others.
        if limits.RGA3 not in kinds or not any(image.stride % 16 for image in (source, target)):
            return job


def ask_librga(librga, job, handles):
    images = job.source, job.target
    source, target = (
        librga.wrapbuffer_handle_t(handle.number, *(image.stride, image.rows) * 2, CODES[image.format] << 8)
        for image, handle in zip(images, handles)
    )
    target.conversion = job.conversion
    rects = [ffi.new("rect *", values)[0] for values in (job.source[3:], job.target[3:], ())]
    librga.improcess(source, target, ffi.new("picture *")[0], *rects, 0)


def main(path):
    os.environ.update(NPU_LOW_MEMORY="1", NPU_RGA_NO_DRAWING="1")
    librga, rga, rng = ffi.dlopen(os.path.abspath(path)), device.open_device(), random.Random(0)
    buffers = [memory.default_source().allocate(48 << 20) for _ in range(2)]
    handles = [device.Handle(rga, buffer.fd) for buffer in buffers]
    counts = collections.Counter()
    for _ in range(JOBS):
        job = random_job(rng, rga.kinds)
        with driver.trace() as events:
            rga.run(job, *handles)
            ask_librga(librga, job, handles)
        ours, *theirs = (bytes.fromhex(event.task[1:]) for event in events if event.kind == "rga_run")
        verdict = "refused by librga" if not theirs else "equal" if theirs == [ours] else "different"
        counts[verdict] += 1
        if verdict != "equal":
            bytes_ = {place: pair for place, pair in enumerate(zip(ours, *theirs)) if len(set(pair)) > 1}
            print(verdict, job, bytes_ or "")
    print(dict(counts))
    return counts["different"] + counts["refused by librga"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
