"""The questions that the mock and a real runtime are both asked about a model.

On a board: python -m mock_checks.asking (all | QUESTION+QUESTION...) MODEL ANSWERS [MODEL ANSWERS]...
It adds to each file of answers what that lacks.
"""

import contextlib
import functools
import json
import math
import os
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np

import rknnzero as rz
from rknnzero._formats.attr import DTYPES
from rknnzero._runtime.choice import choose
from rknnzero_sys import constants as c
from rknnzero_sys import ffi

QUERIES = ("INPUT", "OUTPUT", "NATIVE_INPUT", "NATIVE_OUTPUT", "NATIVE_NHWC_OUTPUT")
FIELDS = ("n_elems", "size", "size_with_stride", "w_stride", "fmt", "type", "qnt_type", "zp", "scale")
TYPE_CODES = {dtype.name: code for code, dtype in DTYPES.items()}
MOST_VALUES = 120
SECONDS_FOR_A_QUESTION = 60  # of CPU time
SLACK = 1 << 16  # Bytes after each bound buffer, since the runtime checks few sizes.
WARM_UP = Path(__file__).resolve().parents[2] / "tests" / "models" / "cpu_only_image_i8.rknn"


class Failed(Exception):
    pass


def digest(array):
    """Some of its values, spread over all of it."""
    places = np.random.default_rng(0).permutation(array.size)[:MOST_VALUES]
    values = array.reshape(-1)[places].astype(np.float64)
    return {"shape": list(array.shape), "dtype": array.dtype.name, "values": [float(f"{v:.5g}") for v in values]}


def dims_of(attr):
    return list(attr.dims[0 : attr.n_dims])


