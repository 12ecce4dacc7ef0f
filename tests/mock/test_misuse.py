"""Each silent failure, overrun and crash of the real runtime is an error that names the misuse."""

import mmap
import os

import numpy as np
import pytest

import rknnzero as rz
from rknnzero._backend import FLUSH
from rknnzero_sys import constants as c
from rknnzero_sys import ffi
from support import models

FLAT, IMAGE, BATCH, DYNAMIC = "cpu_only_2d_fp16", "stride_i8", "batch4_i8", "dynamic_i8"
X = np.zeros((1, 20), np.float32)
OUTSIDE, SCRATCH = c.RKNN_FLAG_MEM_ALLOC_OUTSIDE, c.RKNN_FLAG_INTERNAL_ALLOC_OUTSIDE
FLOAT32, FLOAT16, INT8, UINT8, INT32 = 0, 1, 2, 3, 6
NCHW, NHWC = c.RKNN_TENSOR_NCHW, c.RKNN_TENSOR_NHWC
BIG = 1 << 18


class Case:
    """A context, and short ways to use it. Each returns the case, so that calls chain."""

    def __init__(self, raw, model, flags):
        self.raw, self.lib = raw, raw.lib
        self.ctx = raw.with_function(model, flags=flags)
        self.mem = None

    def memory(self, size=BIG, offset=0):
        self.mem, self.view = self.raw.memory(self.ctx, size, offset)
        return self

    def own(self):
        self.mem = self.lib.rknn_create_mem(self.ctx, BIG)
        return self

    def physical(self, address, mapped=True):
        pointer = self.memory().mem.virt_addr if mapped else ffi.NULL
        self.mem = self.lib.rknn_create_mem_from_phys(self.ctx, address, pointer, 64)
        return self

    def edit(self, **fields):
        for field, value in fields.items():
            setattr(self.mem, field, value)
        return self

    def bind(self, query="INPUT", **changes):
        self.lib.rknn_set_io_mem(self.ctx, self.mem or self.memory().mem, self.raw.attr(self.ctx, query, **changes))
        return self

    def call(self, function, *arguments):
        getattr(self.lib, f"rknn_{function}")(self.ctx, *arguments)
        return self

    def give(self, what):
        return self.call(what, self.mem)

    def set(self, array=X, **changes):
        self.raw.set_inputs(self.ctx, array, **changes)
        return self

    def run(self, **options):
        return self.call("run", ffi.new("rknn_run_extend *", options))

    def get(self, **fields):
        self.output = ffi.new("rknn_output *", fields)
        return self.call("outputs_get", 1, self.output, ffi.NULL)

    def release(self):
        return self.call("outputs_release", 1, self.output)

    def dup(self):
        self.ctx = self.raw.dup(self.ctx)
        return self

    def external(self, flush=True):
        self.memory().give("set_internal_mem").memory().give("set_weight_mem")
        if flush:
            self.raw.mock.kernel.sync(self.mem.fd, FLUSH)
        return self

    def scribble(self):
        self.view[0] ^= 1
        return self


def new_buffer_at_an_old_address(case):
    address = case.bind().mem.virt_addr
    case.memory().edit(virt_addr=address).bind()


def two_mappings(case):
    first = case.bind().mem
    second = mmap.mmap(first.fd, 0)
    case.mem = case.lib.rknn_create_mem_from_fd(case.ctx, first.fd, ffi.from_buffer(second), 64, 64)
    case.bind("OUTPUT").give("destroy_mem").own().bind("OUTPUT").run()


def twin_descriptor(case):
    mem = case.bind().mem
    case.call("destroy_mem", case.lib.rknn_create_mem_from_fd(case.ctx, mem.fd, mem.virt_addr, BIG, 0)).run()


def closed_fd(case):
    case.memory().edit(fd=os.dup(case.mem.fd)).bind(pass_through=1)
    os.close(case.mem.fd)
    case.run()


def changed_model_bytes(case):
    data = bytearray((models.FOLDER / f"{FLAT}.rknn").read_bytes())
    handle = ffi.new("rknn_context *")
    case.lib.rknn_init(handle, ffi.from_buffer(data), len(data), OUTSIDE, ffi.NULL)
    data[:64] = bytes(64)
    case.lib.rknn_set_weight_mem(handle[0], case.memory().mem)


def destroyed_owner(case):
    owner = case.ctx
    borrowing(case, FLAT).lib.rknn_destroy(owner)
    case.set().run()


def second_wait(case):
    options = ffi.new("rknn_run_extend *")
    case.set().call("run", options).call("wait", options).call("wait", options)


def second_thread(case):
    case.raw.with_function(FLAT, lambda x: case.run())
    case.set().run()


def after_fork(case):
    case.raw.mock._state.contexts[case.ctx].pid += 1  # A real fork is unsafe under pytest's threads.
    case.set()


def with_cpu_layers(case, model, names, flags=0):
    case.raw.mock.add_model(models.path(model), function=abs, on_cpu=names)
    case.ctx = case.raw.init(model, flags)
    return case


