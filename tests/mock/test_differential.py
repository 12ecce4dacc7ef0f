"""Random valid call sequences, sent to the real runtime and to the mock. Their results must agree."""

import mmap
import os
import random

import numpy as np
import pytest

from rknnzero._backend import FLUSH
from rknnzero._formats.description import describe
from rknnzero._runtime.choice import choose
from rknnzero.mock import MockRuntime
from rknnzero_sys import constants as c
from rknnzero_sys import ffi
from support import models

TYPES = {c.RKNN_TENSOR_FLOAT32: "f4", c.RKNN_TENSOR_FLOAT16: "f2", c.RKNN_TENSOR_UINT8: "u1"}
FIELDS = ("index", "n_dims", "n_elems", "size", "size_with_stride", "w_stride", "fmt", "type", "qnt_type", "zp")


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


# The graphs have no weights, so a line restates each. The emulated NPU computes nothing, so None compares no numbers.
MODELS = {
    "cpu_only_softmax_fp16": (softmax, ["x", "y"]),
    "cpu_only_pair_fp16": (lambda a, b: (a - b, a * b), ["a", "b", "difference", "product"]),
    "cpu_only_dynamic_fp16": (softmax, ["x", "y"]),
    "stride_i8": None,
    "two_in_two_out_i8": None,
}