def fitted(array, shape, dtype=None):
    """The toolkit may have changed an input's shape. `dtype` applies only to real numbers and pixels."""
    array = np.resize(array, shape)
    if dtype is None or array.dtype.name not in ("float32", "uint8", "int8"):
        return array
    if np.dtype(dtype).kind != "f":
        array = np.clip(np.trunc(array.astype(np.float32)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return array.astype(dtype)


class Context:
    def __init__(self, backend, path):
        self.lib, self.mems = backend.runtime, []
        handle = ffi.new("rknn_context *")
        self.call("rknn_init", handle, os.fsencode(path), 0, 0, ffi.NULL)
        self.handle = handle[0]
        self.counts = self.query("IN_OUT_NUM", "rknn_input_output_num")

    def call(self, function, *arguments):
        if code := getattr(self.lib, function)(*arguments):
            raise Failed(f"{function} returned {code}")

    def query(self, name, struct, **fields):
        answer = ffi.new(f"{struct} *", fields)
        self.call("rknn_query", self.handle, getattr(c, f"RKNN_QUERY_{name}"), answer, ffi.sizeof(struct))
        return answer

    def attrs(self, name):
        count = self.counts.n_input if "INPUT" in name else self.counts.n_output
        return [self.query(f"{name}_ATTR", "rknn_tensor_attr", index=k) for k in range(count)]

    def listed_shapes(self):
        """For each shape of a dynamic model, the dims of each input."""
        try:
            lists = [self.query("INPUT_DYNAMIC_RANGE", "rknn_input_range", index=a.index) for a in self.attrs("INPUT")]
        except Failed:
            return []
        return [[list(r.dyn_range[row][0 : r.n_dims]) for r in lists] for row in range(lists[0].shape_number)]

    def set_shapes(self, shapes):
        attrs = ffi.new("rknn_tensor_attr[]", [attr[0] for attr in self.attrs("INPUT")])
        for attr, shape in zip(attrs, shapes):
            attr.dims[0 : len(shape)] = shape
        self.call("rknn_set_input_shapes", self.handle, len(attrs), attrs)

    def prepare(self, arrays):
        """The prefix of the queries that describe the tensors for these inputs."""
        if not self.listed_shapes():
            return ""
        self.set_shapes([array.shape for array in arrays])
        return "CURRENT_"

    def bind(self, attr, size):
        mem = self.lib.rknn_create_mem(self.handle, size + SLACK)
        self.mems.append(mem)
        memory = np.frombuffer(ffi.buffer(mem.virt_addr, size), np.uint8)
        memory[:] = 0x55
        self.call("rknn_set_io_mem", self.handle, mem, attr)
        return memory

    def close(self):
        for mem in self.mems:
            self.lib.rknn_destroy_mem(self.handle, mem)
        self.lib.rknn_destroy(self.handle)


def attributes(backend, path, arrays):
    def note(query, label):
        with contextlib.suppress(Failed):
            for attr in context.attrs(query):
                fields = {field: getattr(attr, field) for field in FIELDS}
                found[f"{label} {attr.index}"] = {
                    "name": ffi.string(attr.name).decode(),
                    "dims": dims_of(attr),
                    **fields,
                }

    found = {}
    with contextlib.closing(Context(backend, path)) as context:
        for query in QUERIES:
            note(query, query)
        for shapes in context.listed_shapes():
            context.set_shapes(shapes)
            for query in QUERIES[:4]:
                note(f"CURRENT_{query}", f"{query} at {shapes}")
    return {"attributes": found}


def copied(backend, path, arrays, dtype=None, want_float=True):
    with contextlib.closing(Context(backend, path)) as context:
        now = context.prepare(arrays)
        attrs = context.attrs(f"{now}INPUT")
        arrays = [fitted(array, dims_of(attr), dtype) for array, attr in zip(arrays, attrs)]
        pointers = [ffi.from_buffer(array) for array in arrays]
        entries = [
            (a.index, p, x.nbytes, 0, TYPE_CODES[x.dtype.name], a.fmt) for a, p, x in zip(attrs, pointers, arrays)
        ]
        context.call("rknn_inputs_set", context.handle, len(entries), ffi.new("rknn_input[]", entries))
        context.call("rknn_run", context.handle, ffi.NULL)
        attrs = context.attrs(f"{now}OUTPUT")
        got = ffi.new("rknn_output[]", [{"want_float": want_float, "index": attr.index} for attr in attrs])
        context.call("rknn_outputs_get", context.handle, len(got), got, ffi.NULL)
        outputs = []
        for entry, attr in zip(got, attrs):
            dtype = np.dtype("f4") if want_float else DTYPES.get(attr.type, np.dtype("u1"))
            outputs.append(
                digest(np.frombuffer(ffi.buffer(entry.buf, entry.size), dtype, entry.size // dtype.itemsize))
            )
        context.call("rknn_outputs_release", context.handle, len(got), got)
    return {"outputs": outputs}


def bound(backend, path, arrays, dtype, output_dtype):
    with contextlib.closing(Context(backend, path)) as context:
        now = context.prepare(arrays)
        for array, attr in zip(arrays, context.attrs(f"{now}INPUT")):
            array = fitted(array, dims_of(attr), dtype)
            if array.ndim == 4:
                array = np.pad(array, [(0, 0), (0, 0), (0, max(0, attr.w_stride - array.shape[2])), (0, 0)])
            attr.type = TYPE_CODES[array.dtype.name]
            context.bind(attr, array.nbytes)[:] = np.frombuffer(array.tobytes(), np.uint8)
        outputs = []
        for attr in context.attrs(f"{now}OUTPUT"):
            attr.type = TYPE_CODES.get(output_dtype, attr.type)
            dtype = DTYPES.get(attr.type, np.dtype("u1"))
            outputs.append(context.bind(attr, math.prod(dims_of(attr)) * dtype.itemsize).view(dtype))
        context.call("rknn_run", context.handle, ffi.NULL)
        return {"outputs": [digest(output) for output in outputs]}


def in_session(backend, path, arrays, **options):
    with rz.Session(path, backend=backend, **options) as session:
        arrays = arrays or [np.zeros(tensor.shape, tensor.dtype) for tensor in session.inputs]
        if not rz.describe(path).dynamic:
            arrays = [fitted(array, tensor.shape) for array, tensor in zip(arrays, session.inputs)]
        if options.get("input_dtypes") == "native":
            return {}
        if dtype := options.get("input_dtypes"):
            arrays = [fitted(array, array.shape, dtype) for array in arrays]
        outputs = [digest(np.asarray(output)) for output in session.run(*arrays)]
        return {"outputs": outputs, "input_dtypes": [tensor.dtype.name for tensor in session.inputs]}


QUESTIONS = {
    "attributes": attributes,
    "session": in_session,
    "session, float outputs": functools.partial(in_session, float_outputs=True),
    "session, native inputs": functools.partial(in_session, input_dtypes="native"),
    "session, uint8 inputs": functools.partial(in_session, input_dtypes="uint8"),
    "session, float16 inputs": functools.partial(in_session, input_dtypes="float16"),
    "session, copying": functools.partial(in_session, copying=True),
    "copied": copied,
    "copied, stored outputs": functools.partial(copied, want_float=False),
    "copied as float32": functools.partial(copied, dtype="float32"),
    "copied as int8": functools.partial(copied, dtype="int8"),
    "bound as uint8": functools.partial(bound, dtype="uint8", output_dtype="float32"),
    "bound as float16": functools.partial(bound, dtype="float16", output_dtype="float32"),
    "bound, stored outputs": functools.partial(bound, dtype="float32", output_dtype=None),
    "bound, float16 outputs": functools.partial(bound, dtype="float32", output_dtype="float16"),
}


def stored_arrays(path, prefix):
    if not (file := Path(path).with_suffix(".npz")).exists():
        return []
    with np.load(file) as stored:
        return [stored[key] for key in sorted(stored) if key.startswith(prefix)]


def ask(question, backend, path, arrays):
    try:
        return QUESTIONS[question](backend, path, arrays)
    except Failed as error:
        return {"failed": str(error)}
    except rz.Error as error:
        return {"raised": f"{type(error).__name__}: {error}"}


def in_child(work):
    """The runtime aborts on some models and calls."""
    with tempfile.TemporaryFile("w+") as answer, tempfile.TemporaryFile("w+", errors="replace") as log:
        if not (pid := os.fork()):
            try:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_A_QUESTION)
                answer.write(json.dumps(work()))
                answer.flush()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        answer.seek(0)
        log.seek(0)
        if code > 0:
            return {"crashed": f"exit status {code}", "said": log.read()[-500:]}
        result = {"crashed": signal.Signals(-code).name} if code else json.load(answer)
        errors = [line.partition("] ")[2][:200].strip() for line in log if line.startswith("E RKNN")]
        return {**result, "said": " ".join(list(dict.fromkeys(errors))[:3])} if errors else result


def main(which, *paths):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    backend = choose("rknn")
    for question in ("attributes", "session", "copied"):  # Children inherit the code that the emulator has translated.
        ask(question, backend, WARM_UP, stored_arrays(WARM_UP, "input_"))
    for model, file in zip(paths[::2], paths[1::2]):
        answers = json.loads(Path(file).read_text()) if os.path.exists(file) else {}
        arrays = stored_arrays(model, "input_")
        for question in QUESTIONS if which == "all" else which.split("+"):
            if question not in answers:
                answers[question] = in_child(functools.partial(ask, question, backend, model, arrays))
            if "attributes" not in answers["attributes"]:
                break
        Path(file).write_text(json.dumps(answers, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