def init_with(change):
    return lambda case: case.raw.try_init(change((models.FOLDER / f"{FLAT}.rknn").read_bytes()))


def borrowing(case, model):
    case.ctx = case.raw.init(model, c.RKNN_FLAG_SHARE_WEIGHT_MEM, ffi.new("rknn_init_extend *", {"ctx": case.ctx}))
    return case


def two_shapes(case):
    for shape in ("shape0", "shape1"):
        dims = case.raw.data(DYNAMIC, f"{shape}_input")[0].shape
        case.call("set_input_shapes", 1, case.raw.attr(case.ctx, "INPUT", dims=dims)).bind(type=FLOAT16)


OLD, WHOLE, NO_IOMMU = {"version": "1.5.2"}, {"partial_sync": False}, {"iommu": False}
# Words of the message, model, flags, misuse, and the pose if it matters.
MISUSES = [
    ("still stands for another buffer", FLAT, 0, new_buffer_at_an_old_address),
    ("another mapping", FLAT, 0, two_mappings),
    ("has been destroyed. Bind", FLAT, 0, twin_descriptor),
    ("has been closed", FLAT, 0, closed_fd),
    ("Destroy it through that one", FLAT, 0, lambda m: m.bind().dup().give("destroy_mem")),
    ("ignores the offset", BATCH, 0, lambda m: m.memory(offset=64).bind()),
    ("outside its buffer", FLAT, 0, lambda m: m.memory().edit(offset=-64).bind()),
    ("outside its buffer", FLAT, 0, lambda m: m.memory().edit(offset=BIG).bind()),
    ("fd -1", FLAT, 0, lambda m: m.memory().edit(fd=-1).bind()),
    ("was refused", FLAT, 0, lambda m: m.bind().memory(8).bind().run()),
    ("destroyed before", FLAT, 0, lambda m: m.own().give("destroy_mem").give("destroy_mem")),
    ("has been destroyed. Bind", FLAT, 0, lambda m: m.set().own().bind("OUTPUT").run().give("destroy_mem").get()),
    ("cannot reach the physical", FLAT, 0, lambda m: m.physical(0).bind()),
    ("cannot reach the physical", FLAT, 0, lambda m: m.physical(1 << 32).bind()),
    ("No buffer is at", FLAT, 0, lambda m: m.physical(0xEFFF_0000).bind()),
    ("NULL virt_addr", FLAT, 0, lambda m: m.physical(4096, mapped=False).bind()),
    ("scattered", FLAT, 0, lambda m: m.bind(), NO_IOMMU),
    ("takes 40 bytes", FLAT, 0, lambda m: m.memory(8).bind(pass_through=1)),
    ("takes 80 bytes", FLAT, 0, lambda m: m.memory(79).bind("OUTPUT", type=FLOAT32)),
    ("takes 49920 bytes", IMAGE, 0, lambda m: m.memory(48000).bind("NATIVE_OUTPUT")),
    ("takes 12288 bytes", BATCH, 0, lambda m: m.memory(3072).bind(type=UINT8)),
    ("given as NCHW", IMAGE, 0, lambda m: m.bind(fmt=NCHW)),
    ("does not convert", FLAT, 0, lambda m: m.bind(type=INT8)),
    ("does not convert", IMAGE, 0, lambda m: m.bind("OUTPUT", type=INT32)),
    ("does not convert", IMAGE, 0, lambda m: m.bind("OUTPUT", type=FLOAT16, fmt=NHWC)),
    ("does not convert", FLAT, 0, lambda m: m.bind("OUTPUT", type=INT8)),
    ("cannot convert the int16", "planes_i16", 0, lambda m: m.bind(type=FLOAT32), OLD),
    ("pads the planes", "odd_plane_i8", 0, lambda m: m.bind("NATIVE_INPUT", pass_through=1)),
    ("garbles", FLAT, 0, lambda m: with_cpu_layers(m, "cpu_only_fp16", ["y"]).bind("OUTPUT", type=FLOAT32, fmt=NHWC)),
    ("over each other", BATCH, 0, lambda m: m.bind("OUTPUT")),
    ("over each other", BATCH, 0, lambda m: m.bind(type=UINT8).run().get(), OLD),
    ("another mode", IMAGE, 0, lambda m: m.bind(type=FLOAT32).bind(type=UINT8)),
    ("another mode", IMAGE, 0, lambda m: m.bind(type=UINT8).dup().bind(type=FLOAT32)),
    ("another mode", IMAGE, 0, lambda m: m.bind("NATIVE_OUTPUT").bind("OUTPUT", type=FLOAT32)),
    ("is bound. Write", FLAT, 0, lambda m: m.bind().set()),
    ("freed or changed", FLAT, 0, changed_model_bytes),
    ("weight memory takes", FLAT, OUTSIDE, lambda m: m.memory(8).give("set_weight_mem")),
    ("internal memory takes", FLAT, SCRATCH, lambda m: m.memory(8).give("set_internal_mem")),
    ("no weight memory", FLAT, OUTSIDE, lambda m: m.set().run()),
    ("no internal memory", FLAT, SCRATCH, lambda m: m.set().run()),
    ("still in the CPU's cache", FLAT, OUTSIDE, lambda m: m.external(flush=False).set().run()),
    ("overwritten", FLAT, OUTSIDE, lambda m: m.external().scribble().set().run()),
    ("did not flush", FLAT, SCRATCH, lambda m: m.memory().give("set_internal_mem").scribble().set().run()),
    ("between a CPU layer", FLAT, 0, lambda m: with_cpu_layers(m, FLAT, ["x"], OUTSIDE).external().set().run(), WHOLE),
    ("has no data", FLAT, SCRATCH, lambda m: m.bind().memory().give("set_internal_mem").run()),
    ("A batch model takes no", BATCH, OUTSIDE, lambda m: m.external().run()),
    ("A dynamic model takes no", DYNAMIC, OUTSIDE, lambda m: m.external()),
    ("Do not set them again", FLAT, OUTSIDE, lambda m: m.external().dup().external()),
    ("has been destroyed. Bind", FLAT, OUTSIDE, lambda m: m.external().give("destroy_mem").set().run()),
    ("shared weights", FLAT, 0, destroyed_owner),
    ("another model's", IMAGE, 0, lambda m: borrowing(m, FLAT).set().run()),
    ("owner has external scratch", FLAT, SCRATCH, lambda m: borrowing(m, FLAT)),
    ("cannot be duplicated", BATCH, 0, lambda m: m.dup()),
    ("under another shape", DYNAMIC, 0, two_shapes),
    ("convert the bool input", "cpu_only_mask_fp16", 0, lambda m: m.bind(index=1)),
    ("convert the bool output", "greater_fp16", 0, lambda m: m.bind("OUTPUT", type=FLOAT32), OLD),
    ("convert the 1-D", "cpu_only_1d_i8", 0, lambda m: m.bind(type=FLOAT32)),
    ("not ASCII", FLAT, 0, lambda m: m.raw.try_init("accented_name")),
    ("no native output", FLAT, c.RKNN_FLAG_COLLECT_MODEL_INFO_ONLY, lambda m: m.bind("NATIVE_OUTPUT")),
    ("no native output", FLAT, 0, lambda m: m.bind("NATIVE_OUTPUT", index=1)),
    ("before a non-blocking job", FLAT, 0, lambda m: m.set().bind("OUTPUT", type=FLOAT32).run(non_block=1)),
    ("no open fence", FLAT, c.RKNN_FLAG_FENCE_OUT_OUTSIDE, second_wait),
    ("no shape yet", DYNAMIC, 0, lambda m: m.run()),
    ("truncated", FLAT, 0, init_with(lambda data: data[:-1])),
    ("zeroed", FLAT, 0, init_with(lambda data: data[:64] + bytes(512) + data[576:])),
    ("custom operators", FLAT, 0, lambda m: m.raw.try_init("custom_op"), OLD),
    ("does not know the flags", FLAT, 0, lambda m: m.raw.try_init(FLAT, c.RKNN_FLAG_ENABLE_SRAM), OLD),
    ("no input 1", FLAT, 0, lambda m: m.set(index=1)),
    ("is NULL", FLAT, 0, lambda m: m.set(buf=ffi.NULL)),
    ("does not convert", FLAT, 0, lambda m: m.set(type=INT32)),
    ("not 80", FLAT, 0, lambda m: m.set(pass_through=1)),
    ("has no data", FLAT, 0, lambda m: m.run()),
    ("not been computed", FLAT, 0, lambda m: m.get()),
    ("too small", FLAT, 0, lambda m: m.set().run().get(is_prealloc=1, buf=m.memory().mem.virt_addr, size=39)),
    ("released before", FLAT, 0, lambda m: m.set().run().get().release().release()),
    ("nothing flushes", FLAT, c.RKNN_FLAG_DISABLE_FLUSH_INPUT_MEM_CACHE, lambda m: m.set()),
    ("nothing invalidates", FLAT, c.RKNN_FLAG_DISABLE_FLUSH_OUTPUT_MEM_CACHE, lambda m: m.set().run().get()),
    ("destroyed, or never existed", FLAT, 0, lambda m: m.call("destroy").call("destroy")),
    ("destroyed, or never existed", FLAT, 0, lambda m: m.lib.rknn_run(12345, ffi.NULL)),
    ("Two threads", FLAT, 0, second_thread),
    ("forked", FLAT, 0, after_fork),
]


@pytest.mark.parametrize("row", MISUSES, ids=[row[0] for row in MISUSES])
def test_misuse_is_named(make_raw, row):
    words, model, flags, misuse, *pose = row
    case = Case(make_raw(heap="system", **dict(*pose)), model, flags)
    with pytest.raises(rz.Error, match=words) as caught:
        misuse(case)
    assert caught.value.call.startswith("rknn_")


def test_a_weightless_model_may_use_anothers_weights(raw):
    raw.mock.add_model(models.path(FLAT), function=lambda x: x + 1, weightless=True)
    case = borrowing(Case(raw, IMAGE, 0), FLAT)
    assert (raw.infer(case.ctx, X)[0] == 1).all()