class Player:
    """Plays the sequence that a seed stands for, and notes every result."""

    def __init__(self, backend, name, seed):
        self.lib, self.kernel, self.name = backend.runtime, backend.kernel, name
        self.random, self.rng = random.Random(seed), np.random.default_rng(list(seed.encode()))
        self.notes, self.contexts, self.mems, self.fds = [], [], [], []

    def call(self, function, *arguments):
        code = getattr(self.lib, function)(*arguments)
        self.notes.append((function, code))
        return code

    def attr(self, context, query, index):
        attr = ffi.new("rknn_tensor_attr *", {"index": index})
        if self.call("rknn_query", context, query, attr, ffi.sizeof(attr[0])) == 0:
            # Only for a dynamic model does a CPU layer's input report its packed size, which no rule tells.
            fields = [field for field in FIELDS if field != "size_with_stride" or "dynamic" not in self.name]
            answer = {field: getattr(attr, field) for field in fields}
            self.notes.append((query, ffi.string(attr.name), list(attr.dims[0 : attr.n_dims]), answer))
        return attr

    def play(self):
        handle = ffi.new("rknn_context *")
        flags = self.random.choice([0, c.RKNN_FLAG_COLLECT_PERF_MASK, c.RKNN_FLAG_INTERNAL_ALLOC_OUTSIDE])
        assert self.call("rknn_init", handle, os.fsencode(models.path(self.name)), 0, flags, ffi.NULL) == 0
        self.contexts.append(handle[0])
        if "dynamic" not in self.name and self.random.random() < 0.5:
            twin = ffi.new("rknn_context *")
            assert self.call("rknn_dup_context", handle, twin) == 0
            self.contexts.append(twin[0])
        for context in self.contexts:
            self.use(context, flags)
        for context, mem in self.mems:
            self.call("rknn_destroy_mem", context, mem)
        for context in reversed(self.contexts):
            self.call("rknn_destroy", context)
        for fd, _ in self.fds:
            os.close(fd)
        return self.notes

    def use(self, context, flags):
        counts = ffi.new("rknn_input_output_num *")
        self.call("rknn_query", context, c.RKNN_QUERY_IN_OUT_NUM, counts, 8)
        if "dynamic" in self.name:
            attr = self.attr(context, c.RKNN_QUERY_INPUT_ATTR, 0)
            for dims in ([1, 3, 3, 5], self.random.choice([[1, 4, 8, 5], [1, 6, 10, 5], [1, 8, 16, 5]])):
                attr.dims[0:4] = dims
                self.call("rknn_set_input_shapes", context, 1, attr)
        if flags & c.RKNN_FLAG_INTERNAL_ALLOC_OUTSIDE:
            self.call("rknn_set_internal_mem", context, self.memory(context, 1 << 18, own=True)[0])
        for _ in range(3):
            self.attr(context, self.random.choice([1, 2, 8, 9, 14, 15]), 0)
        self.attr(context, c.RKNN_QUERY_INPUT_ATTR, counts.n_input)
        inputs = [self.attr(context, c.RKNN_QUERY_INPUT_ATTR, k) for k in range(counts.n_input)]
        outputs = [self.attr(context, c.RKNN_QUERY_OUTPUT_ATTR, k) for k in range(counts.n_output)]
        for attr in inputs:
            attr.type = self.random.choice(list(TYPES))
        frame = (self.bound if self.random.random() < 0.6 else self.copied)(context, inputs, outputs)
        for _ in range(self.random.randint(1, 3)):
            self.call("rknn_set_core_mask", context, self.random.choice([0, 1, 2, 4, 3, 7, 5, 8, 0xFFFF]))
            results = next(frame)
            self.notes += results if MODELS[self.name] else [result.shape for result in results]
            self.call("rknn_wait", context, ffi.new("rknn_run_extend *"))

    def values(self, attr):
        return self.rng.uniform(0, 4, list(attr.dims[0 : attr.n_dims])).astype(TYPES[attr.type])

    def copied(self, context, inputs, outputs):
        while True:
            arrays = [self.values(attr) for attr in inputs]
            pointers = [ffi.from_buffer(array) for array in arrays]
            entries = [(a.index, p, x.nbytes, 0, a.type, a.fmt) for a, p, x in zip(inputs, pointers, arrays)]
            self.call("rknn_inputs_set", context, len(entries), ffi.new("rknn_input[]", entries))
            self.call("rknn_run", context, ffi.NULL)
            got = ffi.new("rknn_output[]", [{"want_float": 1, "index": attr.index} for attr in outputs])
            assert self.call("rknn_outputs_get", context, len(got), got, ffi.NULL) == 0
            results = [np.frombuffer(ffi.buffer(entry.buf, entry.size), "f4").copy() for entry in got]
            self.call("rknn_outputs_release", context, len(got), got)
            yield results

    def bound(self, context, inputs, outputs):
        for attr in outputs:
            as_half = self.random.random() < 0.5 and (attr.n_dims == 4 or attr.type != c.RKNN_TENSOR_INT8)
            attr.type = c.RKNN_TENSOR_FLOAT16 if as_half else c.RKNN_TENSOR_FLOAT32
        while True:  # Each frame has new buffers, as from a camera.
            for attr in inputs:
                values = self.values(attr)
                if attr.n_dims == 4:
                    values = np.pad(values, [(0, 0), (0, 0), (0, attr.w_stride - values.shape[2]), (0, 0)])
                mem, data = self.memory(context, values.nbytes)
                data[:] = values.reshape(-1).view("u1")
                self.kernel.sync(mem.fd, FLUSH)
                self.call("rknn_set_io_mem", context, mem, attr)
            places = [self.memory(context, attr.n_elems * np.dtype(TYPES[attr.type]).itemsize) for attr in outputs]
            for attr, (mem, _) in zip(outputs, places):
                self.call("rknn_set_io_mem", context, mem, attr)
            self.call("rknn_run", context, ffi.NULL)
            yield [data.view(TYPES[attr.type]).astype("f4") for attr, (_, data) in zip(outputs, places)]

    def memory(self, context, size, own=False):
        if own or self.random.random() < 0.4:
            mem = self.lib.rknn_create_mem(context, size)
        else:
            offset = 64 * self.random.randrange(4)
            fd = self.kernel.allocate("system", offset + size)
            mapping = mmap.mmap(fd, offset + size)
            self.fds.append((fd, mapping))
            mem = self.lib.rknn_create_mem_from_fd(context, fd, ffi.from_buffer(mapping), size, offset)
        self.mems.append((context, mem))
        self.notes.append((mem.size, mem.offset))
        return mem, np.frombuffer(ffi.buffer(mem.virt_addr, mem.offset + size), "u1")[mem.offset :]


@pytest.mark.emulated
@pytest.mark.parametrize("name", MODELS)
def test_the_mock_agrees_with_the_real_runtime(name, no_leaks):
    mock = MockRuntime("rk3588", version=choose("rknn").runtime.version)
    shapes = [tensor.shape for tensor in describe(models.path(name)).outputs]
    function, on_cpu = MODELS[name] or (lambda *_: [np.zeros(shape) for shape in shapes], [])
    mock.add_model(models.path(name), function=function, on_cpu=on_cpu)
    for seed in range(8):
        real, posed = (Player(backend, name, f"{name}{seed}").play() for backend in (choose("rknn"), mock))
        assert len(real) == len(posed)
        for step, (theirs, ours) in enumerate(zip(real, posed)):
            if isinstance(theirs, np.ndarray):
                np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-3, err_msg=f"seed {seed}, step {step}")
            else:
                assert ours == theirs, f"seed {seed}, step {step}, after {real[step - 1]}"
    mock.check_leaks()
