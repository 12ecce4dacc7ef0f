import mmap
import os
from pathlib import Path

import numpy as np
import pytest

from rknnzero.mock import MockRuntime
from rknnzero_sys import constants as c
from rknnzero_sys import ffi

MODELS = Path(__file__).parents[1] / "models"
TYPES = {"float32": 0, "float16": 1, "int8": 2, "uint8": 3, "int16": 4, "int32": 6, "int64": 8, "bool": 9}


class Raw:
    """Shorthand for C calls to a mock."""

    def __init__(self, soc=None, heap="system-uncached", **options):
        self.mock = MockRuntime(soc, **options)
        self.heap = heap
        self.lib = self.mock.runtime
        self.fds = []
        self.mappings = []

    def try_init(self, model, flags=0, options=ffi.NULL):
        handle = ffi.new("rknn_context *")
        if isinstance(model, bytes):
            return self.lib.rknn_init(handle, model, len(model), flags, options), handle[0]
        path = MODELS / f"{model}.rknn" if isinstance(model, str) else model
        return self.lib.rknn_init(handle, os.fsencode(path), 0, flags, options), handle[0]

    def init(self, *args):
        code, context = self.try_init(*args)
        assert code == 0
        return context

    def dup(self, context):
        twin = ffi.new("rknn_context *")
        assert self.lib.rknn_dup_context(ffi.new("rknn_context *", context), twin) == 0
        return twin[0]

    def query(self, context, query, struct, **fields):
        answer = ffi.new(f"{struct} *", fields)
        assert self.lib.rknn_query(context, getattr(c, f"RKNN_QUERY_{query}"), answer, ffi.sizeof(struct)) == 0
        return answer

    def attr(self, context, query, index=0, **changes):
        attr = self.query(context, f"{query}_ATTR", "rknn_tensor_attr", index=index)
        for field, value in changes.items():
            setattr(attr, field, value)
        return attr

    def buffer(self, size):
        fd = self.mock.kernel.allocate(self.heap, size)
        self.fds.append(fd)
        self.mappings.append(np.frombuffer(mmap.mmap(fd, 0), np.uint8))
        return fd, self.mappings[-1]

    def wrap(self, context, fd, mapping, size, offset=0):
        return self.lib.rknn_create_mem_from_fd(context, fd, ffi.from_buffer(mapping), size, offset)

    def memory(self, context, size, offset=0):
        fd, mapping = self.buffer(size + offset)
        return self.wrap(context, fd, mapping, size, offset), mapping[offset : offset + size]

    def bind(self, context, attr, size, offset=0):
        mem, view = self.memory(context, size, offset)
        assert self.lib.rknn_set_io_mem(context, mem, attr) == 0
        return view

    def set_inputs(self, context, *arrays, **changes):
        arrays = [np.ascontiguousarray(array) for array in arrays]
        entries = [
            {
                "index": index,
                "buf": ffi.from_buffer(array),
                "size": array.nbytes,
                "type": TYPES[array.dtype.name],
                "fmt": c.RKNN_TENSOR_NHWC if array.ndim == 4 else c.RKNN_TENSOR_UNDEFINED,
                **changes,
            }
            for index, array in enumerate(arrays)
        ]
        return self.lib.rknn_inputs_set(context, len(entries), ffi.new("rknn_input[]", entries))

    def run(self, context):
        assert self.lib.rknn_run(context, ffi.NULL) == 0

    def outputs(self, context):
        count = self.query(context, "IN_OUT_NUM", "rknn_input_output_num").n_output
        entries = ffi.new("rknn_output[]", [{"want_float": 1}] * count)
        assert self.lib.rknn_outputs_get(context, count, entries, ffi.NULL) == 0
        attrs = [self.attr(context, "OUTPUT", index) for index in range(count)]
        arrays = [
            np.frombuffer(ffi.buffer(entry.buf, entry.size), np.float32).reshape(list(a.dims[0 : a.n_dims])).copy()
            for entry, a in zip(entries, attrs)
        ]
        assert self.lib.rknn_outputs_release(context, count, entries) == 0
        return arrays

    def infer(self, context, *arrays):
        assert self.set_inputs(context, *arrays) == 0
        self.run(context)
        return self.outputs(context)

    def with_function(self, name, function=None, flags=0):
        """A context that needs no onnxruntime. By default each output is a ramp times the first input's mean."""
        from rknnzero._formats.description import describe

        path = MODELS / f"{name}.rknn"
        ramps = [np.linspace(-1, 1, np.prod(t.shape)).reshape(t.shape) for t in describe(path).outputs]
        self.mock.add_model(path, function=function or (lambda x, *_: [ramp * x.mean() for ramp in ramps]))
        return self.init(name, flags)

    @staticmethod
    def data(name, key):
        with np.load(MODELS / f"{name}.npz") as arrays:
            return [arrays[k] for k in sorted(arrays) if k.startswith(key)]


@pytest.fixture
def make_raw():
    made = []

    def make(soc=None, **options):
        made.append(Raw(soc, **options))
        return made[-1]

    yield make
    for fd in (fd for raw in made for fd in raw.fds):
        os.close(fd)


@pytest.fixture
def raw(make_raw):
    return make_raw()
